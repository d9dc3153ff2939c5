/* The slower ways that a pager has had to take. Any thread may call these functions. */
#pragma once

#include "ds4pager/pager.h"

#include <stdatomic.h>

enum fallback_kind {
    FALLBACK_THREADS,
    FALLBACK_BUFFERED,
    FALLBACK_UNPINNED,
    FALLBACK_PIN_LIMIT,
    FALLBACK_ANY_NODE,
    FALLBACK_OTHER_DEVICE,
    FALLBACK_PORTABLE_KERNELS,
    FALLBACK_SPILLED,
    FALLBACK_NO_BUDGET,
    FALLBACK_LESS_VRAM,
    FALLBACK_LESS_RAM,
    FALLBACK_NO_FILL,
    FALLBACK_NO_TRACE,
    FALLBACK_DROPPED_CARD, /* the first helper's; each has its own */
    FALLBACK_KINDS = FALLBACK_DROPPED_CARD + DS4P_MAX_HELPERS,
};

static inline enum fallback_kind fallback_of_dropped(uint32_t card) {
    return FALLBACK_DROPPED_CARD + card - 1;
}

struct fallbacks {
    bool strict;
    void (*on_fallback)(void *user, const char *message);
    void *user;
    struct fallback {
        atomic_bool claimed, written;
        ds4p_error note;
    } kinds[FALLBACK_KINDS];
};

/* Asks leave to fall back: DS4P_OK, and the user is told once, unless `strict` forbids it. The
 * format gives the cause; what we do instead, and the way out, follow from the kind. */
__attribute__((format(printf, 4, 5))) ds4p_status fallback_take(struct fallbacks *fallbacks,
                                                                enum fallback_kind kind,
                                                                ds4p_error *error,
                                                                const char *format, ...);

/* The same for what costs no speed, and which `strict` therefore allows. */
void fallback_announce(struct fallbacks *fallbacks, enum fallback_kind kind, const char *cause);

/* NULL unless that fallback was taken. */
const char *fallback_message(const struct fallbacks *fallbacks, enum fallback_kind kind);
