# libheron, shared and static, with its header, pkg-config files and CMake package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Hidden symbols cannot be interposed, so the program loses nothing by sharing these objects.
set_target_properties(heron_core PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

folder_sources(API_SOURCES api)
add_library(heron_api OBJECT ${API_SOURCES})
set_target_properties(heron_api PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(heron_api PRIVATE include)
target_link_libraries(heron_api PRIVATE heron_core)

# Both libraries are this one object, in which every name but the public ones is local.
set(SEALED ${PROJECT_BINARY_DIR}/heron.o)
add_custom_command(
  OUTPUT ${SEALED}
  COMMAND ${CMAKE_LINKER} -r -o ${SEALED}.open $<TARGET_OBJECTS:heron_api> $<TARGET_FILE:heron_core> ${CORE_ARCHIVES}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=heron_* ${SEALED}.open ${SEALED}
  DEPENDS heron_api heron_core $<TARGET_OBJECTS:heron_api> ${CORE_ARCHIVES}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(heron_sealed DEPENDS ${SEALED}) # so that two targets do not race to make it

add_library(heron_shared SHARED ${SEALED})
add_library(heron_static STATIC ${SEALED})
foreach(library heron_shared heron_static)
  add_dependencies(${library} heron_sealed)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME heron LINKER_LANGUAGE C)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${CORE_LINK_LIBRARIES} pthread m ${CMAKE_DL_LIBS})
endforeach()
# Structs grow without changing the soname.
set_target_properties(heron_shared PROPERTIES EXPORT_NAME heron SOVERSION 0 VERSION ${PROJECT_VERSION})
set_target_properties(heron_static PROPERTIES EXPORT_NAME static)
target_link_options(heron_static INTERFACE -Wl,--build-id)

if(HERON_TESTS)
  add_executable(example_chat EXCLUDE_FROM_ALL examples/chat.c) # for the linter; the tests build it as users do
  target_link_libraries(example_chat PRIVATE heron_shared)
endif()

install(TARGETS heron_shared heron_static EXPORT heron INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/heron.h TYPE INCLUDE)

set(PACKAGE_FOLDER ${CMAKE_INSTALL_LIBDIR}/cmake/heron)
install(EXPORT heron NAMESPACE heron:: FILE heron-config.cmake DESTINATION ${PACKAGE_FOLDER})
write_basic_package_version_file(heron-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/heron-config-version.cmake DESTINATION ${PACKAGE_FOLDER})

# Paths start from the file's own folder, since the prefix may be chosen as late as the installation. A linker takes
# the shared library where it finds both, so the static one has a file of its own.
file(RELATIVE_PATH PC_INCLUDEDIR ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN CORE_LDFLAGS " " PC_NEEDS)
foreach(name heron heron-static)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
