# Compiles the GPU kernels for each target, and embeds the results in heron_core.
set(HERON_GPU_TARGETS auto CACHE STRING "GPU targets: auto, all, none, or a list such as 'gfx1151 gfx1201 ptx'")
set(HERON_GPU_CLANG "" CACHE STRING "The clang that compiles GPU kernels; by default the best on the path")
set(HERON_GPU_CACHE ${PROJECT_BINARY_DIR}/gpu/cache CACHE PATH "Where compiled kernels are kept, to share between builds")

set(KNOWN_TARGETS gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201 ptx)
set(TESTED_TARGETS gfx1151 gfx1201 ptx)
# Best first. `make test-amd-full` runs what each of them compiles, and no other is accepted, since compilers have
# miscompiled these kernels. Before version 20, clang omits waits that RDNA4 needs.
set(TESTED_CLANGS 22 23 21 20)
set(IMAGE_FOLDER ${PROJECT_BINARY_DIR}/gpu)

# Sets GPU_CLANG and GPU_LINKER, or leaves them empty. Nothing is cached, so that a clang which is installed later is
# found.
function(find_gpu_compiler)
  list(TRANSFORM TESTED_CLANGS PREPEND clang- OUTPUT_VARIABLE candidates)
  list(APPEND candidates clang)
  if(HERON_GPU_CLANG)
    set(candidates ${HERON_GPU_CLANG})
  endif()
  foreach(clang ${candidates})
    execute_process(COMMAND ${clang} -dumpversion OUTPUT_VARIABLE version ERROR_QUIET)
    execute_process(COMMAND ${clang} -print-targets OUTPUT_VARIABLE backends ERROR_QUIET)
    execute_process(COMMAND ${clang} -print-prog-name=ld.lld OUTPUT_VARIABLE linker OUTPUT_STRIP_TRAILING_WHITESPACE
                    ERROR_QUIET)
    string(REGEX MATCH "^[0-9]+" major "${version}")
    if(major IN_LIST TESTED_CLANGS AND backends MATCHES "amdgcn.*nvptx64" AND EXISTS "${linker}")
      set(GPU_CLANG ${clang} PARENT_SCOPE)
      set(GPU_LINKER ${linker} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

string(TOLOWER "${HERON_GPU_TARGETS}" wanted)
string(REGEX MATCHALL "[^ ,;]+" wanted "${wanted}")
if(wanted STREQUAL "")
  set(wanted auto)
endif()
if(wanted STREQUAL "none")
  set(targets "")
elseif(wanted STREQUAL "auto" AND HERON_TESTS)
  set(targets ${TESTED_TARGETS})
elseif(wanted MATCHES "^(auto|all)$")
  set(targets ${KNOWN_TARGETS})
else()
  set(targets ${wanted})
  list(REMOVE_DUPLICATES targets)
endif()
foreach(target ${targets})
  if(NOT target IN_LIST KNOWN_TARGETS)
    list(JOIN KNOWN_TARGETS " " known)
    message(FATAL_ERROR "heron has no GPU target '${target}'. It has ${known}, the last for NVIDIA's cards.")
  endif()
endforeach()

if(targets)
  find_gpu_compiler()
  if(NOT GPU_CLANG)
    set(need "GPU kernels need clang 20 to 23 with its lld (clang-22 and lld-22 are best), and none was found")
    if(NOT wanted STREQUAL "auto")
      message(FATAL_ERROR "${need}.")
    endif()
    message(NOTICE "${need}: this build will run on the CPU only.")
    set(targets "")
  endif()
endif()

file(MAKE_DIRECTORY ${IMAGE_FOLDER})
file(GLOB kernel_sources CONFIGURE_DEPENDS src/base/*.h src/quant/*.h src/format/*.h src/device/*.h src/device/gpu/kernels/*)
set(images "")
set(listed "")
foreach(target ${KNOWN_TARGETS})
  if(target IN_LIST targets)
    set(image ${IMAGE_FOLDER}/${target}.hsaco)
    if(target STREQUAL "ptx")
      set(image ${IMAGE_FOLDER}/sm_80.ptx)
    endif()
    add_custom_command(
      OUTPUT ${image}
      COMMAND ${CMAKE_COMMAND} -DCHIP=${target} -DCLANG=${GPU_CLANG} -DLINKER=${GPU_LINKER} -DWERROR=${HERON_WERROR}
              -DSOURCES=${PROJECT_SOURCE_DIR}/src -DKEPT=${HERON_GPU_CACHE} -DIMAGE=${image}
              -P ${PROJECT_SOURCE_DIR}/cmake/CompileKernels.cmake
      DEPENDS ${kernel_sources} cmake/CompileKernels.cmake ${GPU_LINKER}
      COMMENT "Compiling GPU kernels for ${target}"
      VERBATIM)
    list(APPEND images ${image})
  elseif(HERON_TESTS AND target IN_LIST TESTED_TARGETS)
    # The tests' stand-in runs its own copy of the kernels, so it can do without. A real card refuses this.
    set(image ${IMAGE_FOLDER}/${target}.placeholder)
    file(GENERATE OUTPUT ${image} CONTENT "placeholder for ${target}")
  else()
    continue()
  endif()
  string(APPEND listed " X(${target}, \"${image}\")")
endforeach()

# The kernel report reads every image in the folder, with the tools of this compiler.
file(GLOB stale ${IMAGE_FOLDER}/*.hsaco ${IMAGE_FOLDER}/*.ptx)
list(REMOVE_ITEM stale "" ${images})
file(REMOVE ${IMAGE_FOLDER}/compiler ${stale})
file(WRITE ${IMAGE_FOLDER}/compiler "${GPU_CLANG}")

file(GENERATE OUTPUT ${IMAGE_FOLDER}/image_list.h CONTENT "#define GPU_IMAGES(X)${listed}\n")
set_source_files_properties(src/device/gpu/images.c PROPERTIES INCLUDE_DIRECTORIES ${IMAGE_FOLDER}
                                                               OBJECT_DEPENDS "${images}")
add_custom_target(gpu_images DEPENDS ${images})
add_dependencies(heron_core gpu_images)
