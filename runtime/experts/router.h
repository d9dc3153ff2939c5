/* The start of a mixture: the router's choice, which goes to the host, and the shared expert, which
 * keeps the device busy until the host has answered. */
#pragma once

#include "runtime/network/step.h"

/* The most hidden values that a shared expert has. */
uint32_t router_shared_hidden(const struct network *network);

/* Queues both, but may leave the shared expert's last product held. */
void router_start(struct step *step, uint32_t layer, const float *x);

/* After this, moe->chosen holds the choice. */
void router_await_choice(struct step *step);

/* After this, so do the guesses and the remote experts' input. */
void router_await_all(struct step *step);
