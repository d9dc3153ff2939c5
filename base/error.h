/* Helpers for the conventions of the public headers: errors, and structs that grow. */
#pragma once

#include "ds4pager/pager.h"

__attribute__((format(printf, 3, 4))) void error_set(ds4p_error *error, ds4p_status status,
                                                     const char *format, ...);

/* Fills `error`, which may be NULL, and yields `status`. A macro lets analysers see the value. */
#define fail(error, status, ...) (error_set(error, status, __VA_ARGS__), (ds4p_status)(status))

#define fail_out_of_memory(error)                                                                  \
    fail(error, DS4P_NO_MEMORY, "out of host memory. Close other programs, or lower --ram.")

/* Passes on a failure that was recorded elsewhere. */
static inline ds4p_status fail_as(ds4p_error *error, const ds4p_error *cause) {
    if (error) *error = *cause;
    return cause->status;
}

/* Returns from the calling function unless `call` gives DS4P_OK. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        ds4p_status tried = (call);                                                                \
        if (tried != DS4P_OK) return tried;                                                        \
    } while (0)

/* Turns a backend's fault into a status: NULL is DS4P_OK. */
static inline ds4p_status check_device(const char *fault, ds4p_error *error) {
    return fault ? fail(error, DS4P_DEVICE, "%s", fault) : DS4P_OK;
}

/* Copies a caller's struct, which starts with its size, into this build's. Fields that the caller
 * lacks are zero, as are all if `theirs` is NULL. Fields that we lack must be zero. */
ds4p_status struct_import(void *ours, size_t our_size, const void *theirs, ds4p_error *error);

/* Fails unless a caller's struct has its size. Check one before the work of filling it. */
ds4p_status struct_check(const void *theirs, ds4p_error *error);

/* Copies as much of our struct as the caller's has room for, and keeps its size. */
void struct_export(void *theirs, const void *ours, size_t our_size);
