# Run by CPack on the staged files: Debian wants man pages compressed.
file(GLOB pages ${CPACK_TEMPORARY_DIRECTORY}/usr/share/man/man*/*)
if(pages)
    execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
else()
    message(WARNING "This package has no man pages. Install scdoc, and configure and build again.")
endif()
