# A stand-in for the AMD module that runs the sources of kernels/gpu/ on the host. To use it:
#     DS4P_MODULE_PATH=build/tests/gpu_shim DS4P_SHIM_WAVE=64 build/ds4-pager run --device hip:0 ...
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("int main() { _Float16 half = 0; return half; }" DS4P_HAS_FLOAT16)
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR NOT DS4P_HAS_FLOAT16 OR DS4P_SANITIZE MATCHES thread)
    add_test(NAME shim COMMAND sh -c
        "echo 'The shim needs x86-64 and _Float16, and TSan cannot follow its fibers.'; exit 77")
    set_tests_properties(shim PROPERTIES SKIP_RETURN_CODE 77 LABELS shim)
    return()
endif()

set(gpu ${PROJECT_SOURCE_DIR}/kernels/gpu)
file(GLOB gpu_sources CONFIGURE_DEPENDS ${gpu}/*.hip)
# C lets a function share a struct's name, which g++ calls shadowing.
set_source_files_properties(${gpu_sources} test_faults.cpp PROPERTIES
    LANGUAGE CXX COMPILE_OPTIONS -Wno-shadow)
ds4p_sanitize_as_kernels(${gpu_sources})

add_library(shim_runtime OBJECT grid.cpp runtime.cpp script.cpp
    ${PROJECT_SOURCE_DIR}/platform/linux/video_memory.c)
target_include_directories(shim_runtime SYSTEM PUBLIC include)
target_compile_definitions(shim_runtime PUBLIC DS4P_SHIM DS4P_GPU_TARGETS="host gfx1100 gfx1151 gfx12-generic")
# The script answers for amdgpu's files in /sys too, and for a system that keeps a budget.
target_link_options(shim_runtime INTERFACE LINKER:--wrap=fopen LINKER:--wrap=video_memory_budget
    LINKER:--wrap=video_memory_habits)
# Kernels read memory as whatever type loads fastest. Without the FMA instruction they crawl.
target_compile_options(shim_runtime PUBLIC -O1 -mfma -mf16c -fno-strict-aliasing
    $<$<COMPILE_LANGUAGE:CXX>:-fvisibility-inlines-hidden> -Wno-unknown-pragmas)
target_link_libraries(shim_runtime PUBLIC ds4p_host Threads::Threads)

add_library(gpu_shim MODULE ${gpu_sources})
target_link_libraries(gpu_shim PRIVATE shim_runtime)
target_link_options(gpu_shim PRIVATE LINKER:--version-script=${gpu}/exports.map)
set_target_properties(gpu_shim PROPERTIES OUTPUT_NAME ds4pager-hip
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(shim_faults test_faults.cpp)
target_link_libraries(shim_faults PRIVATE shim_runtime PkgConfig::cmocka)

function(ds4p_add_shim_test name program wave)
    add_test(NAME shim${wave}_${name} COMMAND ${program})
    set(settings DS4P_MODULE_PATH=${CMAKE_CURRENT_BINARY_DIR} DS4P_TEST_DEVICE=hip:0
        DS4P_SHIM_WAVE=${wave})
    set_tests_properties(shim${wave}_${name} PROPERTIES LABELS shim SKIP_RETURN_CODE 77
        ENVIRONMENT "${settings}")
endfunction()

# Every kernel test that opens the device under test runs again here. The wave's size changes no
# address, so sanitizers see only one.
file(GLOB programs CONFIGURE_DEPENDS ../kernels/test_*.c)
list(FILTER programs EXCLUDE REGEX "/test_cpu\\.c$")
set(waves 32)
if(NOT DS4P_SANITIZE)
    list(APPEND waves 64)
endif()
foreach(wave ${waves})
    ds4p_add_shim_test(faults shim_faults ${wave})
    foreach(program ${programs})
        string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${program})
        ds4p_add_shim_test(${name} kernels_${name} ${wave})
    endforeach()
endforeach()
