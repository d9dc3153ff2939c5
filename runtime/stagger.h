/* A pass with drafts, or of several sequences, may go through the layers as two groups of rows,
 * which take turns: the card runs one group's attention while the other's misses are served. The
 * dense weights are then read twice, so that pays only where misses take much of the time.
 *
 * The later group has a stream, a mixture and scratch of its own, and a twin of the network that
 * points there, and at the same weights and state. It begins a layer only once the earlier group's
 * choice of experts in that layer has arrived, and so after that group's attention has ended. */
#pragma once

#include "runtime/buffers.h"

/* It starts zeroed. Without a `twin`, no pass is staggered. */
struct stagger {
    struct network *twin;
    struct buffers buffers;
    struct moe moe;
    struct stream *stream;
    void *shared_memory;
    bool is_forced;
    double missing_seconds, seconds; /* of plain passes, both fading */
    uint32_t in_a_row;     /* staggered passes of several sequences, since the last plain pass */
    uint32_t earlier_rows; /* of the latest pass, or 0 if it was not staggered */
};

/* The device memory that it takes, or 0 if an engine on that card would never stagger. The network
 * is laid out, for measuring only. */
size_t stagger_scratch_bytes(struct network *network, struct workspace wanted,
                             const ds4p_device_info *card);

/* Once the engine's weights have their places, and its pager is open. Close it even if this fails.
 */
ds4p_status stagger_open(ds4p_engine *engine, ds4p_error *error);
/* After the engine's memory has moved. */
void stagger_place(ds4p_engine *engine);
void stagger_close(struct stagger *stagger, struct device *device);

/* Tells of a pass that had no drafts and was not staggered, by the timeline before and after it. */
void stagger_note_plain(struct stagger *stagger, const struct timeline *before,
                        const struct timeline *after);

bool stagger_suits(const ds4p_engine *engine, const struct step *pass);

/* Runs the whole pass, and leaves every row's logits in the engine's shared memory. */
void stagger_run(ds4p_engine *engine, struct step *pass);

/* As rollback(), after a staggered pass. */
void stagger_roll_back(ds4p_engine *engine, struct step *kept);
