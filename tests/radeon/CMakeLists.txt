add_executable(radeon_dot_rounding test_dot_rounding.cpp)
target_link_libraries(radeon_dot_rounding PRIVATE ds4p_host PkgConfig::cmocka)
add_test(NAME radeon_dot_rounding COMMAND radeon_dot_rounding)

# An interpreter of Radeon machine code, as a library that takes the place of HIP's runtime.
set(DS4P_RADEON_ROCM "" CACHE PATH "The ROCm whose headers the Radeon interpreter is built with")
if(NOT DS4P_RADEON_ROCM)
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/windows/[^/]*$")
add_library(radeon_interpreter MODULE EXCLUDE_FROM_ALL ${sources})
target_link_libraries(radeon_interpreter PRIVATE ds4p_platform)
target_include_directories(radeon_interpreter SYSTEM PRIVATE ${DS4P_RADEON_ROCM}/include)
target_compile_definitions(radeon_interpreter PRIVATE __HIP_PLATFORM_AMD__)
include(Flags.cmake)
target_compile_options(radeon_interpreter PRIVATE ${interpreter_flags})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/runtime/exports.map)
target_link_options(radeon_interpreter PRIVATE LINKER:--version-script=${exports})
set_target_properties(radeon_interpreter PROPERTIES CXX_STANDARD 20 LINK_DEPENDS ${exports}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(major 6 7)
    file(CREATE_LINK libradeon_interpreter.so ${CMAKE_CURRENT_BINARY_DIR}/libamdhip64.so.${major}
        SYMBOLIC)
endforeach()

# All that the Python tests here run, apart from the AMD module.
file(GLOB suites CONFIGURE_DEPENDS ../kernels/test_*.c)
list(TRANSFORM suites REPLACE ".*/test_(.*)\\.c" "kernels_\\1")
add_custom_target(radeon_tests)
add_dependencies(radeon_tests radeon_interpreter ds4-pager ${suites})
