# The libraries that the program uses, static, from their sources in SOURCES/PACKAGE-VERSION.
#
# Their own builds take minutes to probe a system that is known, so each is compiled directly, with
# the configuration for Windows that it carries. Static, they share the program's C runtime, so that
# it may free what they allocate.
cmake_minimum_required(VERSION 3.22)
project(dependencies C)

set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-w -Werror=implicit-function-declaration)
add_compile_definitions(_WIN32_WINNT=0x0A00 __USE_MINGW_ANSI_STDIO=1)

# Sets `source`, `version` and `generated`, for the calls that follow.
macro(begin_package name)
    set(package ${name})
    file(GLOB source ${SOURCES}/${package}-*)
    string(REGEX REPLACE ".*-" "" version ${source})
    set(generated ${PROJECT_BINARY_DIR}/${package})
endmacro()

# Paths are within the package. `name` is what pkg-config knows it by; CFLAGS and LIBS are for its users.
function(add_dependency name)
    cmake_parse_arguments("" "" "" "FILES;INCLUDES;DEFINITIONS;HEADERS;LICENCES;CFLAGS;LIBS" ${ARGN})
    foreach(paths _FILES _INCLUDES _HEADERS _LICENCES)
        list(TRANSFORM ${paths} PREPEND ${source}/ REGEX "^[^/]")
    endforeach()
    string(REGEX REPLACE "^lib" "" target ${name})
    add_library(${target} STATIC ${_FILES})
    target_include_directories(${target} PRIVATE ${generated} ${_INCLUDES})
    target_compile_definitions(${target} PRIVATE ${_DEFINITIONS})
    target_compile_options(${target} PRIVATE ${_CFLAGS})

    list(JOIN _CFLAGS " " cflags)
    string(JOIN " -l" libs -l${target} ${_LIBS})
    configure_file(library.pc.in ${name}.pc @ONLY)
    install(TARGETS ${target} DESTINATION lib)
    install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig)
    install(FILES ${_HEADERS} DESTINATION include)
    install(FILES ${_LICENCES} DESTINATION licences/${package}-${version})
endfunction()

# Sets `files` to those C sources in a folder of the package.
macro(name_sources folder)
    set(files ${ARGN})
    list(TRANSFORM files REPLACE .+ ${folder}/\\0.c)
endmacro()

