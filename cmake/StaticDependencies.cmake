# With HERON_STATIC_DEPENDENCIES, the program and the libraries need only glibc.
#
# Shared copies beside the program would not do: the host's libcurl, opened for downloads, would be given our Nettle,
# which the host's GnuTLS accepts only in its own version.

# Links PkgConfig::<group> through archives, and lists them in <group>_ARCHIVES.
function(use_archives group)
  set(names ${${group}_STATIC_LIBRARIES})
  list(REMOVE_ITEM names c m dl rt pthread)
  set(archives "")
  foreach(name ${names})
    find_library(ARCHIVE_${name} NAMES lib${name}.a lib${name}_s.a HINTS ${${group}_STATIC_LIBRARY_DIRS}) # YAJL's has _s
    if(NOT ARCHIVE_${name})
      message(FATAL_ERROR "HERON_STATIC_DEPENDENCIES needs lib${name}.a, which Debian's and Ubuntu's -dev packages have.")
    endif()
    list(APPEND archives ${ARCHIVE_${name}})
  endforeach()
  # glibc comes first, or libedit's libbsd would replace its random numbers.
  set_target_properties(PkgConfig::${group} PROPERTIES INTERFACE_LINK_LIBRARIES
                                                       "c;-Wl,--start-group;${archives};-Wl,--end-group")
  set(${group}_ARCHIVES ${archives} PARENT_SCOPE)
endfunction()

use_archives(CORE)
use_archives(PROGRAM)

# libheron takes the archives into its sealed object, so its users link nothing more.
set(CORE_LINK_LIBRARIES "")
set(CORE_LDFLAGS "")

# For the bundle to find their licences.
string(JOIN "\n" archives ${CORE_ARCHIVES} ${PROGRAM_ARCHIVES} "")
file(WRITE ${PROJECT_BINARY_DIR}/archives.txt "${archives}")
