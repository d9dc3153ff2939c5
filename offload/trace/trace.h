/* Recorded routing in memory. docs/pager.md has the format. */
#pragma once

#include "offload/cache/residency.h"

#define TRACE_MAGIC "moe-trace"
#define NOTE_MARK "ds4p"
enum { TRACE_VERSION = 1, TRACE_NAME_BYTES = 128 };

/* What a run knew besides its routing. Each is a line "# ds4p WORD NUMBER...". */
enum note_kind {
    NOTE_EXPERTS,    /* in each layer of a pruned model; before any other note */
    NOTE_BYTES,      /* of an expert, for each layer */
    NOTE_VRAM_SLOTS, /* for each size class */
    NOTE_RAM_SLOTS,
    NOTE_HELPER_SLOTS, /* the same, once for each helper card in turn */
    NOTE_REPEATS,      /* from here on, a token may name an expert twice in a layer */
    NOTE_TIERS,        /* the tiers hold what the next notes list, and nothing else */
    /* Keys, by tier and role, the first to give way first. */
    NOTE_VRAM,
    NOTE_VRAM_PASSING,
    NOTE_VRAM_DEMOTED,
    NOTE_RAM,
    NOTE_RAM_PASSING,
    NOTE_RAM_DEMOTED,
    NOTE_HELPER, /* these two begin with the card's number */
    NOTE_HELPER_PASSING,
    NOTE_SLOWNESS, /* of each card's link from the next token on; 0 for a card that was dropped */
    NOTE_FILL,     /* a layer of the next token, and a key that the fill placed before it */
    NOTE_FILL_LEASED, /* the same, while the layer before was still on lease */
    NOTE_FROM_RAM,    /* a key that the next token found still on its way from RAM */
    NOTE_FROM_DISK,   /* or from the disk */
    NOTE_KINDS,
};

extern const char *const note_words[NOTE_KINDS];

struct note {
    enum note_kind kind;
    size_t token; /* the one that follows it */
    size_t count;
    uint64_t *numbers;
};

struct holding {
    uint32_t store;
    enum role role;
};

enum note_kind note_of_holding(struct holding holding);
/* False if the note is of another kind. Its keys start at `first_key` among its numbers. */
bool holding_of_note(const struct note *note, struct holding *holding, size_t *first_key);

static inline enum note_kind note_of_slots(uint32_t store) {
    return store == STORE_MAIN  ? NOTE_VRAM_SLOTS
           : store == STORE_RAM ? NOTE_RAM_SLOTS
                                : NOTE_HELPER_SLOTS;
}

struct ds4p_trace {
    ds4p_trace_info info;
    char model[TRACE_NAME_BYTES];
    size_t files;
    uint32_t *experts_of_layer, *routing;
    ds4p_phase *phases;
    struct note *notes;
    size_t note_count;
};

/* The first of its kind, or NULL. */
const struct note *trace_find_note(const ds4p_trace *trace, enum note_kind kind);

/* The slots that the first recorded run had in a store, or NULL. */
const struct note *trace_find_slots(const ds4p_trace *trace, uint32_t store);
