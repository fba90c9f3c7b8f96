# What `cmake --install` installs, and the Debian package that `cpack` makes of it.

include(GNUInstallDirs)

# `reprise` looks for the two servers beside itself.
set(programs reprise reprise-scheduler reprise-worker)
install(TARGETS ${programs})
install(DIRECTORY proto/reprise TYPE INCLUDE FILES_MATCHING PATTERN "*.proto")
install(DIRECTORY docs examples TYPE DOC COMPONENT manual PATTERN __pycache__ EXCLUDE)
file(GLOB top_pages CONFIGURE_DEPENDS *.md)
install(FILES ${top_pages} TYPE DOC COMPONENT manual)
install(FILES deploy/systemd/reprise.service DESTINATION lib/systemd/system)
install(FILES deploy/monitoring/dashboard.json deploy/helm/reprise/files/alerts.yaml
        DESTINATION ${CMAKE_INSTALL_DATADIR}/reprise/monitoring)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Reprise project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "LLM chat server with a bit-exact prefix cache")
set(CPACK_PACKAGE_DESCRIPTION
    "Serves chat models over gRPC and HTTP. A request has the same answer,\nbit for bit, whether it is cached or cold, alone or batched.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
include(CPack)
