add_executable(bench_kernels kernels.c timer.c)
target_link_libraries(bench_kernels PRIVATE ds4p_kernels PkgConfig::jansson)

add_executable(bench_cpu_experts cpu_experts.c timer.c)
target_link_libraries(bench_cpu_experts PRIVATE ds4p_kernels)

add_executable(bench_ops ops.c timer.c)
target_link_libraries(bench_ops PRIVATE ds4p_kernels)

add_executable(bench_prompts prompts.c)
target_link_libraries(bench_prompts PRIVATE ds4p_runtime PkgConfig::jansson)

add_executable(bench_schemas schemas.c timer.c)
target_link_libraries(bench_schemas PRIVATE ds4p_runtime PkgConfig::jansson)

add_executable(bench_rows rows.c timer.c)
target_link_libraries(bench_rows PRIVATE ds4p_kernels)
