/* The architectures. X(name) stands for the `name_architecture` that a file here defines. */
#pragma once

#include "runtime/network/network.h"

#define ARCHITECTURES(X)                                                                           \
    X(deepseek4)                                                                                   \
    X(deepseek41)                                                                                  \
    X(glm4moe)                                                                                     \
    X(glm5_next)                                                                                   \
    X(gpt_oss)                                                                                     \
    X(granitemoe)                                                                                  \
    X(llama)                                                                                       \
    X(minimax_m2)                                                                                  \
    X(olmoe)                                                                                       \
    X(qwen3)                                                                                       \
    X(qwen35)                                                                                      \
    X(qwen35moe)                                                                                   \
    X(qwen3moe)                                                                                    \
    X(qwen3next)                                                                                   \
    X(qwen4exp)

#define DECLARE_ARCHITECTURE(name) extern const struct architecture name##_architecture;
ARCHITECTURES(DECLARE_ARCHITECTURE)

/* The draft heads. X(name) stands for a `name_head`. */
#define DRAFT_HEADS(X)                                                                             \
    X(deepseek4_dspark)                                                                            \
    X(deepseek4_mtp) X(deepseek41_dspark) X(glm5_next_mtp) X(qwen35moe_mtp) X(qwen4exp_mtp)

#define DECLARE_DRAFT_HEAD(name) extern const struct draft_head name##_head;
DRAFT_HEADS(DECLARE_DRAFT_HEAD)

/* The first that a file holds, or NULL. */
const struct draft_head *draft_head_find(const struct model_file *file);

/* Whether a file holds a head, of any kind, and no model. */
bool is_only_a_head(const struct model_file *file);

bool architecture_takes_head(const struct architecture *architecture);

/* The one that the file names. */
ds4p_status architecture_find(const struct model_file *file,
                              const struct architecture **architecture, ds4p_error *error);
