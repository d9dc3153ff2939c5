# The AMD module for Windows. Only its host side is compiled. The machine code is that of a build for
# Linux, which is what gets inspected and interpreted; hip_object.py checks that the two agree.
set(DS4P_HIP_BUILD "" CACHE PATH "A finished build of the AMD module for Linux, with ROCm 6")
if(NOT DS4P_HIP)
    return()
elseif(NOT EXISTS "${DS4P_HIP_BUILD}/libds4pager-hip.so")
    ds4p_report_missing(HIP "DS4P_HIP_BUILD (${DS4P_HIP_BUILD}) holds no module for Linux. \
Set it to the folder that .ci/hip-build.sh --rocm 6 makes")
    return()
endif()
file(REMOVE ${PROJECT_BINARY_DIR}/why-no-hip.txt)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
load_cache(${DS4P_HIP_BUILD} READ_WITH_PREFIX linux_ ROCM_PATH CMAKE_HIP_ARCHITECTURES)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${DS4P_HIP_BUILD}/CMakeCache.txt)
set(rocm ${linux_ROCM_PATH})
list(JOIN linux_CMAKE_HIP_ARCHITECTURES " " targets)
message(STATUS "ds4-pager: building libds4pager-hip.dll for ${targets}")

# One of HIP's headers takes `long` for 64 bits under any compiler but Microsoft's.
set(headers ${CMAKE_CURRENT_BINARY_DIR}/rocm)
set(mended amd_warp_functions.h)
file(COPY ${rocm}/include/hip DESTINATION ${headers} PATTERN ${mended} EXCLUDE)
file(READ ${rocm}/include/hip/amd_detail/${mended} text)
string(REPLACE _MSC_VER _WIN32 text "${text}")
file(CONFIGURE OUTPUT ${headers}/hip/amd_detail/${mended} CONTENT "@text@" @ONLY)

# Of MinGW's two C++ libraries, clang might choose the one without threads.
set(standard_headers ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
list(FILTER standard_headers INCLUDE REGEX "/c\\+\\+")
list(TRANSFORM standard_headers PREPEND -stdlib++-isystem)

set(flags -std=gnu++17 -ffp-contract=off -DNDEBUG -D__USE_MINGW_ANSI_STDIO=1
    "-DDS4P_GPU_TARGETS=\"${targets}\"" -I${PROJECT_SOURCE_DIR} -isystem ${headers}
    ${standard_headers} -Wall -Wextra $<$<BOOL:${DS4P_WERROR}>:-Werror>)
set(scripts ${CMAKE_CURRENT_LIST_DIR}/hip_object.py ${CMAKE_CURRENT_LIST_DIR}/hip_arguments.py)
set(compile Python3::Interpreter -B ${CMAKE_CURRENT_LIST_DIR}/hip_object.py)

# Reading HIP's headers would be half of the work for each source.
set(common ${CMAKE_CURRENT_BINARY_DIR}/common.hip)
file(CONFIGURE OUTPUT ${common} CONTENT "#include \"kernels/gpu/primitives/launch.h\"\n")
add_custom_command(OUTPUT ${common}.pch
    COMMAND ${compile} ${rocm} ${common} ${common}.pch --
        ${flags} -MD -MF ${common}.d -MT ${common}.pch
    DEPENDS ${common} ${scripts} DEPFILE ${common}.d VERBATIM COMMAND_EXPAND_LISTS)

set(objects)
foreach(source ${sources})
    cmake_path(GET source FILENAME name)
    set(linux_object ${DS4P_HIP_BUILD}/kernels/gpu/CMakeFiles/ds4pager-hip.dir/${name}.o)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.obj)
    add_custom_command(OUTPUT ${object}
        COMMAND ${compile} --linux-object ${linux_object} ${rocm} ${source} ${object} --
            ${flags} -Xclang -include-pch -Xclang ${common}.pch -MD -MF ${object}.d -MT ${object}
        DEPENDS ${source} ${linux_object} ${common}.pch DEPFILE ${object}.d
        COMMENT "Building the host side of ${name}" VERBATIM COMMAND_EXPAND_LISTS)
    list(APPEND objects ${object})
endforeach()

file(CONFIGURE OUTPUT exports.def CONTENT "EXPORTS\nds4p_backend\n")
add_library(ds4pager-hip MODULE ${objects} ${CMAKE_CURRENT_BINARY_DIR}/exports.def)
set_target_properties(ds4pager-hip PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(ds4pager-hip PRIVATE ds4p_platform)
# GNU's linker warns of each type that both clang and GCC's library describe.
set(CMAKE_CXX_CREATE_SHARED_MODULE "\"${rocm}/llvm/bin/clang++\" --no-default-config \
--target=x86_64-w64-windows-gnu -fuse-ld=lld -shared <LINK_FLAGS> -o <TARGET> <OBJECTS> <LINK_LIBRARIES>")
list(TRANSFORM CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES PREPEND -L OUTPUT_VARIABLE libraries)
target_link_options(ds4pager-hip PRIVATE ${libraries} -pthread LINKER:--strip-debug
    LINKER:--no-insert-timestamp)
