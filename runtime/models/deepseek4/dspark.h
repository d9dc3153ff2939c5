/* DSpark, a head that drafts a block of tokens in one pass: dspark_describe.c reads it from a file,
 * and dspark.c runs it. */
#pragma once

#include "runtime/models/deepseek4/heads.h"

enum { DSPARK_MOST_TAPS = 8 };

/* The comments give the checkpoint's names. */
struct dspark {
    uint32_t block; /* rows in a pass */
    int32_t noise;  /* stands for each token that is yet to be drafted */
    uint32_t tap_count, layer_count;
    struct hyper_tap *taps[DSPARK_MOST_TAPS]; /* the model's, after each of the target layers */
    struct matrix to_context;                 /* main_proj */
    const float *context_norm;                /* main_norm */
    struct v4_layer layers[MOST_HEAD_LAYERS];
    struct hyper_connection before_head;
    const float *norm;
    const struct file_tensor *previous; /* markov_w1, which stays in the file */
    struct matrix to_bias;              /* markov_w2 */
    /* confidence_head.proj: for a row's state, and then for its previous token's row. */
    const float *confidence, *host_confidence;

    /* Buffers. */
    uint32_t absorbed_rows;
    float *features, *keys[MOST_HEAD_LAYERS], *scores, *previous_row;
};

bool dspark_is_for_deepseek4(const struct model_file *file);
bool dspark_is_for_deepseek41(const struct model_file *file);
void dspark_describe(struct network *network, struct binder *binder);
