# Each header here has one source for each system, in that system's folder. What is in program/
# serves the program alone, and stays out of the libraries.
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
file(GLOB sources CONFIGURE_DEPENDS ${system}/*.c ${system}/libc/*.c)
add_library(ds4p_platform STATIC ${sources})
target_link_libraries(ds4p_platform PUBLIC ds4p_host Threads::Threads m ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS ${system}/program/*.c)
add_library(ds4p_platform_program STATIC ${sources})
target_link_libraries(ds4p_platform_program PUBLIC ds4p_platform)

include(${system}/Settings.cmake)
