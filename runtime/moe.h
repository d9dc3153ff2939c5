/* The mixture-of-experts step, where the model meets the pager. See step_moe() in step.h. */
#pragma once

#include "runtime/expert_groups.h"
#include "runtime/step.h"

struct moe {
    const struct network *network;
    ds4p_pager *pager;
    struct event *routed; /* the router's choice has reached `chosen` */
    bool hints;

    /* Device memory. */
    float *logits, *weights, *rows, *shared_rows;
    uint32_t *uses;

    /* Shared memory. */
    uint32_t *chosen;
    uint32_t *forced; /* [layers][batch][top_k]: the host runs layers ahead of the device */
    uint32_t *staged_uses;
    size_t forced_stride;

    struct expert_groups groups;
};

void moe_lay_out(struct moe *moe, const struct network *network, uint32_t batch,
                 struct arena *device, struct arena *shared);

/* Looks up the experts that the step's tokens fix, and tells the pager of them. */
void moe_begin(struct step *step);
