# A pretend GPU behind HIP's and CUDA's entry points, which runs heron's kernels on the host. Never installed.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)

# Only the kernels are instrumented: the rest handles stacks and memory in ways that sanitizers cannot follow.
add_library(standin_machine STATIC calls.c fibers.c image.c instructions.c queue.c regions.c settings.c)
target_include_directories(standin_machine PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_compile_options(standin_machine PRIVATE -O3 -fno-sanitize=all PUBLIC -Wno-psabi -fno-strict-aliasing)
target_link_libraries(standin_machine PUBLIC Threads::Threads m)

include(CheckCSourceRuns)
check_c_source_runs([[int main(void) { return !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"); }]]
                    HOST_HAS_AVX2)
if(HOST_HAS_AVX2)
  target_compile_options(standin_machine PUBLIC -mavx2 -mfma)
endif()

add_library(standin_kernels OBJECT kernels.c)
target_link_libraries(standin_kernels PUBLIC standin_machine)
target_compile_options(standin_kernels PRIVATE -fno-sanitize=thread -Wframe-larger-than=24576) # see STACK_BYTES
if(NOT HERON_SANITIZE)
  target_compile_options(standin_kernels PRIVATE -O3) # which unrolls the kernels' short loops
elseif(HERON_SANITIZE MATCHES address AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  # The access itself catches what these three checks would, and they are slow.
  target_compile_options(standin_kernels PRIVATE -fno-sanitize=null,object-size,pointer-overflow
                                                 -fno-sanitize-address-use-after-scope)
  target_compile_options(standin_kernels PRIVATE -fsanitize-sections=standin_shared --param=asan-use-after-return=0)
endif()

add_library(standin_hip SHARED hip.c)
target_link_libraries(standin_hip PRIVATE standin_kernels)
set_target_properties(standin_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7)

add_library(standin_cuda SHARED cuda.c)
target_link_libraries(standin_cuda PRIVATE standin_kernels)
set_target_properties(standin_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
