add_library(cairn_wire STATIC frame.c objects.c auth.c named_pins.c replies.c requests.c)
target_link_libraries(cairn_wire PUBLIC cairn_keys)
