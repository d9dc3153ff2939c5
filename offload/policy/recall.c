#include "offload/policy/recall.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* These bound a token's cost: it is compared with HISTORY sketches, and WITNESSES are heard. */
enum { HISTORY = 1024, SKETCH_BYTES = 128, WITNESSES = 64 };

/* The part of a likeness that comes from the tokens before. */
static const float CONTEXT = 0.45F;
/* Each further token after a similar one has this much of the say of the one before. */
static const float FADE = 0.75F;
/* The say of "none of these", which keeps poor likenesses from deciding. */
static const float DOUBT = 0.12F;

/* One token's routing. Its sketch is a min-hash: each use falls in one byte, which keeps the
 * highest mark, so that two sketches agree in about the share of experts that their tokens do. */
struct sketch {
    uint8_t marks[SKETCH_BYTES]; /* 0 where no use fell */
};

struct recall {
    uint32_t keys, width; /* a token has `width` uses */
    uint64_t newest;
    /* Rings, by token. */
    struct sketch sketches[HISTORY];
    uint32_t counts[HISTORY];
    uint32_t *uses; /* [HISTORY][width] */
    /* By age in tokens. */
    float likeness[HISTORY]; /* of the tokens that end there, to those that end with the newest */
    float say[HISTORY];
};

struct recall *recall_create(const struct policy_shape *shape) {
    struct recall *recall = calloc(1, sizeof *recall);
    if (!recall) return NULL;
    recall->keys = shape->layers * shape->experts;
    recall->width = (shape->layers - shape->draft_layers) * shape->top_k;
    recall->uses = calloc((size_t)HISTORY * recall->width, sizeof *recall->uses);
    if (recall->uses) return recall;
    free(recall);
    return NULL;
}

void recall_destroy(struct recall *recall) {
    if (recall) free(recall->uses);
    free(recall);
}

/* ---- Remembering ---- */

static void begin_token(struct recall *recall, uint64_t token) {
    if (token - recall->newest > HISTORY) recall->newest = token - HISTORY;
    while (recall->newest < token) {
        size_t row = ++recall->newest % HISTORY;
        recall->sketches[row] = (struct sketch){0};
        recall->counts[row] = 0;
    }
}

bool recall_note(struct recall *recall, uint32_t key, uint64_t token) {
    if (token > recall->newest) begin_token(recall, token);
    size_t row = token % HISTORY;
    if (recall->newest - token >= HISTORY || recall->counts[row] == recall->width) return false;
    recall->uses[row * recall->width + recall->counts[row]++] = key;
    uint64_t hash = (key + 1) * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xbf58476d1ce4e5b9);
    uint8_t *kept = &recall->sketches[row].marks[(hash >> 32) % SKETCH_BYTES];
    uint8_t mark = 1 + (hash >> 48) % (UINT8_MAX - 1);
    if (mark > *kept) *kept = mark;
    return token == recall->newest && recall->counts[row] == recall->width;
}

/* ---- Predicting ---- */

static size_t row_at(const struct recall *recall, uint32_t age) {
    return (recall->newest - age) % HISTORY;
}

static uint8_t count_agreements(const struct sketch *a, const struct sketch *b) {
    uint8_t count = 0;
    for (int i = 0; i < SKETCH_BYTES; i++) count += a->marks[i] == b->marks[i];
    return count;
}

static void compare(struct recall *recall, uint32_t ages) {
    struct sketch newest = recall->sketches[row_at(recall, 0)];
    int marked = 0;
    for (int i = 0; i < SKETCH_BYTES; i++) {
        marked += newest.marks[i] != 0;
        if (!newest.marks[i]) newest.marks[i] = UINT8_MAX; /* which agrees with nothing */
    }
    float unit = (1 - CONTEXT) / (float)marked;
    for (uint32_t age = 1; age < ages; age++) {
        /* One is added so that the likeness never fades into denormal numbers, which are slow. */
        int agreements = 1 + count_agreements(&newest, &recall->sketches[row_at(recall, age)]);
        recall->likeness[age] = CONTEXT * recall->likeness[age] + unit * (float)agreements;
    }
}

/* A token that is like the newest lends its weight to the few that followed it. */
static void share_out_say(struct recall *recall, uint32_t ages) {
    float carried = 0;
    for (uint32_t age = ages - 1; age > 0; age--) {
        float squared = recall->likeness[age] * recall->likeness[age], weight = squared * squared;
        recall->say[age - 1] = carried = FADE * carried + (1 - FADE) * weight;
    }
}

/* A bar that at most WITNESSES pass, and nearly as many. */
static float find_bar(const float *say, uint32_t count) {
    float low = 0x1p-20F, high = 2;
    for (int step = 0; step < 9; step++) {
        float middle = sqrtf(low * high);
        int passing = 0;
        for (uint32_t i = 0; i < count; i++) passing += say[i] > middle;
        *(passing > WITNESSES ? &low : &high) = middle;
    }
    return high;
}

void recall_predict(struct recall *recall, float *chances) {
    uint32_t ages = recall->newest < HISTORY ? (uint32_t)recall->newest : HISTORY;
    memset(chances, 0, recall->keys * sizeof *chances);
    if (ages < 2) return;
    compare(recall, ages);
    share_out_say(recall, ages);
    float bar = find_bar(recall->say, ages - 1), total = DOUBT;
    for (uint32_t age = 0; age < ages - 1; age++)
        if (recall->say[age] > bar) total += recall->say[age];
    for (uint32_t age = 0; age < ages - 1; age++) {
        if (recall->say[age] <= bar) continue;
        size_t row = row_at(recall, age);
        const uint32_t *uses = &recall->uses[row * recall->width];
        float share = recall->say[age] / total;
        for (uint32_t i = 0, count = recall->counts[row]; i < count; i++) chances[uses[i]] += share;
    }
}
