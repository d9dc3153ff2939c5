/* Takes the input as a prompt file. Whatever is accepted must come out clean, so that a second
 * reading changes nothing. */
#include "tests/fuzz/input.h"
#include "tools/io/text_file.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text, *again;
    size_t length, length_again;
    if (text_decode("input", (const char *)data, size, &text, &length) != DONE) return 0;
    json_t *valid_utf8 = json_string(text);
    if (!valid_utf8 || strlen(text) != length || strstr(text, "\r\n")) abort();
    json_decref(valid_utf8);
    if (text_decode("output", text, length, &again, &length_again) != DONE) abort();
    if (strncmp(text, "\xEF\xBB\xBF", 3) != 0 && strcmp(text, again) != 0) abort();
    free(text);
    free(again);
    return 0;
}
