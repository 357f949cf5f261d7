add_subdirectory(config)

add_executable(cairn-server
    log.c loop.c main.c operation.c request.c resources.c server.c stalls.c transfer.c
    cluster/host_address.c cluster/member_record.c cluster/membership.c cluster/peer_files.c
    cluster/peers.c cluster/tenant_forks.c
    net/channel.c net/connection.c net/credentials.c net/frame_reader.c net/handshake.c
    net/listeners.c net/mover.c net/net_loops.c net/net_request.c net/network.c net/numa_loops.c
    net/peer_process.c net/quarantine.c net/rdma_nics.c net/reply_queue.c net/tickets.c
    net/transport.c
    observe/health.c observe/http.c observe/metrics.c observe/supervisor.c observe/systemd.c
    observe/metrics_page.c observe/tenant_metrics.c
    ops/activity_report.c ops/awaits.c ops/cluster.c ops/deletes.c ops/layouts.c ops/lookups.c
    ops/drain.c ops/named_pins.c
    ops/removal_feed.c ops/status.c ops/tenant_purge.c ops/trace.c ops/transfers.c
    store/activity.c store/command.c
    store/recordings.c store/store_thread.c)
target_link_libraries(cairn-server
    PRIVATE cairn_server_config cairn_reports cairn_wire cairn_rdma cairn_cluster
        dependency::event_extra dependency::event_core)
