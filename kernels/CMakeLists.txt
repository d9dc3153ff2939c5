file(GLOB sources CONFIGURE_DEPENDS *.c check/*.c cpu/*.c)
add_library(ds4p_kernels STATIC ${sources})
target_link_libraries(ds4p_kernels PUBLIC ds4p_host Threads::Threads m ${CMAKE_DL_LIBS})

add_subdirectory(gpu)
