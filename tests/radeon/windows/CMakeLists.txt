# The interpreter as amdhip64_6.dll and amdhip64_7.dll, each built with its own ROCm's headers. It is
# a project of its own, for packaging/windows/toolchain.cmake.
cmake_minimum_required(VERSION 3.22)
project(radeon_interpreter C CXX)

set(DS4P_ROCM_6 "" CACHE PATH "What .ci/hip-toolchain.sh 6 prints")
set(DS4P_ROCM_7 "" CACHE PATH "What .ci/hip-toolchain.sh 7 prints")
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
set(CMAKE_CXX_STANDARD 20)

# MinGW has no <elf.h>, and Linux's is only definitions.
file(READ /usr/include/elf.h elf)
string(REPLACE "#include <bits/auxv.h>" "" elf "${elf}")
file(CONFIGURE OUTPUT include/elf.h CONTENT "@elf@" @ONLY)

include_directories(${root} ${PROJECT_BINARY_DIR}/include)
include(../Flags.cmake)
# GCC cannot align the stack for wide vectors on Windows.
add_compile_options(${interpreter_flags} -ffp-contract=off -Wa,-muse-unaligned-vector-move)

file(GLOB sources CONFIGURE_DEPENDS ../*/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(code/llvm_tools|runtime/hip_api)\\.cpp$")
add_library(card OBJECT ${sources} ${root}/platform/windows/memory.c)

foreach(major 6 7)
    add_library(amdhip64_${major} MODULE ../runtime/hip_api.cpp)
    target_link_libraries(amdhip64_${major} PRIVATE card)
    target_include_directories(amdhip64_${major} SYSTEM PRIVATE ${DS4P_ROCM_${major}}/include)
    target_compile_definitions(amdhip64_${major} PRIVATE __HIP_PLATFORM_AMD__)
    set_target_properties(amdhip64_${major} PROPERTIES PREFIX "")
endforeach()
