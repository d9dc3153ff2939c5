# What `cmake --install` and `cpack` deliver, besides the libraries and the GPU modules.
include(CMakePackageConfigHelpers)
set(staged ${PROJECT_BINARY_DIR}/package)

install(DIRECTORY include/ds4pager TYPE INCLUDE)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ds4pager)
install(EXPORT ds4pager NAMESPACE ds4pager:: FILE ds4pagerConfig.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(${staged}/ds4pagerConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${staged}/ds4pagerConfigVersion.cmake DESTINATION ${cmake_folder})

if(WIN32)
    include(packaging/windows/zip.cmake)
    return()
endif()

install(TARGETS ds4-pager)

# The program writes its own manual, from its tables of options.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
    add_custom_command(OUTPUT ${staged}/ds4-pager.1 DEPENDS ds4-pager
        COMMAND ds4-pager --manual > ${staged}/ds4-pager.1)
    add_custom_target(manual ALL DEPENDS ${staged}/ds4-pager.1)
    install(FILES ${staged}/ds4-pager.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

set(share ${CMAKE_INSTALL_DATADIR})
install(FILES tools/cli/help/completion.bash DESTINATION ${share}/bash-completion/completions RENAME ds4-pager)
install(FILES tools/cli/help/completion.fish DESTINATION ${share}/fish/vendor_completions.d RENAME ds4-pager.fish)
# Zsh reads only the first under /usr/local, and Debian's only the second under /usr.
foreach(folder site-functions vendor-completions)
    install(FILES tools/cli/help/completion.zsh DESTINATION ${share}/zsh/${folder} RENAME _ds4-pager)
endforeach()

# Systemd looks there under /usr, /usr/local and ~/.local alike.
install(FILES tools/server/ds4-pager.service DESTINATION ${share}/systemd/user)

install(DIRECTORY docs/ tools/example TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ds4-pager contributors" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION "Keeps a model's experts in VRAM, pinned RAM and its own files on disk.
Has the program, its libraries and headers, and the GPU backends that the
machine which built it had toolchains for.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
if(PROJECT_IS_TOP_LEVEL)
    include(CPack)
endif()