# Schannel is Windows' own TLS, and trusts Windows' own store of certificates.
begin_package(curl)
file(GLOB_RECURSE files ${source}/lib/*.c)
list(FILTER files EXCLUDE REGEX /dllmain.c)
add_dependency(libcurl FILES ${files} INCLUDES include lib LICENCES COPYING
    DEFINITIONS BUILDING_LIBCURL HTTP_ONLY USE_IPV6 USE_SCHANNEL USE_WINDOWS_SSPI CURL_DISABLE_WEBSOCKETS
    CFLAGS -DCURL_STATICLIB LIBS ws2_32 iphlpapi bcrypt crypt32 secur32)
set_target_properties(curl PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
install(DIRECTORY ${source}/include/curl DESTINATION include FILES_MATCHING PATTERN *.h)

begin_package(hwloc)
set(SIZEOF_VOID_P 8)
foreach(fact HAVE_DIRENT_H HAVE_MALLOC_H HAVE_MEMORY_H HAVE_MKSTEMP HAVE_STRNCASECMP HAVE_UNISTD_H
        HWLOC_HAVE_X86_CPUID HWLOC_X86_64_ARCH)
    set(${fact} 1)
endforeach()
file(READ ${source}/contrib/windows/hwloc_config.h config)
string(REPLACE BaseTsd.h basetsd.h config "${config}")
file(WRITE ${generated}/hwloc/autogen/config.h "${config}")
configure_file(${source}/contrib/windows-cmake/private_config.h.in ${generated}/private/autogen/config.h)
configure_file(${source}/contrib/windows-cmake/static-components.h.in ${generated}/static-components.h)
name_sources(hwloc base64 bind bitmap components cpukinds diff distances memattrs misc pci-common shmem
    topology topology-noos topology-synthetic topology-windows topology-x86 topology-xml
    topology-xml-nolibxml traversal)
add_dependency(hwloc FILES ${files} INCLUDES include HEADERS include/hwloc.h LICENCES COPYING)
install(DIRECTORY ${source}/include/hwloc ${generated}/hwloc DESTINATION include FILES_MATCHING PATTERN *.h)

begin_package(jansson)
set(json_inline inline)
foreach(fact long_long localeconv atomic_builtins sync_builtins)
    set(json_have_${fact} 1)
endforeach()
configure_file(${source}/src/jansson_config.h.in ${generated}/jansson_config.h @ONLY)
file(WRITE ${generated}/jansson_private_config.h "#define INITIAL_HASHTABLE_ORDER 3\n")
file(GLOB files ${source}/src/*.c)
add_dependency(jansson FILES ${files} HEADERS src/jansson.h ${generated}/jansson_config.h LICENCES LICENSE
    DEFINITIONS HAVE_STDINT_H HAVE_UNISTD_H USE_WINDOWS_CRYPTOAPI)

begin_package(libmd)
file(WRITE ${generated}/config.h "#define HAVE_UNISTD_H 1\n")
name_sources(src sha1 sha1hl sha2 sha256hl)
add_dependency(libmd FILES ${files} INCLUDES include HEADERS include/sha1.h include/sha2.h LICENCES COPYING)

# Without HTTPS it may be taken under the eCos licence, which allows linking it statically.
begin_package(libmicrohttpd)
file(WRITE ${generated}/MHD_config.h "#include \"${source}/w32/common/MHD_config.h\"\n" [[
/* That is for Microsoft's compiler, and has parts that the server does not use. */
#undef MSVC
#undef bool
#undef false
#undef true
#undef _MHD_static_inline
#undef BAUTH_SUPPORT
#undef DAUTH_SUPPORT
#undef HAVE_POSTPROCESSOR
#undef UPGRADE_SUPPORT
#define _MHD_static_inline static inline
#define HAVE_INTTYPES_H 1
#define HAVE_REAL_BOOL 1
#define HAVE_SNPRINTF 1
#define HAVE_STDBOOL_H 1
#define HAVE_UNISTD_H 1
]])
name_sources(src/microhttpd connection daemon internal memorypool mhd_compat mhd_itc mhd_mono_clock
    mhd_panic mhd_send mhd_sockets mhd_str mhd_threads reason_phrase response sysfdsetsize tsearch)
add_dependency(libmicrohttpd FILES ${files} INCLUDES src/include HEADERS src/include/microhttpd.h
    LICENCES AUTHORS COPYING doc/ecos.texi DEFINITIONS BUILDING_MHD_LIB LIBS ws2_32)

begin_package(pcre2)
configure_file(${source}/src/config.h.generic ${generated}/config.h COPYONLY)
configure_file(${source}/src/pcre2.h.generic ${generated}/pcre2.h COPYONLY)
configure_file(${source}/src/pcre2_chartables.c.dist ${generated}/pcre2_chartables.c COPYONLY)
file(GLOB files ${source}/src/pcre2_*.c)
list(FILTER files EXCLUDE REGEX "_(dftables|fuzzsupport|jit_match|jit_misc|jit_test|printint|ucptables).c")
add_dependency(libpcre2-8 FILES ${files} ${generated}/pcre2_chartables.c INCLUDES src
    HEADERS ${generated}/pcre2.h LICENCES LICENCE.md debian/copyright CFLAGS -DPCRE2_STATIC
    DEFINITIONS HAVE_CONFIG_H PCRE2_CODE_UNIT_WIDTH=8 SUPPORT_JIT SUPPORT_PCRE2_8 SUPPORT_UNICODE)

begin_package(utf8proc)
add_dependency(libutf8proc FILES utf8proc.c HEADERS utf8proc.h LICENCES LICENSE.md CFLAGS -DUTF8PROC_STATIC)

begin_package(xxhash)
add_dependency(libxxhash FILES xxhash.c HEADERS xxhash.h LICENCES LICENSE)

# These are most of the build. Their time goes in Windows' own calls, or in code that PCRE2 generates.
foreach(target curl hwloc pcre2-8)
    target_compile_options(${target} PRIVATE -Og)
endforeach()
