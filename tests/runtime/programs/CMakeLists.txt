add_executable(prompt_driver prompt_driver.c)
target_link_libraries(prompt_driver PRIVATE ds4p_runtime PkgConfig::jansson)
