# Each fuzz_NAME.c is a libFuzzer target. Other builds only know how to compile them, for clang-tidy.
file(GLOB FUZZ_SOURCES CONFIGURE_DEPENDS *.c)
if(NOT HERON_FUZZ)
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${FUZZ_SOURCES})
  target_link_libraries(fuzz_sources PRIVATE heron_program)
  return()
endif()

# The parsers and what is around them, over an engine that has no model.
folder_sources(PARSERS base quant format text model chat runtime server)
list(FILTER PARSERS EXCLUDE REGEX "/runtime/runtime\\.c|/quant/encode|/model/random_model|/server/(server|router|http/listen|web)\\.c")
file(GLOB ENGINE_FILES ${PROJECT_SOURCE_DIR}/src/engine/cache/*.c ${PROJECT_SOURCE_DIR}/src/engine/sampling/*.c)
add_library(parsers STATIC ${PARSERS} ${ENGINE_FILES} ${PROJECT_SOURCE_DIR}/src/device/shapes.c)
target_include_directories(parsers PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(parsers PRIVATE HERON_VERSION="${PROJECT_VERSION}")
target_compile_options(parsers PUBLIC -O1 PRIVATE -fsanitize=fuzzer-no-link)
target_link_libraries(parsers PUBLIC PkgConfig::CORE PkgConfig::PROGRAM Threads::Threads m)

# Coverage of the harness would only mislead the fuzzer.
add_library(harness STATIC harness.c mutator.c checkpoints.c)
target_link_libraries(harness PUBLIC parsers)

add_custom_target(fuzzers)
list(FILTER FUZZ_SOURCES INCLUDE REGEX "/fuzz_[^/]*$")
foreach(source ${FUZZ_SOURCES})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE harness)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer -Wl,--undefined=LLVMFuzzerCustomMutator)
  add_dependencies(fuzzers ${name})
endforeach()
target_sources(fuzz_request PRIVATE puppet.c)
