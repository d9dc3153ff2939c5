/* The sequence on the device, and the earlier ones that the host holds for later prompts. */
#pragma once

#include "runtime/sequence/history.h"

enum { MOST_HELD = 16 };

struct sequence_counters {
    uint64_t reused_tokens, bytes;
    uint32_t held;
};

struct sequence {
    struct device_state state;
    size_t rolling_bytes; /* 0 if the model can return to any position without a snapshot */
    size_t budget, bytes; /* of saved state */
    struct history live;
    struct history held[MOST_HELD];
    uint32_t held_count;
    uint64_t prompts, reused_tokens;
    bool snapshots_chunks; /* while a prompt that may be returned to is read */
};

ds4p_status sequence_init(struct sequence *sequence, struct device_state state, uint32_t context,
                          uint64_t budget, ds4p_error *error);
void sequence_free(struct sequence *sequence);

/* Records tokens that the device has finished with. */
ds4p_status sequence_append(struct sequence *sequence, const ds4p_token *tokens, uint32_t count,
                            ds4p_error *error);

/* Makes the present position one that can be returned to, if the budget allows. */
ds4p_status sequence_snapshot(struct sequence *sequence, ds4p_error *error);

/* Undoes a step that only some layers have seen, by going back as little as possible. */
void sequence_recover(struct sequence *sequence);

/* Before a sequence whose step has failed is emptied: holds what is sound of it for later prompts,
 * as far as that can be done. */
void sequence_salvage(struct sequence *sequence);

/* Makes the sequence the longest prefix of `tokens`, up to `most` of them, that needs no
 * evaluating. `shared` is how many it could have been, given a snapshot at the right place. After
 * a failure it is empty. */
ds4p_status sequence_resume(struct sequence *sequence, const ds4p_token *tokens, uint32_t count,
                            uint32_t most, uint32_t *shared, ds4p_error *error);
