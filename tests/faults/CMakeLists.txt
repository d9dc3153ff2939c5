# The linker sends the libraries' calls of these functions to sweep.c.
add_executable(fault_sweep sweep.c)
target_link_libraries(fault_sweep PRIVATE ds4p_runtime)
foreach(name malloc calloc realloc reallocarray aligned_alloc posix_memalign strdup mmap pread
        pthread_create)
    target_link_options(fault_sweep PRIVATE LINKER:--wrap=${name})
endforeach()

foreach(name plan_sweep plan_report)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE ds4p_runtime)
endforeach()

# For LD_PRELOAD.
add_library(failing_disk MODULE failing_disk.c)
target_link_libraries(failing_disk PRIVATE ds4p_host)
