add_executable(text_driver text_driver.c)
target_link_libraries(text_driver PRIVATE ds4p_runtime PkgConfig::jansson)
