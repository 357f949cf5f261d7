# Unless it is bundled, libcurl is loaded at run time, so only its header is needed.
find_path(curl_INCLUDE_DIR curl/curl.h)
add_library(cairn_cluster STATIC etcd.c peer_list.c registration.c roster.c url.c
    placement/arbiter.c placement/candidate_search.c placement/candidates.c
    placement/choose_server.c placement/hot_forks.c)
if(curl_INCLUDE_DIR)
    target_sources(cairn_cluster PRIVATE http_client.c)
    target_include_directories(cairn_cluster SYSTEM PRIVATE ${curl_INCLUDE_DIR})
else()
    message(STATUS "etcd support is off: libcurl4-openssl-dev is not installed")
    target_sources(cairn_cluster PRIVATE http_client_absent.c)
endif()
target_link_libraries(cairn_cluster
    PUBLIC cairn_keys $<TARGET_NAME_IF_EXISTS:dependency::curl> ${CMAKE_DL_LIBS})
