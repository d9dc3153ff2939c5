# What the zip holds besides the libraries and their headers: programs at the top, and the licence of
# all that is linked into them.
install(TARGETS ds4-pager DESTINATION .)
install(FILES README.md LICENSE DESTINATION .)
install(DIRECTORY docs tools/example DESTINATION .)
# MinGW's own libraries bring debugging information.
foreach(target ds4-pager ds4pager ds4pager-engine)
    target_link_options(${target} PRIVATE LINKER:--strip-debug)
endforeach()

function(install_licence name file)
    install(FILES ${file} DESTINATION licences/${name})
endfunction()

# For a licence that is written only in a header's opening comments.
function(install_opening name header)
    file(READ ${header} text)
    string(FIND "${text}" "\n#" end)
    string(SUBSTRING "${text}" 0 ${end} text)
    file(WRITE ${staged}/${name}/LICENSE "${text}\n")
    install_licence(${name} ${staged}/${name}/LICENSE)
endfunction()

install(DIRECTORY ${DS4P_WINDOWS_LIBRARIES}/licences DESTINATION .)
install_licence(marked ${DS4P_MARKED_LICENSE})
install_licence(mingw-w64 /usr/share/doc/mingw-w64-common/copyright)
install_licence(gcc-runtime "/usr/share/doc/gcc-mingw-w64-base/copyright;/usr/share/common-licenses/GPL-3")
install_opening(winpthreads /usr/x86_64-w64-mingw32/include/pthread.h)
install_opening(bsd-queue ${DS4P_QUEUE_HEADER})

if(TARGET ds4pager-hip)
    install(TARGETS ds4pager-hip DESTINATION .)
    load_cache(${DS4P_HIP_BUILD} READ_WITH_PREFIX linux_ ROCM_PATH)
    install_opening(hip ${linux_ROCM_PATH}/include/hip/hip_runtime.h)
    find_file(DS4P_DEVICE_LIBS_LICENSE LICENSE.TXT REQUIRED NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
        PATHS ${linux_ROCM_PATH}/host ${linux_ROCM_PATH} ${linux_ROCM_PATH}/llvm
        PATH_SUFFIXES share/doc/ROCm-Device-Libs share/doc/rocm-device-libs)
    install_licence(rocm-device-libs ${DS4P_DEVICE_LIBS_LICENSE})
endif()

set(CPACK_GENERATOR ZIP)
set(CPACK_PACKAGE_FILE_NAME ds4-pager-${PROJECT_VERSION}-windows-x64)
if(PROJECT_IS_TOP_LEVEL)
    include(CPack)
endif()
