/* Writes a pager's routing as a trace, with notes of all else that decided its hits: what the tiers
 * held when decoding began, what the background fill added and when, and which experts had not
 * arrived. A replay that follows the notes needs to know nothing of timing or of prompts. */
#pragma once

#include "offload/transfer/mover.h"

#include <stdio.h>

struct recorder {
    char *path;
    FILE *file;         /* NULL while nothing is recorded, as in a recorder that is zeroed */
    int failure;        /* the first errno */
    const char *marked; /* the phase of the latest token, or NULL */
    bool in_step;       /* a replay would now have the tiers as they are */
    bool has_repeats;
    struct fallbacks *fallbacks;  /* told if it stops; NULL until the header is written */
    uint32_t slowness[MAX_CARDS]; /* as last noted */
    uint32_t layer;               /* that decoding asks for next */
    uint32_t *rows;               /* [tokens][layers][top_k] */
    uint32_t room;                /* in tokens */
};

/* Writes the header, in which `model` is the name. A failure leaves nothing to close. */
ds4p_status recorder_open(struct recorder *recorder, const struct residency *residency,
                          const char *path, const char *model, struct fallbacks *fallbacks,
                          ds4p_error *error);

/* Tells of any failure to write. */
ds4p_status recorder_close(struct recorder *recorder, ds4p_error *error);

/* The rest need the mover's lock. */

/* A layer's choice for a chunk of a prompt, as [tokens][top_k]. The recorder must be open. */
void record_prompt(struct recorder *recorder, const struct catalog *catalog, uint32_t layer,
                   const uint32_t *chosen, uint32_t tokens);

/* Before a valid request is served. */
void record_request(struct recorder *recorder, const struct mover *mover,
                    const ds4p_request *request);

/* After the fill has placed an expert. */
void record_fill(const struct recorder *recorder, const struct residency *residency, uint32_t key);
