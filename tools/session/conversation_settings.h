/* The options that `chat` and `serve` share. */
#pragma once

#include "ds4pager/engine.h"
#include "tools/cli/options.h"

struct conversation_settings {
    struct integer cache_ram, cache_disk, limit, thinking_budget;
    bool no_history;
};

extern const struct option_spec conversation_options[];

/* These give what the library's fields of the same names take. */
uint64_t conversation_cache_bytes(const struct conversation_settings *settings);
uint32_t conversation_thinking_budget(const struct conversation_settings *settings);

/* `think`, unless the budget leaves no room for it. */
ds4p_switch conversation_think(const struct conversation_settings *settings, ds4p_switch think);
