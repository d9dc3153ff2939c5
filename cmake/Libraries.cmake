# The shared libraries, linked from the objects that the program is made of.
#
# The engine uses the pager's internals, which are not exported, so its library holds a pager of its
# own. A program links one library or the other.

function(ds4p_add_shared_library name public_name)
    list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
    add_library(${name} SHARED ${objects})
    add_library(ds4pager::${public_name} ALIAS ${name})
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    set_target_properties(${name} PROPERTIES EXPORT_NAME ${public_name} LINKER_LANGUAGE C
        VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
    target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    target_link_libraries(${name} PRIVATE ${ARGN})
    target_link_options(${name} PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined
        LINKER:-Bsymbolic LINKER:--as-needed)
    # A DLL goes beside the GPU module.
    install(TARGETS ${name} EXPORT ds4pager ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR} RUNTIME DESTINATION .)

    file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    configure_file(cmake/library.pc.in package/${name}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/package/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

set(pager_layers ds4p_offload ds4p_machine ds4p_kernels ds4p_base ds4p_platform)
ds4p_add_shared_library(ds4pager pager ${pager_layers})
ds4p_add_shared_library(ds4pager-engine engine ds4p_runtime ${pager_layers})

add_executable(toy_moe tools/example/toy_moe.c)
target_link_libraries(toy_moe PRIVATE ds4pager::pager ds4p_host)
