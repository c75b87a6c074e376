cmake_minimum_required(VERSION 3.16)

# The public header holds the version.
file(STRINGS include/heron.h version_lines REGEX "^#define HERON_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version_lines}")
list(JOIN version "." version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/heron.h)
project(heron VERSION ${version} LANGUAGES C)

option(HERON_TESTS "Build the C tests and the probes that the Python tests drive" OFF)
option(HERON_FUZZ "Offer the target fuzzers, which needs clang" OFF)
option(HERON_WERROR "Treat warnings as errors" ON)
option(HERON_STATIC_DEPENDENCIES "Link every library but glibc statically, as a bundle does" OFF)
set(HERON_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A row's bits must not depend on how the compiler fused one copy of a loop: kernels write each FMA out.
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes)
add_compile_definitions(_GNU_SOURCE)
add_link_options(-Wl,--build-id) # the disk cache is keyed to it
if(HERON_WERROR)
  add_compile_options(-Werror)
endif()
if(HERON_SANITIZE)
  add_compile_options(-fsanitize=${HERON_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_compile_definitions(COMPACT_KERNELS)
  add_link_options(-fsanitize=${HERON_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(CORE REQUIRED IMPORTED_TARGET json-c yajl libpcre2-8 libutf8proc nettle libxxhash)
pkg_check_modules(PROGRAM REQUIRED IMPORTED_TARGET libevent_core libevent_extra libevent_pthreads libedit)
pkg_check_modules(CURL REQUIRED libcurl) # for its header: the library is opened at run time
if(HERON_STATIC_DEPENDENCIES)
  include(cmake/StaticDependencies.cmake)
endif()

function(folder_sources variable)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1/*.c" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Everything from model files to the runtime.
folder_sources(CORE_SOURCES base quant format text device model engine chat runtime)
list(FILTER CORE_SOURCES EXCLUDE REGEX "/gpu/kernels/")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Only these files may use instructions beyond the baseline: their callers ask the processor first.
  set(ISA src/device/cpu/isa)
  set(AVX2 "-mavx2 -mfma -mf16c")
  set(AVX512 "${AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl")
  set_source_files_properties(${ISA}/avx2.c src/quant/encode/isa/avx2.c PROPERTIES COMPILE_FLAGS "${AVX2}")
  set_source_files_properties(${ISA}/avx2_vnni.c PROPERTIES COMPILE_FLAGS "${AVX2} -mavxvnni")
  set_source_files_properties(${ISA}/avx512.c src/quant/encode/isa/avx512.c PROPERTIES COMPILE_FLAGS "${AVX512}")
  set_source_files_properties(${ISA}/avx512_vnni.c PROPERTIES COMPILE_FLAGS "${AVX512} -mavx512vnni")
  set_source_files_properties(${ISA}/avx512_bf16.c PROPERTIES COMPILE_FLAGS "${AVX512} -mavx512bf16")
else()
  list(FILTER CORE_SOURCES EXCLUDE REGEX "/isa/avx[^/]*$")
endif()
add_library(heron_core STATIC ${CORE_SOURCES})
target_include_directories(heron_core PUBLIC src)
target_link_libraries(heron_core PUBLIC PkgConfig::CORE Threads::Threads m ${CMAKE_DL_LIBS})
include(cmake/GpuImages.cmake)
include(cmake/Library.cmake)

# What only the program needs.
folder_sources(PROGRAM_SOURCES convert hub server cli)
list(FILTER PROGRAM_SOURCES EXCLUDE REGEX "/cli/main\\.c$")
add_library(heron_program STATIC ${PROGRAM_SOURCES})
target_include_directories(heron_program PRIVATE ${CURL_INCLUDE_DIRS})
target_link_libraries(heron_program PUBLIC heron_core PkgConfig::PROGRAM)
file(GLOB WEB_FILES CONFIGURE_DEPENDS src/server/web/*)
set_source_files_properties(src/server/web.c PROPERTIES OBJECT_DEPENDS "${WEB_FILES}"
                            COMPILE_DEFINITIONS WEB_FOLDER="${PROJECT_SOURCE_DIR}/src/server/web")

execute_process(COMMAND git rev-parse --short HEAD WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                OUTPUT_VARIABLE COMMIT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT COMMIT)
  set(COMMIT unknown)
endif()
target_compile_definitions(heron_program PUBLIC HERON_VERSION="${PROJECT_VERSION}")
set_source_files_properties(src/cli/main.c src/cli/commands/bench/bench_report.c PROPERTIES COMPILE_DEFINITIONS HERON_COMMIT="${COMMIT}")

add_executable(heron src/cli/main.c)
target_link_libraries(heron PRIVATE heron_program)
include(cmake/Install.cmake)

if(HERON_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(HERON_TESTS OR HERON_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
