/* A missed expert that the CPU and the main card share, so that the bus and the CPU finish
 * together.
 *
 * The CPU computes the first rows of the hidden values, where gate and up lie in RAM. The bus
 * meanwhile carries the other rows of both, and all of down. The card computes its rows, is sent
 * the CPU's, and applies down. Every row's sum is made whole in one place, so no bit changes. */
#pragma once

#include "offload/engine_side.h"
#include "runtime/network/step.h"

struct split_expert {
    void *tray;         /* device memory, as is */
    float *hidden;      /* this */
    float *host_hidden; /* shared memory */
    double forced; /* for tests: the CPU's share of the rows in every layer with a miss; or 0 */

    /* The layer in hand. */
    const struct moe_layer *layer;
    uint32_t cpu_rows; /* 0 if none of its experts is split */
    uint32_t use;
    struct expert_job job; /* in the tray */
};

/* Reads $DS4P_SPLIT_ROWS. */
ds4p_status split_expert_open(struct split_expert *split, ds4p_error *error);

void split_expert_lay_out(struct split_expert *split, const struct network *network,
                          struct arena *device, struct arena *shared);

/* The share of an expert's bytes that are in gate and up. */
double split_expert_most(const struct moe_layer *layer);

/* Gives the CPU about this share of the expert's bytes. */
void split_expert_plan(struct split_expert *split, const struct moe_layer *layer, double share);

/* The share that it was given. */
double split_expert_share(const struct split_expert *split);

/* The CPU's part. `work` is the layer's operation on the host, and `job` the expert in RAM. */
struct op split_expert_on_host(struct split_expert *split, const struct op *work,
                               struct expert_job job);

/* Starts the copy of the card's part. */
void split_expert_send(struct split_expert *split, struct step *step, ds4p_lease *lease,
                       const ds4p_expert *expert);

/* These two queue the card's work: its own rows, and the rest once the CPU is done. `work` is the
 * layer's operation on the card. */
void split_expert_start(const struct split_expert *split, struct step *step, ds4p_lease *lease,
                        const struct experts_op *work);
void split_expert_finish(struct split_expert *split, struct step *step,
                         const struct experts_op *work);
