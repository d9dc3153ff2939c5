option(DS4P_JEMALLOC "Use jemalloc as the program's allocator" ON)

pkg_check_modules(downloads REQUIRED IMPORTED_TARGET libcurl libmd)
pkg_check_modules(conversations REQUIRED IMPORTED_TARGET libmicrohttpd libedit)

# The server's page is compiled in, as a list of bytes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS server/page.html)
file(READ server/page.html page HEX)
string(REGEX REPLACE ".." "0x\\0," page ${page})
file(CONFIGURE OUTPUT page_bytes.h CONTENT "${page}\n")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/example/[^/]*$")
add_executable(ds4-pager ${sources})
target_include_directories(ds4-pager PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ds4-pager PRIVATE ds4p_runtime PkgConfig::jansson PkgConfig::downloads
    PkgConfig::conversations PkgConfig::utf8proc)

# The sanitizers bring an allocator of their own.
if(DS4P_JEMALLOC AND NOT DS4P_SANITIZE)
    pkg_check_modules(jemalloc REQUIRED IMPORTED_TARGET jemalloc)
    target_link_libraries(ds4-pager PRIVATE PkgConfig::jemalloc)
    target_compile_definitions(ds4-pager PRIVATE DS4P_JEMALLOC)
endif()
