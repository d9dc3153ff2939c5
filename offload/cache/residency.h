/* Where every expert is, as a pure state machine: no device, file, thread or clock.
 *
 * A transition takes effect at once, and lists the moves that make it true. Whoever performs the
 * moves that touch each slot in the order listed has the contents that the tables describe. So
 * hits and evictions follow from the sequence of calls alone. Timing can change that sequence: how
 * far the fill has come, which hints are taken, each card's `slowness`, what RAM is given back.
 *
 * An expert has a role in each store:
 *
 *   ABSENT    -> RANKED      it is placed by decoding, a hint, the fill or a write-back; or by a
 *                            prompt or a guess, if it displaces nothing of value or is invited
 *   ABSENT    -> PASSING     a prompt or a guess displaces another for it, or a card ranks it
 *                            already and this is a second card
 *   RANKED    -> DEMOTED     residency_demote()
 *   PASSING,
 *   DEMOTED   -> RANKED      a use in decoding, or residency_invite()
 *   any       -> REDUNDANT   in RAM, as a card ranks it
 *   REDUNDANT -> RANKED      as no card does any more
 *   any       -> ABSENT      it is evicted or forgotten, or its slot or card goes out of service
 *
 * Invariants, besides those of each slot table. residency_check() looks at one state, so of (2) and
 * of the order in (6) it checks only that the next victim is there and unpinned.
 *  (1) An expert's slots are in the pool of its size class.
 *  (2) A pinned slot is never given to another expert.
 *  (3) Each card's pools keep their spare slots free.
 *  (4) An expert has a role in a store exactly when it has a slot there.
 *  (5) A RAM copy is REDUNDANT exactly when its expert is RANKED on a card.
 *  (6) The RANKED have entered their store's policy. The others are in its lists of the expendable,
 *      and give way first: the REDUNDANT, so that the two tiers add up, and then the rest, so that
 *      a prompt goes round in a few slots and leaves the others alone.
 *  (7) Outside a sweep, no expert is invited or read ahead.
 *  (8) An expert is RANKED on at most one card, so that the cards add up too.
 *  (9) A dropped card holds nothing. */
#pragma once

#include "offload/cache/budget.h"
#include "offload/cache/slot_table.h"
#include "offload/policy/policy.h"

enum move_kind {
    MOVE_READ,       /* disk to RAM */
    MOVE_UPLOAD,     /* RAM to VRAM */
    MOVE_WRITE_BACK, /* VRAM to RAM */
};

enum move_cause {
    CAUSE_DEMAND, /* a lease waits for it */
    CAUSE_UPKEEP, /* a write-back, or the admission of an expert that is used on the host */
    CAUSE_HINT,
    CAUSE_FILL,
};

struct move {
    enum move_kind kind;
    enum move_cause cause;
    uint32_t key;
    uint32_t slot[TIERS]; /* a read has NO_SLOT in VRAM */
    uint32_t card;        /* of the VRAM slot */
};

enum { MOVES_PER_EXPERT = 3 };

struct moves {
    struct move *list; /* room for MOVES_PER_EXPERT for each expert named */
    uint32_t count;
};

/* One expert of a request. */
struct placement {
    uint32_t key;
    bool on_host;  /* asked for; cleared if the expert is in VRAM */
    bool any_card; /* else it is wanted on the main card */
    /* The fastest tier that held it. What must come from a helper card, through RAM, is in RAM. */
    ds4p_tier found;
    uint32_t card;        /* that holds it, or is to */
    uint32_t slot[TIERS]; /* those pinned for it, or NO_SLOT */
};

struct location {
    ds4p_tier tier;
    uint32_t card, slot;
};

/* After the request has been served. */
static inline struct location placement_found_at(const struct placement *expert) {
    uint32_t slot = expert->found == DS4P_TIER_DISK ? NO_SLOT : expert->slot[expert->found];
    return (struct location){expert->found, expert->card, slot};
}

enum { MAX_SLOWNESS = 16 };

/* Why an expert is in a store. */
enum role {
    ROLE_ABSENT,
    ROLE_RANKED,
    ROLE_REDUNDANT,
    ROLE_PASSING, /* it displaced another for a prompt or a guess, and has not earned the slot */
    ROLE_DEMOTED, /* it has lost its rank to an invited one */
};

struct residency {
    const struct catalog *catalog;
    const struct policy *policy;
    uint32_t cards, stores;
    bool dropped[MAX_CARDS];
    uint32_t slowness[MAX_CARDS]; /* how many times slower than the fastest its link is */
    void *ranking[MAX_STORES];    /* the policy's state */
    struct slot_table tables[MAX_STORES];
    uint8_t *roles[MAX_STORES];              /* by key */
    struct key_lists expendable[MAX_STORES]; /* two lists for each pool, the oldest first */
    /* By pool. An upload takes one of these while its victim's slot is still being written back. */
    uint32_t *spare_slots[MAX_STORES];
    uint64_t token; /* the policy's clock: the latest token that it was told of */
    uint32_t layer; /* of that token's latest request */

    bool is_asleep; /* the cards are empty, and the fill leaves them so */
    bool sweeping;
    bool exchanging;      /* it has begun to demote, so from now on only the invited are ranked */
    bool *invited[TIERS]; /* by key: the sweep is to leave it in this tier */
    uint32_t *ahead_slot; /* by key: the RAM slot that is pinned until a lease wants it */
    uint32_t ahead_count;
};

/* Keeps `catalog`. Free it even if this fails. */
bool residency_init(struct residency *residency, const struct catalog *catalog,
                    const struct budget *budget, const struct policy *policy);
void residency_free(struct residency *residency);

/* In the fastest tier that holds an expert, and on the first card. */
struct location residency_find(const struct residency *residency, uint32_t key);

