pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# The deadline, in seconds, of every test in the project that sets no TIMEOUT of its own.
file(WRITE ${PROJECT_BINARY_DIR}/CTestConfiguration.ini "TimeOut: 600\n")
# support/skips.py looks for skipped cases in the output, of which ctest would keep only the start.
file(WRITE ${PROJECT_BINARY_DIR}/CTestCustom.cmake
    "set(CTEST_CUSTOM_MAXIMUM_PASSED_TEST_OUTPUT_SIZE 100000000)\n")

# Each test_NAME.c in or below FOLDER is a cmocka program, FOLDER_NAME. The other C files there, but
# for those in programs/, are helpers that its tests share.
function(ds4p_add_tests folder library)
    file(GLOB_RECURSE programs CONFIGURE_DEPENDS ${folder}/test_*.c)
    file(GLOB_RECURSE helpers CONFIGURE_DEPENDS ${folder}/*.c)
    list(FILTER helpers EXCLUDE REGEX "/(test_|programs/)[^/]*$")
    if(helpers)
        add_library(${folder}_helpers STATIC ${helpers})
        target_link_libraries(${folder}_helpers PUBLIC ${library} PkgConfig::cmocka)
        set(library ${folder}_helpers)
    endif()
    foreach(program ${programs})
        string(REGEX REPLACE ".*/test_(.*)\\.c" "${folder}_\\1" name ${program})
        add_executable(${name} ${program})
        target_link_libraries(${name} PRIVATE ${library} PkgConfig::cmocka)
        add_test(NAME ${name} COMMAND ${name})
        set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
    endforeach()
endfunction()

ds4p_add_tests(kernels ds4p_kernels)
ds4p_add_tests(offload ds4p_offload)
ds4p_add_tests(machine offload_helpers)
ds4p_add_tests(runtime ds4p_runtime)
add_subdirectory(runtime/programs)
add_subdirectory(gpu_shim)
add_subdirectory(radeon)
add_subdirectory(faults)
add_subdirectory(fuzz)
