/* One layer of DeepSeek V4 or V4.1, the model's or a draft head's. */
#pragma once

#include "runtime/models/deepseek4/model.h"
#include "runtime/network/step.h"

/* Some of a step's tokens, on their way through one layer's attention. */
struct v4_tile {
    const struct v4_model *model;
    struct step *step;
    const struct v4_layer *layer;
    const struct v4_store_inputs *stored;
    const float *frequencies;
    const struct v4_rows *long_window; /* if it stands in for the layer's */
    struct step_tile part;
};

/* The rows beyond its window that a span attends to, and its lists of them or NULL. */
struct v4_view {
    struct v4_rows rows;
    const uint32_t *chosen;
};

/* What a layer keeps of its tokens, and finds again: where the releases differ most. */
struct v4_memory {
    /* Queues the span's window rows, and whatever else the layer makes of it. */
    void (*store)(const struct v4_tile *, struct token_span, struct v4_rows window);
    /* For a layer with a ratio. It may queue the indexer. */
    struct v4_view (*view)(const struct v4_tile *, struct token_span);
};

extern const struct v4_memory v4_compressed_memory;

/* An indexer has no choice to make while it may keep every row. */
static inline bool v4_has_choice(const struct v4_tile *tile, struct token_span span) {
    return (span.position + span.tokens) / tile->layer->ratio > tile->model->shape.index_top_k;
}

/* That choice by the layer's own indexer, among those rows. */
struct v4_index_op v4_choice(const struct v4_tile *tile, struct token_span span,
                             struct v4_rows rows, uint32_t *chosen);

static inline float *v4_row_of(float *rows, struct token_span span, size_t row_floats) {
    return step_at(rows, span.first * row_floats);
}

/* The rest of an architecture's forward(), once it has the mixture of the layer before. */
void v4_continue(const struct network *, struct step *, uint32_t index,
                 const struct combine_op *mixture);

/* As in struct architecture. */
void v4_head(const struct network *, struct step *, uint32_t first, uint32_t count, float *logits);

/* What follows the layer's first connection, up to the start of its experts. */
void v4_start_layer(const struct network *network, struct step *step, const struct v4_layer *layer,
                    uint32_t index);

/* Only puts the step's tokens, at most a window of them, in the layer's state. */
void v4_store_rows(const struct network *network, struct step *step, const struct v4_layer *layer,
                   const struct v4_store_inputs *inputs);
