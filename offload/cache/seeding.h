/* Lets a prompt's last tokens shape the tiers as decoding them would have, without moving anything:
 * it decides which of the experts that pass through anyway are to stay. As pure as residency.
 *
 * A prompt is met layer by layer, so later layers look stale only because their turn has not come.
 * An expert can therefore take the place only of one in its own layer or an earlier one.
 * Nothing passes through a helper card, which keeps what it has. */
#pragma once

#include "offload/cache/residency.h"

/* Earlier tokens of a prompt say little about what will follow it. */
enum { SEED_TOKENS = 512 };

/* A layer's routing in one chunk of a prompt. */
struct seeds {
    uint32_t layer;
    const uint32_t *ids; /* the distinct experts of the whole chunk */
    uint32_t count;
    const uint32_t *chosen; /* [tokens][top_k], for the tokens that the policy is to learn from */
    uint32_t tokens;
};

struct seeding {
    struct residency *residency;
    struct contender {
        double worth;
        uint32_t key;
    } *newcomers, *incumbents;
    uint32_t untimed_tokens; /* told to the policy, and not yet on residency's clock */
};

/* Keeps `residency`. Free it even if this fails. */
bool seeding_init(struct seeding *seeding, struct residency *residency);
void seeding_free(struct seeding *seeding);

/* During a sweep, for each layer in turn. */
void seeding_sow(struct seeding *seeding, const struct seeds *seeds);

/* After a sweep, however far it got. */
void seeding_finish(struct seeding *seeding);
