#include "base/json.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

json_t *report_append(json_t *array, json_t *item) {
    if (!json_array_append_new(array, item)) return array;
    json_decref(array);
    return NULL;
}

json_t *report_merge(json_t *report, json_t *more) {
    int failed = json_object_update_recursive(report, more);
    json_decref(more);
    if (failed) json_decref(report);
    return failed ? NULL : report;
}

json_t *report_text(const char *message) {
    json_t *text = json_string(message);
    char *ascii = text ? NULL : strdup(message);
    if (!ascii) return text;
    for (char *c = ascii; *c; c++)
        if (*c & 0x80) *c = '?';
    text = json_string(ascii);
    free(ascii);
    return text;
}

ds4p_status report_print(json_t *report, char **json, ds4p_error *error) {
    *json = report ? json_dumps(report, JSON_REAL_PRECISION(9)) : NULL;
    json_decref(report);
    return *json ? DS4P_OK : fail_out_of_memory(error);
}
