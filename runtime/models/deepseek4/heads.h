/* What DeepSeek V4's draft heads share. Each comes in two dialects: antirez's files name their
 * tensors "mtp.N.", and llama.cpp's "blk.N.". Either way a head has its model's settings. */
#pragma once

#include "runtime/models/deepseek4/model.h"
#include "runtime/network/binder.h"

#define V4_HEAD_WAY_OUT " Choose the drafter that was made for this model."

enum v4_release { V4_UNKNOWN_RELEASE, V4_PREVIEW, V4_0731 };

bool v4_file_is(const struct model_file *file, const char *architecture);

/* Unknown unless its name or its chat template tells. */
enum v4_release v4_release_of(const struct model_file *file);

/* Refuses a head of another release than the model, or whose file gives other settings. */
void v4_check_head(struct binder *binder, enum v4_release release);

/* Binds a layer as the next of the network's `paged_layers`. */
void v4_add_head_layer(struct binder *binder, struct v4_layer *layer);

/* Of rows that are as wide as the model. */
struct op v4_norm(const struct network *network, const float *x, const float *weight, float *out,
                  uint32_t rows);

/* The most of a step's tokens that a head has to store. */
uint32_t v4_absorbed_rows(const struct network *network, const struct workspace *workspace);
