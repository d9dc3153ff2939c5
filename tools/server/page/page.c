#include "tools/server/page/page.h"

/* embed.cmake makes these bytes. */
const unsigned char page_html[] = {
#include "page_bytes.h"
};

const size_t page_html_length = sizeof page_html;
