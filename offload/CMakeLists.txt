pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET GLOBAL jansson)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(ds4p_offload STATIC ${sources})
target_link_libraries(ds4p_offload
    PUBLIC ds4p_kernels PkgConfig::jansson
    PRIVATE PkgConfig::liburing PkgConfig::hwloc)
