/* Takes the input as a prompt file. Whatever is accepted must come out clean, so that a second
 * reading changes nothing. */
#include "base/text.h"
#include "tests/fuzz/input.h"
#include "tools/io/text_file.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static void check_clean(const char *text, size_t length) {
    json_t *valid_utf8 = json_string(text);
    if (!valid_utf8 || strlen(text) != length || strstr(text, "\r\n")) abort();
    json_decref(valid_utf8);
    char *again = strdup(text);
    if (!again || text_file_clean("output", &again, &length) != DONE) abort();
    if (strncmp(text, UTF8_MARK, strlen(UTF8_MARK)) != 0 && strcmp(text, again) != 0) abort();
    free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = calloc(size + 1, 1);
    if (!text) return 0;
    memcpy(text, data, size);
    if (text_file_clean("input", &text, &size) == DONE) check_clean(text, size);
    free(text);
    return 0;
}