static inline ds4p_tier residency_locate(const struct residency *residency, uint32_t key) {
    return residency_find(residency, key).tier;
}

static inline uint32_t residency_pool(const struct residency *residency, uint32_t key) {
    return residency->catalog->class_of_layer[key / residency->catalog->experts];
}

bool residency_ranks_on_a_card(const struct residency *residency, uint32_t key);

/* Whether an expert that is used on the host would be copied to this card as well. */
bool residency_admits(const struct residency *residency, uint32_t card, uint32_t key);

/* Changes nothing, but makes the layer's next request quicker. */
void residency_get_ready(const struct residency *residency, uint32_t layer);

/* How many experts of a size class a store holds when it is full. */
uint32_t residency_capacity(const struct residency *residency, uint32_t store, uint32_t pool);
bool residency_holds_all(const struct residency *residency, uint32_t store, uint32_t pool);
uint32_t residency_free_slots(const struct residency *residency, uint32_t store, uint32_t pool);
uint32_t residency_unpinned_slots(const struct residency *residency, uint32_t store, uint32_t pool);
uint32_t residency_lease_limit(const struct residency *residency, uint32_t layer);

/* Pins distinct experts of one layer, given `key`, `on_host` and `any_card`. They cannot evict one
 * another. False, with nothing changed, if too many slots are pinned already. */
bool residency_acquire(struct residency *residency, ds4p_phase phase, struct placement *experts,
                       uint32_t count, struct moves *moves);

/* The same in two steps, for a pass of any few tokens. `chosen` is their routing in the layer, as
 * [tokens][top_k]; the policy meets them as if they had been decoded one by one. */
bool residency_pin(struct residency *residency, ds4p_phase phase, struct placement *experts,
                   uint32_t count, struct moves *moves);
void residency_learn(struct residency *residency, uint32_t layer, const uint32_t *chosen,
                     uint32_t tokens);

/* Has the policy spare these experts of a layer until the pass ends, and learn nothing from it. */
void residency_shelter(const struct residency *residency, uint32_t layer, const uint32_t *ids,
                       uint32_t count);

void residency_release(struct residency *residency, const struct placement *experts,
                       uint32_t count);

/* Pins an expert again, whose first placement was lost with a card. That is no new use. */
bool residency_reacquire(struct residency *residency, struct placement *expert,
                         struct moves *moves);

/* Brings such experts to VRAM, or to RAM if `on_host`, without keeping them pinned, if there is
 * room. A guess enters at the cold end. */
void residency_hint(struct residency *residency, struct placement *experts, uint32_t count,
                    bool is_guess, struct moves *moves);

/* Has a ranked expert enter its store's policy again, as if it had just come. */
void residency_rank_afresh(const struct residency *residency, uint32_t store, uint32_t key);

/* Puts an expert wherever there is room for it without an eviction. False, with nothing changed,
 * if it should be tried again after a release, or after the sweep. */
bool residency_fill(struct residency *residency, uint32_t key, struct moves *moves);

/* What a fill reads if nothing else is asked for meanwhile. */
uint64_t residency_fill_bytes(const struct residency *residency);

/* The move into this slot failed: it holds no expert. Its pins stay. */
void residency_forget(struct residency *residency, uint32_t store, uint32_t slot);

/* A helper card has failed: it holds nothing, and takes nothing more. Its pins stay. */
void residency_drop_card(struct residency *residency, uint32_t card);

/* ---- Sweeps: a prompt's way through the layers, on the main card ---- */

void residency_begin_sweep(struct residency *residency);
void residency_end_sweep(struct residency *residency);

/* Reads an expert that is on disk to RAM, and keeps it there until it is acquired or its layer is
 * left. False, with nothing changed, if enough are waiting there already. */
bool residency_read_ahead(struct residency *residency, uint32_t key, struct moves *moves);
void residency_leave_layer(struct residency *residency, uint32_t layer);

/* Ranks an expert: now if the tier holds it, else as it arrives. */
void residency_invite(struct residency *residency, ds4p_tier tier, uint32_t key);

/* Has a ranked expert make way for one that is invited. */
void residency_demote(struct residency *residency, ds4p_tier tier, uint32_t key);

/* ---- Taking slots out of service ---- */

struct relocation {
    uint32_t from, to; /* VRAM slots */
};

/* Evicts the coldest expert of a pool on the main card. False if it has `count` free slots already,
 * or no expert that can go. */
bool residency_vacate(struct residency *residency, uint32_t pool, uint32_t count,
                      struct moves *moves);

/* The same for any pool of any card, the main one last. False once none can go. */
bool residency_evict_coldest(struct residency *residency, struct moves *moves);

/* The pool must have as many free slots as the range has, and no pins. The range's experts move to
 * others, and the caller copies them before any other move. Returns how many do. */
uint32_t residency_withdraw_vram(struct residency *residency, struct slot_range range,
                                 struct relocation *relocations);

/* The range's experts leave RAM. Leases keep their pins, and what they were lent. */
void residency_withdraw_ram(struct residency *residency, struct slot_range range);

/* Whether a lease still pins a slot of RAM that has been withdrawn. */
bool residency_still_lends(const struct residency *residency, uint32_t slot);

void residency_reinstate(struct residency *residency, ds4p_tier tier, struct slot_range range);

/* ---- Replaying ---- */

/* Empties every store, which must have no pins. */
void residency_clear(struct residency *residency);

/* Puts an expert last among those with its role, with no move. Does nothing if the store holds it,
 * or is full. */
void residency_restore(struct residency *residency, uint32_t store, uint32_t key, enum role role);

/* NULL, or the invariant that is broken. Debug builds run it after each transition that changes
 * a live pager's slots or roles. */
const char *residency_check(const struct residency *residency);
