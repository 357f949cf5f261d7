add_library(cairn_placement STATIC assignments.c candidates.c home.c)
target_link_libraries(cairn_placement PUBLIC cairn_keys)
