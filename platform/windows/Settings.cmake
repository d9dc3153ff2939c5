set(libc ${CMAKE_CURRENT_LIST_DIR}/libc)
# BSD's lists are only macros, so the building machine's serve.
find_file(DS4P_QUEUE_HEADER sys/queue.h REQUIRED NO_CMAKE_FIND_ROOT_PATH
    PATHS /usr/include /usr/include/x86_64-linux-gnu)
configure_file(${DS4P_QUEUE_HEADER} include/sys/queue.h COPYONLY)

target_compile_definitions(ds4p_host INTERFACE _FILE_OFFSET_BITS=64 _POSIX_THREAD_SAFE_FUNCTIONS
    _WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN)
target_include_directories(ds4p_host INTERFACE $<$<COMPILE_LANGUAGE:C>:${libc}>
    ${CMAKE_CURRENT_BINARY_DIR}/include)
target_compile_options(ds4p_host INTERFACE $<$<COMPILE_LANGUAGE:C>:-include${libc}/posix.h>
    # GCC keeps vectors on a stack that it cannot align for them.
    -Wa,-muse-unaligned-vector-move)
# The stack is as on Linux. Saved conversations are tied to the code that computed them.
target_link_options(ds4p_host INTERFACE LINKER:--stack,0x800000 LINKER:--build-id)

target_link_libraries(ds4p_platform PUBLIC bcrypt dxguid synchronization)
target_link_libraries(ds4p_platform_program PRIVATE winmm ws2_32)
target_sources(ds4p_platform_program INTERFACE ${CMAKE_CURRENT_LIST_DIR}/program/program.rc)
set(DS4P_JEMALLOC OFF CACHE BOOL "")
