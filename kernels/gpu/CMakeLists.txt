# One module per vendor, from the same sources.
set(DS4P_HIP AUTO CACHE STRING "Build the AMD module: AUTO (if ROCm 6 or later is found), ON or OFF")
set(DS4P_CUDA AUTO CACHE STRING "Build the NVIDIA module: AUTO (if CUDA 12 or later is found), ON or OFF")
set_property(CACHE DS4P_HIP DS4P_CUDA PROPERTY STRINGS AUTO ON OFF)

include(${PROJECT_SOURCE_DIR}/cmake/GpuToolchains.cmake)
file(GLOB sources CONFIGURE_DEPENDS *.hip)
if(WIN32)
    include(${PROJECT_SOURCE_DIR}/packaging/windows/hip_module.cmake)
    return()
endif()

# Not from ds4p_platform, whose sanitizers another compiler could not link.
add_library(ds4p_video_memory OBJECT EXCLUDE_FROM_ALL
    ${PROJECT_SOURCE_DIR}/platform/linux/video_memory.c)
target_include_directories(ds4p_video_memory PRIVATE ${PROJECT_SOURCE_DIR})

function(ds4p_add_module name language)
    add_library(${name} MODULE ${ARGN} $<TARGET_OBJECTS:ds4p_video_memory>)
    list(JOIN CMAKE_${language}_ARCHITECTURES " " targets)
    message(STATUS "ds4-pager: building lib${name}.so for ${targets}")
    set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
    set_target_properties(${name} PROPERTIES ${language}_STANDARD 17 LINK_DEPENDS ${exports})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
    target_compile_definitions(${name} PRIVATE DS4P_GPU_TARGETS="${targets}")
    target_link_options(${name} PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined
        LINKER:--build-id)
    install(TARGETS ${name} DESTINATION ${module_folder})
endfunction()

ds4p_check_toolchain(HIP usable)
if(usable)
    enable_language(HIP)
    ds4p_add_module(ds4pager-hip HIP ${sources})
    # ROCm's libraries are often outside the loader's path. LD_LIBRARY_PATH still comes first.
    set_property(TARGET ds4pager-hip APPEND PROPERTY INSTALL_RPATH ${hip_runpath})
    set_target_properties(ds4pager-hip PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
    target_link_options(ds4pager-hip PRIVATE LINKER:--enable-new-dtags)
    # Packages keep their files' dates, so only this compiles everything again after an upgrade.
    target_compile_definitions(ds4pager-hip PRIVATE DS4P_HIP_VERSION=${hip_version})
    # Unoptimised kernels need PCIe atomics, which not every slot has.
    target_compile_options(ds4pager-hip PRIVATE -O3 -ffp-contract=off
        -fno-gpu-flush-denormals-to-zero -fhip-fp32-correctly-rounded-divide-sqrt
        -Wall -Wextra $<$<BOOL:${DS4P_WERROR}>:-Werror>
        # Compilers differ in which loops they unroll. CI looks for the scratch that it can cost.
        -Wno-pass-failed)
endif()

ds4p_check_toolchain(CUDA usable)
if(usable)
    enable_language(CUDA)
    # CMake gives a file one language, so CUDA reaches each source through a wrapper.
    set(wrappers)
    foreach(source ${sources})
        cmake_path(GET source STEM stem)
        file(CONFIGURE OUTPUT cuda/${stem}.cu CONTENT "#include \"${source}\"\n")
        list(APPEND wrappers ${CMAKE_CURRENT_BINARY_DIR}/cuda/${stem}.cu)
    endforeach()
    ds4p_add_module(ds4pager-cuda CUDA ${wrappers})
    set_target_properties(ds4pager-cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static)
    target_compile_options(ds4pager-cuda PRIVATE --fmad=false --ftz=false --prec-div=true
        --prec-sqrt=true -Xcompiler=-Wall,-Wextra,-ffp-contract=off
        $<$<BOOL:${DS4P_WERROR}>:--Werror=all-warnings>)
endif()
