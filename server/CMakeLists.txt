add_executable(cairn-server
    access.c attach.c auth_file.c awaits.c connection.c handlers.c ini_file.c input.c listeners.c
    log.c loop.c main.c options.c output.c report.c request.c server.c tickets.c transfers.c)
target_sources(cairn-server PRIVATE advertised.c membership.c surveys.c)
target_link_libraries(cairn-server PRIVATE cairn_cluster)
target_link_libraries(cairn-server
    PRIVATE cairn_storage cairn_wire cairn_rdma dependency::event_core dependency::inih)
install(TARGETS cairn-server)
