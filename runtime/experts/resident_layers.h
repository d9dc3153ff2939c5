/* Where the main card holds all of a layer's experts, a pass need not wait for the host to answer
 * its route. The card has a table of their addresses, the route copies out those that it chooses,
 * and the experts are launched right behind it. They are leased afterwards as usual, and launched
 * again if the table has gone stale meanwhile. */
#pragma once

#include "runtime/network/step.h"

/* What the card has of a layer's table. */
struct sent_table {
    uint64_t stamp; /* the pager's, or 0 */
    bool is_usable;
};

struct resident_layers {
    struct expert_place *tables;  /* device memory, [layers][experts] */
    struct expert_place *chosen;  /* device memory, [PLACED_MAX_USES] */
    struct expert_place *staging; /* shared memory, [experts] */
    struct sent_table *sent;      /* shared memory, [layers] */
    bool sent_are_void;           /* the tables have moved */
    uint64_t stamp;               /* of the layer in hand, or 0 if it waits for the host */
};

void resident_lay_out(struct resident_layers *, const struct network *, struct arena *device,
                      struct arena *shared);

/* Before the layer's route is launched. This gives it the table, if the layer has one. */
void resident_prepare(struct step *step, uint32_t layer, struct route_op *route);

/* After it. `op` has no jobs yet. */
void resident_launch(struct step *step, const struct op *op);

/* Once the experts are leased: whether they have been launched, and where they still are. */
bool resident_has_computed(const struct step *step, uint32_t layer);
