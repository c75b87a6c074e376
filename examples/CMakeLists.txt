# Builds against an installed libheron: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(chat LANGUAGES C)

find_package(heron 0.1 REQUIRED)

add_executable(chat chat.c)
target_link_libraries(chat PRIVATE heron::heron)

add_executable(chat-static chat.c)
target_link_libraries(chat-static PRIVATE heron::static)
