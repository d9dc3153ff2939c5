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
