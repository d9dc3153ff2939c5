#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *ds4p_version(void) {
    return DS4P_VERSION;
}

void ds4p_free(void *memory) {
    free(memory);
}

void error_set(ds4p_error *error, ds4p_status status, const char *format, ...) {
    if (!error) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->status = status;
}

ds4p_status struct_check(const void *theirs, ds4p_error *error) {
    if (*(const size_t *)theirs >= sizeof(size_t)) return DS4P_OK;
    return fail(error, DS4P_INVALID, "a struct's `size` is not set. Set it to its sizeof.");
}

ds4p_status struct_import(void *ours, size_t our_size, const void *theirs, ds4p_error *error) {
    memset(ours, 0, our_size);
    if (theirs) {
        TRY(struct_check(theirs, error));
        size_t their_size = *(const size_t *)theirs;
        for (size_t i = our_size; i < their_size; i++)
            if (((const char *)theirs)[i])
                return fail(error, DS4P_UNSUPPORTED,
                            "a field is set that ds4-pager %s does not know. Upgrade the library.",
                            DS4P_VERSION);
        memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
    }
    *(size_t *)ours = our_size;
    return DS4P_OK;
}

void struct_export(void *theirs, const void *ours, size_t our_size) {
    size_t their_size = *(size_t *)theirs;
    memcpy(theirs, ours, their_size < our_size ? their_size : our_size);
    *(size_t *)theirs = their_size;
}
