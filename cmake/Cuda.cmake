# Chooses the CUDA compiler, and the cards to build for.

function(ds4p_default_cuda_architectures nvcc)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
        OUTPUT_VARIABLE listing ERROR_QUIET RESULT_VARIABLE failed)
    execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
    string(REPLACE "." "" listing "${listing}")
    string(REGEX MATCHALL "[0-9]+" installed "${listing}")
    set(cards)
    foreach(card ${installed})
        if(NOT failed AND known MATCHES "sm_${card}\n")
            list(APPEND cards ${card})
        endif()
    endforeach()
    list(REMOVE_DUPLICATES cards)
    if(NOT cards)
        # 80 serves 86 and 89 too, and the driver compiles 90's PTX for later cards.
        set(cards 75-real 80-real 90)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES ${cards} CACHE STRING "NVIDIA GPUs to build for")
endfunction()

# Sets its argument to what is missing, or else CMAKE_CUDA_* to the choice.
function(ds4p_find_cuda missing)
    file(GLOB roots /usr/local/cuda-*)
    list(SORT roots COMPARE NATURAL ORDER DESCENDING)
    find_program(DS4P_NVCC NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc
        HINTS ENV CUDA_PATH ENV CUDA_HOME /usr/local/cuda PATHS /opt/cuda ${roots}
        PATH_SUFFIXES bin NO_CACHE)
    set(${missing} "" PARENT_SCOPE)
    if(NOT DS4P_NVCC)
        set(${missing} "nvcc was not found. Install the CUDA toolkit or set CUDA_PATH" PARENT_SCOPE)
        return()
    endif()
    execute_process(COMMAND ${DS4P_NVCC} --version OUTPUT_VARIABLE banner ERROR_VARIABLE banner
        RESULT_VARIABLE status)
    if(NOT banner MATCHES "release ([0-9.]+)")
        string(REGEX MATCH "[^\n]+" said "${banner}\nstatus ${status}")
        set(${missing} "${DS4P_NVCC} does not give its version: ${said}. Repair the CUDA toolkit"
            PARENT_SCOPE)
        return()
    elseif(CMAKE_MATCH_1 VERSION_LESS 12)
        set(${missing} "CUDA ${CMAKE_MATCH_0} is too old. Install CUDA 12 or later" PARENT_SCOPE)
        return()
    endif()
    if(NOT CMAKE_CUDA_COMPILER)
        set(CMAKE_CUDA_COMPILER ${DS4P_NVCC} PARENT_SCOPE)
    endif()
    if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
        ds4p_default_cuda_architectures(${DS4P_NVCC})
    endif()
endfunction()

# Called once the choice is known to work.
function(ds4p_remember_cuda)
    set(CMAKE_CUDA_COMPILER "${CMAKE_CUDA_COMPILER}" CACHE FILEPATH "The CUDA compiler")
endfunction()
