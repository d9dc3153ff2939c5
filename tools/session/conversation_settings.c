#include "tools/session/conversation_settings.h"

#include "tools/session/session.h"

static const uint64_t default_cache_bytes = 2ULL << 30;

#define FIELD(name) .offset = offsetof(struct conversation_settings, name)

// clang-format off
const struct option_spec conversation_options[] = {
    {{"-n", "--predict", "--n-predict"}, "N", OPTION_INTEGER, FIELD(limit),
     .min = -1, .max = INT32_MAX, .counts_tokens = true, .as_default = "-2",
     .help = "at most N tokens in a reply; default, or -1: until it ends or the context is full"},
    {{"--reasoning-budget"}, "N", OPTION_INTEGER, FIELD(thinking_budget),
     .min = -1, .max = INT32_MAX, .counts_tokens = true,
     .help = "end thinking after N tokens; 0 turns it off, and -1 is no limit"},
    {{"--cache-ram"}, "SIZE", OPTION_SIZE, FIELD(cache_ram), .min = -1,
     .help = "host memory for snapshots and earlier conversations; default: 2G; 0 is none, and -1 "
             "is no limit"},
    {{"--cache-disk"}, "SIZE|off", OPTION_SIZE, FIELD(cache_disk), .min = -1,
     .help = "conversations kept for later starts, under ~/.cache/ds4-pager; default: 8G, unless "
             "--cache-ram is 0"},
    {{"--no-history"}, NULL, OPTION_FLAG, FIELD(no_history),
     .help = "write nothing of any conversation to disk"},
    OPTIONS_END,
};
// clang-format on

uint64_t conversation_cache_bytes(const struct conversation_settings *settings) {
    const struct integer *size = &settings->cache_ram;
    if (!size->given) return default_cache_bytes;
    return size->value < 0 ? ENDLESS_CACHE : size->value == 0 ? NO_CACHE : (uint64_t)size->value;
}

uint32_t conversation_thinking_budget(const struct conversation_settings *settings) {
    int64_t tokens = settings->thinking_budget.value;
    return tokens < 0 ? UINT32_MAX : (uint32_t)tokens;
}

ds4p_switch conversation_think(const struct conversation_settings *settings, ds4p_switch think) {
    const struct integer *budget = &settings->thinking_budget;
    return budget->given && budget->value == 0 ? DS4P_SWITCH_OFF : think;
}
