#include "tools/server/jobs/scores.h"

#include <math.h>

static void rank_likeliest(const float *logits, uint32_t vocabulary, struct score *best,
                           uint32_t count) {
    for (uint32_t i = 0; i < count; i++) best[i] = (struct score){.logprob = -INFINITY};
    for (uint32_t token = 0; count > 0 && token < vocabulary; token++) {
        if (!(logits[token] > best[count - 1].logprob)) continue;
        uint32_t place = count - 1;
        for (; place > 0 && logits[token] > best[place - 1].logprob; place--)
            best[place] = best[place - 1];
        best[place] = (struct score){(ds4p_token)token, logits[token]};
    }
}

void score_token(ds4p_token token, const float *logits, uint32_t vocabulary, struct score *row,
                 uint32_t width) {
    if (!logits) {
        for (uint32_t i = 0; i < width; i++) row[i] = (struct score){token, NAN};
        return;
    }
    float peak = -INFINITY;
    for (uint32_t i = 0; i < vocabulary; i++) peak = logits[i] > peak ? logits[i] : peak;
    double mass = 0;
    for (uint32_t i = 0; i < vocabulary; i++) mass += expf(logits[i] - peak);
    row[0] = (struct score){token, logits[token]};
    rank_likeliest(logits, vocabulary, row + 1, width - 1);
    for (uint32_t i = 0; i < width; i++)
        row[i].logprob = (float)(row[i].logprob - (double)peak - log(mass));
}
