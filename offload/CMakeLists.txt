file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(ds4p_offload STATIC ${sources})
target_link_libraries(ds4p_offload PUBLIC ds4p_machine)
