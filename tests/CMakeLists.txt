pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# The vector kernels again, over SIMDe, so that every machine checks every set. The immintrin.h in emulated/ stands in
# for the compiler's.
file(GLOB VECTOR_KERNELS CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/device/cpu/isa/avx*.c)
add_library(emulated_kernels STATIC ${VECTOR_KERNELS})
target_include_directories(emulated_kernels PRIVATE emulated ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(emulated_kernels PRIVATE COMPACT_KERNELS)
target_compile_options(emulated_kernels PRIVATE -Wno-psabi)
foreach(source ${VECTOR_KERNELS})
  get_filename_component(name ${source} NAME_WE)
  target_compile_definitions(emulated_kernels PRIVATE kernels_add_${name}=emulated_add_${name})
endforeach()

add_subdirectory(standin)
add_subdirectory(starved)

file(GLOB SUPPORT CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${SUPPORT})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC heron_program emulated_kernels)
target_compile_definitions(test_support PUBLIC STANDIN_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/standin")
add_dependencies(test_support standin_hip standin_cuda)

# Each unit/test_NAME.c is a cmocka program, and each probes/NAME.c a program that the Python tests drive.
file(GLOB PROGRAMS CONFIGURE_DEPENDS unit/test_*.c probes/*.c)
foreach(source ${PROGRAMS})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  if(name MATCHES "library")
    target_link_libraries(${name} PRIVATE heron_shared Threads::Threads m) # as its users do
  else()
    target_link_libraries(${name} PRIVATE test_support)
  endif()
  if(name MATCHES "^test_")
    target_link_libraries(${name} PRIVATE PkgConfig::CMOCKA)
    target_compile_definitions(${name} PRIVATE TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()
target_link_options(steps PRIVATE -Wl,--wrap=queue_launch)

# The program itself, with a model whose tokens the tests choose.
add_executable(scripted_heron ${PROJECT_SOURCE_DIR}/src/cli/main.c scripted/script.c)
target_compile_definitions(scripted_heron PRIVATE HERON_COMMIT="scripted")
target_link_libraries(scripted_heron PRIVATE heron_program)
target_link_options(scripted_heron PRIVATE -Wl,--wrap=engine_submit,--wrap=model_submit,--wrap=event_add)

# The program with kernels from a file.
add_executable(heron_with_other_kernels ${PROJECT_SOURCE_DIR}/src/cli/main.c other_kernels/images.c)
target_compile_definitions(heron_with_other_kernels PRIVATE HERON_COMMIT="other kernels")
target_link_libraries(heron_with_other_kernels PRIVATE heron_program)

# A cross build has a folder that looks like it, in which each program starts the emulator.
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(test_runtime PRIVATE UNDER_EMULATOR)
  list(TRANSFORM CMAKE_CROSSCOMPILING_EMULATOR REPLACE ".+" "\"\\0\"" OUTPUT_VARIABLE words)
  list(JOIN words " " EMULATOR)
  list(TRANSFORM PROGRAMS REPLACE ".*/(.*)\\.c$" "tests/\\1")
  foreach(program heron ${PROGRAMS})
    configure_file(emulator.sh.in ${PROJECT_BINARY_DIR}/emulated/${program} @ONLY)
  endforeach()
endif()

target_link_libraries(test_standin PRIVATE standin_machine)
target_compile_options(test_standin PRIVATE -fno-sanitize=thread) # which cannot follow fibers

# The slowest start first, so that none is left to run alone.
set_tests_properties(test_row_independence test_schedules PROPERTIES COST 2)
set_tests_properties(test_ops PROPERTIES COST 1)
