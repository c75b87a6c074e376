# What is installed with the program. Library.cmake installs libheron.
install(TARGETS heron)
install(FILES LICENSE TYPE DOC)

# The compatible names are off the PATH, so that they hide no real llama.cpp. Relative links survive a move.
set(LINKS ${PROJECT_BINARY_DIR}/CMakeFiles/links)
file(RELATIVE_PATH program ${CMAKE_INSTALL_FULL_LIBEXECDIR}/heron ${CMAKE_INSTALL_FULL_BINDIR}/heron)
file(MAKE_DIRECTORY ${LINKS})
foreach(name llama-server llama-cli llama-quantize llama-bench crane-serve gdn_bench topk_bench)
  file(CREATE_LINK ${program} ${LINKS}/${name} SYMBOLIC)
endforeach()
install(DIRECTORY ${LINKS}/ DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/heron)

install(FILES packaging/completions/heron.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME heron)
install(FILES packaging/completions/heron.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions RENAME _heron)
install(FILES packaging/completions/heron.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
install(FILES packaging/heron.service DESTINATION lib/systemd/system) # never lib64

# The man page is the program's own help, so the program must be able to run here.
if(NOT CMAKE_CROSSCOMPILING AND NOT HERON_SANITIZE)
  add_custom_command(
    OUTPUT heron.1
    COMMAND ${PROJECT_SOURCE_DIR}/packaging/man_page.sh $<TARGET_FILE:heron> heron.1
    DEPENDS heron packaging/man_page.sh packaging/man_page.awk
    COMMENT "Writing the man page"
    VERBATIM)
  add_custom_target(man_page ALL DEPENDS heron.1)
  install(FILES ${PROJECT_BINARY_DIR}/heron.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
