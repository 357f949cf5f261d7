# `cpack --config build/CPackConfig.cmake` makes a .deb of the build, for the release it ran on.

# These belong at fixed places of a system, so `cmake --install` leaves them out.
set(only_packaged COMPONENT debian EXCLUDE_FROM_ALL)
install(FILES cairn.service DESTINATION lib/systemd/system ${only_packaged})
install(FILES cairn.conf DESTINATION /etc/cairn ${only_packaged})
install(FILES debian/sysusers.conf RENAME cairn.conf DESTINATION lib/sysusers.d ${only_packaged})
install(FILES debian/copyright TYPE DOC ${only_packaged})

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS
    ${PROJECT_BINARY_DIR} cairn ALL / ${PROJECT_BINARY_DIR} cairn debian /)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/compress.cmake)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_PACKAGE_CONTACT "The Cairn project" CACHE STRING "The Debian package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "KV-cache store for hybrid Mamba/attention language models")
set(CPACK_PACKAGE_DESCRIPTION
"Cairn keeps what an inference engine computed for a prompt, in RAM and on
disk, and gives back the longest prefix from which the model can resume.

This package has the server and its systemd unit, cairnctl, cairn-bench, and
libcairn with its header.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# procps has the kill that the unit reloads with. libcurl and the RDMA libraries are loaded at run time.
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "libcurl4, procps, systemd | systemd-standalone-sysusers | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-providers, libibverbs1, librdmacm1")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
