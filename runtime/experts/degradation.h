/* DS4P_DEGRADE_GUESSES, for benchmarks: a generated model's routing is predicted perfectly, and a
 * real one's is not. So this drops some guesses and adds wrong ones. */
#pragma once

#include "runtime/experts/guesses.h"
#include "runtime/network/network.h"

struct degradation {
    bool on;
    double recall; /* the share of guesses that is kept */
    double waste;  /* wrong ones that are added for each of those */
    unsigned seed;
};

/* From the environment. */
ds4p_status degradation_read(struct degradation *degradation, ds4p_error *error);

/* Spoils the latest guesses, which are those of `predicted`, [top_k], that are not in VRAM. */
void degradation_apply(struct degradation *degradation, struct guesses *guesses,
                       const struct network *network, ds4p_pager *pager, uint32_t layer,
                       const uint32_t *predicted);
