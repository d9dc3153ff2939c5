# Configures only if the toolchain for ${language} can build a kernel. See ../GpuToolchains.cmake.
cmake_minimum_required(VERSION 3.22)
# CMake finds Debian's folder for libraries only once it has examined a host compiler.
project(probe LANGUAGES CXX)
enable_language(${language})

set(extension_HIP hip)
set(extension_CUDA cu)
set(source ${PROJECT_BINARY_DIR}/kernel.${extension_${language}})
configure_file(kernel.hip ${source} COPYONLY)
string(REGEX REPLACE "(.+)\\.(.+)\\.(.+)" "-DMAJOR=\\1;-DMINOR=\\2" version "${hip_version}")

set(CMAKE_${language}_STANDARD 17)
try_compile(works ${PROJECT_BINARY_DIR} ${source} COMPILE_DEFINITIONS ${version}
    OUTPUT_VARIABLE log)
if(NOT works)
    message(NOTICE "${log}")
    message(FATAL_ERROR "The compiler failed.")
endif()
