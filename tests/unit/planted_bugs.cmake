# Bugs that the simulation must find. Each is a copy of one file with one change, linked ahead of
# the real one.
function(planted_bug name file right wrong)
    set(source ${PROJECT_SOURCE_DIR}/storage/${file})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
    file(READ ${source} text)
    # If the text has gone, nothing is planted, and the test fails.
    string(REPLACE "${right}" "${wrong}" text "${text}")
    set(copy ${CMAKE_CURRENT_BINARY_DIR}/planted_${name}.c)
    file(WRITE ${copy}.new "${text}")
    file(COPY_FILE ${copy}.new ${copy} ONLY_IF_DIFFERENT)
    add_executable(planted_${name} ${copy} $<TARGET_OBJECTS:simulation>)
    target_compile_options(planted_${name} PRIVATE -w)
    target_link_libraries(planted_${name} PRIVATE store_fixture)
    add_dependencies(unit_tests planted_${name})
    add_test(NAME planted_${name} COMMAND planted_${name})
    set_tests_properties(planted_${name} PROPERTIES ENVIRONMENT CAIRN_TEST_SEEDS=3
        PASS_REGULAR_EXPRESSION ":F:random_operations_keep_the_promises")
endfunction()

planted_bug(no_sync disk/commit.c "has_new_extents ? disk->sync_extents" "false ? disk->sync_extents")
planted_bug(early_flush ops/flush.c "waiter->objects_left > 0 || disk" "disk")
planted_bug(early_delete ops/flush.c " || disk->commits.finished_number < waiter->commit_number" "")
planted_bug(leaked_payload disk/commit_queue.c "entry->has_payload = has_payload"
            "entry->has_payload = has_payload && change != CHANGE_REMOVE")
planted_bug(shared_tenant index/keyspaces.c "tenant ? tenant->number : 0" "0")
# Only a put between two turns of a subtree's purge shows this one.
planted_bug(put_during_purge ops/purge.c "voids_puts |= !job->scope.is_dry_run" "voids_puts |= false")
planted_bug(put_before_tag_purge index/tombstones.c "tombstones_add(tombstones, tags[i], sequence)" "")
planted_bug(expired_get ops/gets.c "node_find_available(claims->index, " "node_find_object(")
