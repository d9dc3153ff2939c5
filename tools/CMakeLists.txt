option(DS4P_JEMALLOC "Use jemalloc as the program's allocator" ON)

pkg_check_modules(downloads REQUIRED IMPORTED_TARGET libcurl libmd)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)

include(server/page/embed.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/example/[^/]*$")
add_executable(ds4-pager ${sources})
target_include_directories(ds4-pager PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ds4-pager PRIVATE ds4p_runtime ds4p_platform_program PkgConfig::jansson
    PkgConfig::downloads PkgConfig::microhttpd PkgConfig::utf8proc PkgConfig::xxhash)

# The sanitizers bring an allocator of their own.
if(DS4P_JEMALLOC AND NOT DS4P_SANITIZE)
    pkg_check_modules(jemalloc REQUIRED IMPORTED_TARGET jemalloc)
    target_link_libraries(ds4-pager PRIVATE PkgConfig::jemalloc)
    target_compile_definitions(ds4-pager PRIVATE DS4P_JEMALLOC)
endif()
