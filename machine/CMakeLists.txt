pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.5)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ds4p_machine STATIC ${sources})
target_link_libraries(ds4p_machine PUBLIC ds4p_base ds4p_kernels PRIVATE PkgConfig::hwloc)
