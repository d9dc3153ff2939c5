/* A guess at the tokens that will follow a text. It can be wrong at will: one is kept only if the
 * caller then asks for that very token. */
#pragma once

#include "ds4pager/engine.h"
#include "runtime/network/state.h"

enum { CONFIDENCE_GRADES = 10 };

/* How often a drafter has been right, by how sure it was. It starts zeroed. */
struct calibration {
    struct {
        float right, promised; /* both fading */
    } grades[CONFIDENCE_GRADES];
};

struct draft {
    /* What is wanted. */
    uint32_t most;
    float least_chance; /* that a token and all before it are right */
    struct calibration *calibration;
    bool may_read; /* a drafter that is far behind the text may catch up by a batch */

    uint32_t count;
    ds4p_token tokens[MOST_DRAFTS];
    float confidences[MOST_DRAFTS]; /* the drafter's word that each is right, if those before are */
    float chances[MOST_DRAFTS];     /* that each and all before it are, by its record */
};

/* Whether a next token would be taken, if the drafter were so sure of it. */
bool draft_wants(const struct draft *draft, float confidence);

/* There must be room. Returns whether another could be wanted. */
bool draft_add(struct draft *draft, ds4p_token token, float confidence);

/* How many of its tokens can be expected to be kept. */
float draft_promise(const struct draft *draft);

/* That token has proved right or wrong, whether or not it was tried. */
void draft_judge(const struct draft *draft, uint32_t index, bool was_right);

/* What makes drafts. The text's last token has not been evaluated. */
struct drafter {
    ds4p_status (*propose)(void *user, const ds4p_token *text, uint32_t length, struct draft *draft,
                           ds4p_error *error);
    void *user;
    struct calibration calibration;
};
