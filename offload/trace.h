/* Recorded routing in memory. docs/pager.md has the format. */
#pragma once

#include "ds4pager/pager.h"

#define TRACE_MAGIC "moe-trace"
#define NOTE_MARK "ds4p"
enum { TRACE_VERSION = 1, TRACE_NAME_BYTES = 128 };

/* What a run knew besides its routing. Each is a line "# ds4p WORD NUMBER...". */
enum note_kind {
    NOTE_BYTES,      /* of an expert, for each layer */
    NOTE_VRAM_SLOTS, /* for each size class */
    NOTE_RAM_SLOTS,
    NOTE_VRAM,      /* the keys held when decoding begins, the first to give way first */
    NOTE_PASSING,   /* those among them that only a prompt has used */
    NOTE_RAM,       /* like NOTE_VRAM */
    NOTE_FILL,      /* a moment of the next token (its acquires and releases so far), and a key */
    NOTE_FROM_RAM,  /* a key that the next token found still on its way from RAM */
    NOTE_FROM_DISK, /* or from the disk */
    NOTE_KINDS,
};

extern const char *const note_words[NOTE_KINDS];

struct note {
    enum note_kind kind;
    size_t token; /* the one that follows it */
    size_t count;
    uint64_t *numbers;
};

struct ds4p_trace {
    ds4p_trace_info info;
    char model[TRACE_NAME_BYTES];
    char policy[TRACE_NAME_BYTES]; /* empty, unless this is the trace of one run of ours */
    uint32_t *routing;
    ds4p_phase *phases;
    struct note *notes;
    size_t note_count;
};

/* The first of its kind, or NULL. */
const struct note *trace_find_note(const ds4p_trace *trace, enum note_kind kind);
