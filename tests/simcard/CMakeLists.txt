# The simulated card, as a library to preload. It is a project of its own, since it needs the HSA runtime's headers and
# is built for this machine's processor alone. Never installed.
cmake_minimum_required(VERSION 3.16)
project(simcard LANGUAGES C)

set(ROCM "" CACHE PATH "The prefix that holds the HIP and HSA runtimes")
set(PYTHON "" CACHE FILEPATH "A Python that has the packages of requirements/simcard.txt")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Threads REQUIRED)

set(GENERATED ${PROJECT_BINARY_DIR}/instructions.c)
add_custom_command(
  OUTPUT ${GENERATED}
  COMMAND ${PYTHON} ${PROJECT_SOURCE_DIR}/generate.py ${GENERATED}
  DEPENDS generate.py pseudocode.py semantics.py
  VERBATIM)
# Pseudocode wraps its integers, rounds each operation, and declares much that it does not use.
set_source_files_properties(${GENERATED} PROPERTIES COMPILE_OPTIONS "-fwrapv;-ffp-contract=off;-Wno-all;-Wno-extra")

# Linux's header for the driver includes libdrm's under this name.
file(CREATE_LINK ${ROCM}/include/libdrm ${PROJECT_BINARY_DIR}/drm SYMBOLIC)

file(GLOB SOURCES CONFIGURE_DEPENDS *.c)
add_library(simcard SHARED ${SOURCES} ${GENERATED})
target_include_directories(simcard PRIVATE . ../../src)
target_include_directories(simcard SYSTEM PRIVATE ${ROCM}/include ${ROCM}/include/libdrm ${PROJECT_BINARY_DIR})
target_compile_definitions(simcard PRIVATE _GNU_SOURCE)
target_compile_options(simcard PRIVATE -O3 -g1 -march=native -fopenmp-simd -fno-math-errno -fno-trapping-math
                                       -fno-strict-aliasing -U_FORTIFY_SOURCE -Wall -Wextra -Wshadow -Wno-psabi -Werror)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(simcard PRIVATE -mprefer-vector-width=512)
endif()
target_link_libraries(simcard PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
