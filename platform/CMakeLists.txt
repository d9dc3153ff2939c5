# Each header here has one source for each system, in that system's folder.
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${system}/*.c)
add_library(ds4p_platform STATIC ${sources})
target_link_libraries(ds4p_platform PUBLIC ds4p_host Threads::Threads m ${CMAKE_DL_LIBS})
include(${system}/Settings.cmake)
