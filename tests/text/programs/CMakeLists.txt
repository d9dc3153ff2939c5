add_executable(text_driver text_driver.c)
target_link_libraries(text_driver PRIVATE ds4p_runtime PkgConfig::jansson)

# Every build compiles the fuzz target; only one with libFuzzer links it.
if(DS4P_SANITIZE MATCHES fuzzer-no-link)
    add_executable(fuzz_gguf fuzz_gguf.c)
    target_link_options(fuzz_gguf PRIVATE -fsanitize=fuzzer)
else()
    add_library(fuzz_gguf OBJECT fuzz_gguf.c)
endif()
target_link_libraries(fuzz_gguf PRIVATE ds4p_runtime)
