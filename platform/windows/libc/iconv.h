/* To UTF-8, from UTF-16LE, UTF-16BE, UTF-32LE or UTF-32BE. */
#pragma once

typedef const struct unit_form *iconv_t;

iconv_t iconv_open(const char *to, const char *from);
size_t iconv(iconv_t form, char **from, size_t *left, char **to, size_t *room);
int iconv_close(iconv_t form);
