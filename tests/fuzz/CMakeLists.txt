# Each fuzz_NAME.c is a libFuzzer target, which run.sh builds and runs. Other builds only compile
# them, so that they follow the interfaces.
file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
add_library(fuzz_support STATIC input.c)
target_link_libraries(fuzz_support PUBLIC runtime_helpers PkgConfig::jansson)

if(NOT DS4P_SANITIZE MATCHES fuzzer-no-link)
    target_sources(fuzz_support PRIVATE ${targets})
    return()
endif()

get_target_property(program ds4-pager SOURCES)
list(FILTER program EXCLUDE REGEX "/(main|server|connections|routes|documents|page/page)\\.c$|/commands/")
target_sources(fuzz_support PRIVATE ${program})
pkg_check_modules(hub REQUIRED IMPORTED_TARGET libcurl libmd)
target_link_libraries(fuzz_support PUBLIC ds4p_platform_program PkgConfig::hub PkgConfig::utf8proc
    PkgConfig::xxhash)
foreach(target ${targets})
    cmake_path(GET target STEM name)
    add_executable(${name} ${target})
    target_link_libraries(${name} PRIVATE fuzz_support)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
