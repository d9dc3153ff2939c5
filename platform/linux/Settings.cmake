# Saved conversations are tied to the code that computed them.
target_link_options(ds4p_host INTERFACE LINKER:--build-id)

pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)
target_link_libraries(ds4p_platform PRIVATE PkgConfig::liburing)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)
target_link_libraries(ds4p_platform_program PRIVATE PkgConfig::libedit)
