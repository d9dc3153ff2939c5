#include "machine/fallbacks.h"

#include "base/error.h"
#include "platform/remedies.h"

#include <stdarg.h>
#include <stdio.h>

static const struct advice {
    const char *instead, *way_out;
    const char *const *of_system; /* the way out, if it depends on that */
} advice[] = {
    [FALLBACK_THREADS] = {"reading with a pool of threads", .of_system = &remedies.no_ring},
    [FALLBACK_BUFFERED] = {"reading through the page cache", .of_system = &remedies.no_direct_io},
    [FALLBACK_UNPINNED] = {"slower copies through the driver's staging buffers",
                           .way_out = "Lower --ram."},
    [FALLBACK_PIN_LIMIT] = {"unpinned RAM for the other experts, which the CPU takes first",
                            .way_out = "That beats the disk; to pin them all, lower --ram."},
    [FALLBACK_NO_BUDGET] = {"HIP's figure, which may leave out what other programs hold",
                            .way_out = "If replies are slow, lower --vram."},
    [FALLBACK_LESS_VRAM] = {"fewer experts in VRAM until that eases",
                            .way_out = "Close other programs that use the card, or lower --vram."},
    [FALLBACK_LESS_RAM] = {"a smaller RAM tier until that eases",
                           .way_out = "Close other programs, or lower --ram."},
    [FALLBACK_NO_FILL] = {"reading experts only as they are needed",
                          .way_out = "Mend that, and start again."},
    [FALLBACK_NO_TRACE] = {"working without a trace",
                           .way_out = "Make room for it, or write it elsewhere."},
    [FALLBACK_ANY_NODE] = {"using memory of any NUMA node", .of_system = &remedies.no_binding},
    [FALLBACK_OTHER_DEVICE] =
        {"another device",
         .way_out = "`ds4-pager doctor` says more, and --device settles the choice."},
    [FALLBACK_PORTABLE_KERNELS] =
        {"slower, portable kernels",
         .way_out = "Please report this, with the output of `ds4-pager doctor`."},
    [FALLBACK_SPILLED] = {"reading it over PCIe, many times slower",
                          .way_out = "Lower --vram, or close other programs that use the card."},
    [FALLBACK_DROPPED_CARD] =
        {"working without it",
         .way_out = "Check it with `ds4-pager doctor`, or leave it out of --device."},
};

static const struct advice *advice_for(enum fallback_kind kind) {
    return &advice[kind < FALLBACK_DROPPED_CARD ? kind : FALLBACK_DROPPED_CARD];
}

static const char *way_out(const struct advice *told) {
    return told->of_system ? *told->of_system : told->way_out;
}

void fallback_announce(struct fallbacks *fallbacks, enum fallback_kind kind, const char *cause) {
    const struct advice *told = advice_for(kind);
    struct fallback *fallback = &fallbacks->kinds[kind];
    if (atomic_exchange(&fallback->claimed, true)) return;
    error_set(&fallback->note, DS4P_FALLBACK, "%s: falling back to %s. %s", cause, told->instead,
              way_out(told));
    atomic_store(&fallback->written, true); /* pairs with fallback_message() */
    if (fallbacks->on_fallback) fallbacks->on_fallback(fallbacks->user, fallback->note.message);
}

ds4p_status fallback_take(struct fallbacks *fallbacks, enum fallback_kind kind, ds4p_error *error,
                          const char *format, ...) {
    char cause[768];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const struct advice *told = advice_for(kind);
    if (fallbacks->strict)
        return fail(error, DS4P_FALLBACK, "%s, and --strict forbids %s. %s", cause, told->instead,
                    way_out(told));
    fallback_announce(fallbacks, kind, cause);
    return DS4P_OK;
}

const char *fallback_message(const struct fallbacks *fallbacks, enum fallback_kind kind) {
    const struct fallback *fallback = &fallbacks->kinds[kind];
    return atomic_load(&fallback->written) ? fallback->note.message : NULL;
}
