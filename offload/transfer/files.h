/* The files that hold the experts, open for direct and for buffered reading. */
#pragma once

#include "base/stamp.h"
#include "machine/fallbacks.h"
#include "offload/cache/catalog.h"

struct file {
    char *path;
    int buffered, direct;
    struct stat opened;
    bool in_memory;           /* on tmpfs */
    atomic_bool direct_works; /* it can stop, but never start again */
};

struct files {
    struct file *list;
    uint32_t count;
    struct fallbacks *fallbacks;
};

/* Checks that every range is inside its file. Close them even if this fails. */
ds4p_status files_open(struct files *files, const ds4p_layout *layout, struct fallbacks *fallbacks,
                       ds4p_error *error);
void files_close(struct files *files);

bool files_are_direct(const struct files *files);

/* A direct read was refused with this errno: falls back, if that is allowed. */
ds4p_status files_give_up_direct(struct files *files, struct file *file, int code,
                                 ds4p_error *error);

/* Fails if the file now ends before `end`, or has been written to since it was opened. */
ds4p_status file_check(const struct file *file, uint64_t end, ds4p_error *error);
