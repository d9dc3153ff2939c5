pkg_check_modules(jansson REQUIRED IMPORTED_TARGET GLOBAL jansson)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ds4p_base STATIC ${sources})
target_link_libraries(ds4p_base PUBLIC ds4p_platform PkgConfig::jansson)
