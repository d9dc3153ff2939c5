/* What the host keeps of sequences for later prompts: snapshots, earlier conversations within a
 * budget, and behind those the archive on disk. A sequence that is given to these functions has a
 * place in the pool, or is empty; and no drafts are pending. */
#pragma once

#include "runtime/archive/archive.h"
#include "runtime/sequence/context_pool.h"

enum { MOST_HELD = 16 };

struct prompt_cache_counters {
    uint64_t reused_tokens, tokens_from_disk, bytes;
    uint32_t held;
};

struct prompt_cache {
    struct context_pool *pool;
    size_t rolling_bytes; /* 0 if the model can return to any position without a snapshot */
    size_t budget, bytes; /* of saved state, as state_part_charge() counts it */
    struct history held[MOST_HELD];
    uint32_t held_count;
    uint64_t prompts, reused_tokens, tokens_from_disk;
    uint64_t last_id; /* of saved state; an archive makes it random */
    struct archive archive;
};

/* For `cache_bytes` of the engine's options, where 0 is the default. */
uint64_t prompt_cache_budget(uint64_t asked_for);

void prompt_cache_init(struct prompt_cache *cache, struct context_pool *pool, uint64_t budget);
void prompt_cache_free(struct prompt_cache *cache);

/* Records tokens that the device has finished with. They may be in their place already. */
ds4p_status prompt_cache_append(struct prompt_cache *cache, ds4p_sequence *sequence,
                                const ds4p_token *tokens, uint32_t count, ds4p_error *error);

/* Makes the present position one that can be returned to, if the budget allows. */
ds4p_status prompt_cache_snapshot(struct prompt_cache *cache, ds4p_sequence *sequence,
                                  ds4p_error *error);

/* Undoes a step that only some layers have seen, by going back as little as possible. */
void prompt_cache_recover(struct prompt_cache *cache, ds4p_sequence *sequence);

/* Copies a sequence that is about to be lost: to the host as far as there is room, and to disk if
 * that is not all of it. */
ds4p_status prompt_cache_hold(struct prompt_cache *cache, ds4p_sequence *sequence,
                              ds4p_error *error);

/* Makes the sequence the longest prefix of the prompt that needs no evaluating, with room for all
 * of it. That is never the last token, whose logits are wanted. `shared` is how many it could have
 * been, given a snapshot at the right place. After a failure it is empty. */
ds4p_status prompt_cache_resume(struct prompt_cache *cache, ds4p_sequence *sequence,
                                const ds4p_prompt *prompt, uint32_t *shared, ds4p_error *error);
