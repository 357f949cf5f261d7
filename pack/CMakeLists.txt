add_library(cairn_pack STATIC chunk.c objects.c rows.c rows_avx2.c)
target_link_libraries(cairn_pack PUBLIC cairn_base)
