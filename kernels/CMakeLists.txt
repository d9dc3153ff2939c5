file(GLOB sources CONFIGURE_DEPENDS *.c check/*.c cpu/*.c cpu/vector/*.c formats/*.c)
add_library(ds4p_kernels STATIC ${sources})
target_link_libraries(ds4p_kernels PUBLIC ds4p_platform)
file(GLOB vector_code cpu/vector/*.c)
file(GLOB scalar_code cpu/scalar.c formats/*.c)
ds4p_sanitize_as_kernels(${vector_code} ${scalar_code})
ds4p_hide_from_tsan(${scalar_code} cpu/vector/avx2.c cpu/vector/avx512.c)

# Installed modules are found by a relative path, so that a prefix can be moved.
set(module_folder ${CMAKE_INSTALL_LIBDIR}/ds4-pager)
file(RELATIVE_PATH from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/ds4-pager)
set_property(SOURCE backend.c PROPERTY COMPILE_DEFINITIONS MODULES_FROM_PROGRAM="${from_program}")

add_subdirectory(gpu)
