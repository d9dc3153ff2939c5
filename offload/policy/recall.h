/* Predicts the next few tokens' experts from what followed similar tokens before. */
#pragma once

#include "offload/policy/policy.h"

struct recall;

struct recall *recall_create(const struct policy_shape *shape);
void recall_destroy(struct recall *recall);

/* Notes a use. True if it is the newest token's last. */
bool recall_note(struct recall *recall, uint32_t key, uint64_t token);

/* Fills `chances`, by key, for the tokens after the newest. They are near 1 for experts that always
 * followed, and all near 0 if no earlier token is much like it. */
void recall_predict(struct recall *recall, float *chances);
