/* A helper card's side of computing experts. It shares no memory with the main card: activations
 * come, and output rows go, through pinned memory of its own. */
#pragma once

#include "ds4pager/engine.h"
#include "kernels/device.h"
#include "runtime/network/network.h"

struct helper_card {
    struct device *device;
    struct stream *stream; /* the pager's */
    uint32_t width;
    uint32_t most_tokens; /* in a step that it takes part in */
    void *memory, *shared_memory;
    struct expert_biases *biases; /* by layer */
    void *scratch;
    /* On the device, and in shared memory. The input is x, and then a list of uses. */
    struct helper_buffers {
        float *input, *rows;
    } near, shared;

    /* The layer in hand. */
    uint32_t *uses, use_count; /* launched and not yet finished */
    device_fault fault;
    char fault_text[256];
};

/* Fills in `weight_bytes` and `scratch_bytes`, given `vram_budget`. */
void helper_card_measure(const struct network *network, ds4p_helper_plan *plan);

/* Allocates its memory. Close it even if this fails. */
ds4p_status helper_card_open(struct helper_card *helper, struct device *device,
                             const struct network *network, const ds4p_helper_plan *plan,
                             ds4p_error *error);
void helper_card_close(struct helper_card *helper);

/* For sleeping. After the second it must be loaded again. */
void helper_card_free_vram(struct helper_card *helper);
ds4p_status helper_card_allocate_vram(struct helper_card *helper, const struct network *network,
                                      const ds4p_helper_plan *plan, ds4p_error *error);

/* Once the network's weights have been loaded, and `stream` set. */
ds4p_status helper_card_load(struct helper_card *helper, const struct network *network,
                             ds4p_error *error);

/* Queues the jobs of `work`, whose `x` and `uses` are the host's and the same throughout a layer. A
 * fault is kept for helper_card_finish(). */
void helper_card_launch(struct helper_card *helper, uint32_t layer, const struct op *work);

/* Waits for what was launched, and ends the layer. */
device_fault helper_card_finish(struct helper_card *helper);

/* After that, copies the row of one of those uses to its place in `rows`. */
void helper_card_copy_row(const struct helper_card *helper, uint32_t use, float *rows);
