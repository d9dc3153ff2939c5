add_executable(prompt_driver prompt_driver.c)
target_link_libraries(prompt_driver PRIVATE ds4p_runtime PkgConfig::jansson)

add_executable(schedule_driver schedule_driver.c)
target_link_libraries(schedule_driver PRIVATE ds4p_runtime PkgConfig::jansson)

add_executable(helper_faults helper_faults.c)
target_link_libraries(helper_faults PRIVATE ds4p_runtime)

add_executable(text_driver text_driver.c)
target_link_libraries(text_driver PRIVATE ds4p_runtime PkgConfig::jansson)

add_executable(schema_driver schema_driver.c)
target_link_libraries(schema_driver PRIVATE ds4p_runtime PkgConfig::jansson)

add_executable(draft_driver draft_driver.c)
target_link_libraries(draft_driver PRIVATE ds4p_runtime PkgConfig::jansson)

add_executable(sequence_driver sequence_driver.c)
target_link_libraries(sequence_driver PRIVATE ds4p_runtime PkgConfig::jansson PkgConfig::xxhash)
