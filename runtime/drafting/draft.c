#include "runtime/drafting/draft.h"

#include "base/bounds.h"

#include <math.h>

/* A drafter's word counts as this many tokens of its record, which reaches back some fifty. */
static const float TRUST = 3, KEEP = 0.98F;

/* A NaN becomes 0. */
static float as_chance(float value) {
    return fminf(fmaxf(value, 0), 1);
}

static uint32_t grade_of(float confidence) {
    return smaller((uint32_t)(confidence * CONFIDENCE_GRADES), CONFIDENCE_GRADES - 1);
}

static float chance_of_next(const struct draft *draft, float confidence) {
    confidence = as_chance(confidence);
    uint32_t grade = grade_of(confidence);
    float record = (draft->calibration->grades[grade].right + TRUST) /
                   (draft->calibration->grades[grade].promised + TRUST);
    return (draft->count ? draft->chances[draft->count - 1] : 1) * as_chance(confidence * record);
}

bool draft_wants(const struct draft *draft, float confidence) {
    /* The first is always taken, to keep the record. */
    return draft->count < draft->most &&
           (draft->count == 0 || chance_of_next(draft, confidence) >= draft->least_chance);
}

bool draft_add(struct draft *draft, ds4p_token token, float confidence) {
    draft->tokens[draft->count] = token;
    draft->confidences[draft->count] = as_chance(confidence);
    draft->chances[draft->count] = chance_of_next(draft, confidence);
    draft->count++;
    return draft->count < draft->most && draft->chances[draft->count - 1] >= draft->least_chance;
}

float draft_promise(const struct draft *draft) {
    float kept = 0;
    for (uint32_t i = 0; i < draft->count; i++) kept += draft->chances[i];
    return kept;
}

void draft_judge(const struct draft *draft, uint32_t index, bool was_right) {
    float confidence = draft->confidences[index];
    uint32_t grade = grade_of(confidence);
    float *right = &draft->calibration->grades[grade].right;
    float *promised = &draft->calibration->grades[grade].promised;
    *right = *right * KEEP + (float)was_right;
    *promised = *promised * KEEP + confidence;
}
