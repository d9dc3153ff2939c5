/* The hot list: how often each expert of a model has been used, kept from one run to warm the next.
 * docs/pager.md has the format. A run works without it, so every failure is only a warning. */
#pragma once

#include "ds4pager/engine.h"

#include <limits.h>

struct hot_list {
    char path[PATH_MAX]; /* empty if it is off, or the file is not ours to replace */
    const ds4p_model_info *model;
    float *popularity;    /* as in ds4p_engine_options; NULL if nothing is known yet */
    uint64_t *saved_uses; /* the engine's counts that the file has already; NULL for none */
    bool is_failing;      /* the latest save did, and the user has been told */
};

/* The file that --hot-list names, or NULL for the default and for "off". */
const char *hot_list_file(const char *option);

/* `option` is what --hot-list gave, or NULL. Keeps `model`. */
void hot_list_open(struct hot_list *list, const char *option, const ds4p_model_info *model);

/* Adds what the engine has decoded since the last save. */
void hot_list_save(struct hot_list *list, ds4p_engine *engine);
/* Saves, unless the engine is NULL. A list that is zeroed may be closed too. */
void hot_list_close(struct hot_list *list, ds4p_engine *engine);
