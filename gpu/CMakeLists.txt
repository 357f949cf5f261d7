# The driver is found at run time and compiles the kernel's PTX, so nothing of CUDA is needed here.
add_library(cairn_gpu STATIC
    copy.c driver.c export.c stream_wait.c kernel.c memory.c page_lock.c workspace.c)
target_link_libraries(cairn_gpu PUBLIC cairn_pack ${CMAKE_DL_LIBS})

set(ptx ${CMAKE_CURRENT_SOURCE_DIR}/copy_kernel.ptx)
set_source_files_properties(kernel.c PROPERTIES
    COMPILE_DEFINITIONS PTX_PATH="${ptx}" OBJECT_DEPENDS ${ptx})
