pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(ds4p_runtime STATIC ${sources})
target_link_libraries(ds4p_runtime PUBLIC ds4p_offload PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc
    PkgConfig::xxhash)
