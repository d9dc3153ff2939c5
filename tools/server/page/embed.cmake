# Writes page_bytes.h: the page as a list of bytes, with the Markdown library and its licence in it.
find_file(DS4P_MARKED marked.min.js PATH_SUFFIXES share/javascript/marked NO_CMAKE_FIND_ROOT_PATH
    DOC "marked, which renders Markdown in the server's page")
find_file(DS4P_MARKED_LICENSE copyright PATH_SUFFIXES share/doc/libjs-marked NO_CMAKE_FIND_ROOT_PATH
    DOC "marked's licence")
if(NOT DS4P_MARKED OR NOT DS4P_MARKED_LICENSE)
    message(FATAL_ERROR "The server's page needs marked. Install libjs-marked, or name a copy with "
        "-DDS4P_MARKED=marked.min.js -DDS4P_MARKED_LICENSE=LICENSE.md.")
endif()

function(embed_page page_file)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_file} ${DS4P_MARKED})
    file(READ ${page_file} page)
    file(READ ${DS4P_MARKED} library)
    file(READ ${DS4P_MARKED_LICENSE} license)
    string(REPLACE "\n" "\n// " license "// ${license}")
    # To HTML these mean something even inside a script's strings.
    string(REGEX REPLACE "<(!--|/?script)" "\\\\x3C\\1" library "${license}\n${library}")
    string(REPLACE "/* marked */" "${library}" page "${page}")
    string(HEX "${page}" page)
    string(REGEX REPLACE ".." "0x\\0," page ${page})
    file(CONFIGURE OUTPUT page_bytes.h CONTENT "${page}\n")
endfunction()

embed_page(${CMAKE_CURRENT_LIST_DIR}/page.html)
