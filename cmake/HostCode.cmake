# ds4p_host: the settings of everything that the host compiler builds.
add_library(ds4p_host INTERFACE)
target_include_directories(ds4p_host INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(ds4p_host INTERFACE _GNU_SOURCE DS4P_VERSION="${PROJECT_VERSION}")
# A contracted multiply and add would round differently from the GPU's.
target_compile_options(ds4p_host INTERFACE -ffp-contract=off -Wall -Wextra -Wshadow -Wvla
    $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes -Wmissing-prototypes>
    $<$<BOOL:${DS4P_WERROR}>:-Werror>)
if(DS4P_SANITIZE)
    # Their reports need only lines. Tracking variables through their checks slows the compiler.
    target_compile_options(ds4p_host INTERFACE -fsanitize=${DS4P_SANITIZE}
        -fno-sanitize-recover=all -fno-omit-frame-pointer $<$<NOT:$<CONFIG:Debug>>:-g1> -UNDEBUG)
    target_link_options(ds4p_host INTERFACE -fsanitize=${DS4P_SANITIZE})
endif()

# Checks on the address of a local vector keep it out of registers, which makes kernels several
# times slower to compile and to run. ASan still checks the bounds of all that they touch.
function(ds4p_sanitize_as_kernels)
    if(DS4P_SANITIZE MATCHES address)
        set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS
            -fno-sanitize-address-use-after-scope -fno-sanitize=null,object-size,pointer-overflow)
    endif()
endfunction()

# For inner loops whose reads TSan sees otherwise: from kernels/cpu/products.c, or in a vector twin.
function(ds4p_hide_from_tsan)
    if(DS4P_SANITIZE MATCHES thread AND CMAKE_C_COMPILER_ID STREQUAL GNU)
        set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=thread)
    endif()
endfunction()
