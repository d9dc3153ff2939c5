/* The page at /: a conversation beside a dashboard. It is one file, and needs no network. */
#pragma once

#include <stddef.h>

extern const unsigned char page_html[];
extern const size_t page_html_length;
