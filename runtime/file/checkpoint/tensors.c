/* Gives a checkpoint's tensors their names in GGUF, and gathers each layer's experts into three.
 * What is missing, or has the wrong shape, is left for the architecture to find. */
#include "runtime/file/checkpoint/stack.h"

#include "base/bounds.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum role { MATRIX, FLOATS, NORM, DECAY, GATE_BIAS, UP_BIAS };

static const struct renaming {
    const char *stored, *name;
    enum role role;
} OUTER[] =
    {
        {"model.embed_tokens.weight", "token_embd.weight", FLOATS},
        {"model.norm.weight", "output_norm.weight", NORM},
        {"lm_head.weight", "output.weight", MATRIX},
},
  INNER[] = {
      {"input_layernorm.weight", "attn_norm.weight", NORM},
      {"self_attn.q_proj.weight", "attn_q.weight", MATRIX},
      {"self_attn.k_proj.weight", "attn_k.weight", MATRIX},
      {"self_attn.v_proj.weight", "attn_v.weight", MATRIX},
      {"self_attn.o_proj.weight", "attn_output.weight", MATRIX},
      {"self_attn.q_proj.bias", "attn_q.bias", FLOATS},
      {"self_attn.k_proj.bias", "attn_k.bias", FLOATS},
      {"self_attn.v_proj.bias", "attn_v.bias", FLOATS},
      {"self_attn.o_proj.bias", "attn_output.bias", FLOATS},
      {"self_attn.q_norm.weight", "attn_q_norm.weight", NORM},
      {"self_attn.k_norm.weight", "attn_k_norm.weight", NORM},
      {"self_attn.sinks", "attn_sinks.weight", FLOATS},
      {"linear_attn.in_proj_qkv.weight", "attn_qkv.weight", MATRIX},
      {"linear_attn.in_proj_z.weight", "attn_gate.weight", MATRIX},
      {"linear_attn.in_proj_a.weight", "ssm_alpha.weight", MATRIX},
      {"linear_attn.in_proj_b.weight", "ssm_beta.weight", MATRIX},
      {"linear_attn.in_proj_qkvz.weight", "ssm_in.weight", MATRIX},
      {"linear_attn.in_proj_ba.weight", "ssm_ba.weight", MATRIX},
      {"linear_attn.out_proj.weight", "ssm_out.weight", MATRIX},
      {"linear_attn.conv1d.weight", "ssm_conv1d.weight", FLOATS},
      {"linear_attn.A_log", "ssm_a", DECAY},
      {"linear_attn.dt_bias", "ssm_dt.bias", FLOATS},
      {"linear_attn.norm.weight", "ssm_norm.weight", FLOATS},
      {"mlp.gate.weight", "ffn_gate_inp.weight", MATRIX},
      {"mlp.router.weight", "ffn_gate_inp.weight", MATRIX},
      {"block_sparse_moe.gate.weight", "ffn_gate_inp.weight", MATRIX},
      {"block_sparse_moe.router.weight", "ffn_gate_inp.weight", MATRIX},
      {"block_sparse_moe.router.layer.weight", "ffn_gate_inp.weight", MATRIX},
      {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias", FLOATS},
      {"mlp.e_score_correction_bias", "exp_probs_b.bias", FLOATS},
      {"block_sparse_moe.e_score_correction_bias", "exp_probs_b.bias", FLOATS},
      {"mlp.shared_experts.gate_proj.weight", "ffn_gate_shexp.weight", MATRIX},
      {"mlp.shared_experts.up_proj.weight", "ffn_up_shexp.weight", MATRIX},
      {"mlp.shared_experts.down_proj.weight", "ffn_down_shexp.weight", MATRIX},
      {"mlp.router.bias", "ffn_gate_inp.bias", FLOATS},
      {"mlp.experts.gate_up_proj_bias", "ffn_gate_exps.bias", GATE_BIAS},
      {"mlp.experts.gate_up_proj_bias", "ffn_up_exps.bias", UP_BIAS},
      {"mlp.experts.down_proj_bias", "ffn_down_exps.bias", FLOATS},
      {"mlp.shared_expert.gate_proj.weight", "ffn_gate_shexp.weight", MATRIX},
      {"mlp.shared_expert.up_proj.weight", "ffn_up_shexp.weight", MATRIX},
      {"mlp.shared_expert.down_proj.weight", "ffn_down_shexp.weight", MATRIX},
      {"mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight", MATRIX},
};

static const struct renaming HEAD[] = {
    {"fc.weight", "nextn.eh_proj.weight", MATRIX},
    {"pre_fc_norm_embedding.weight", "nextn.enorm.weight", NORM},
    {"pre_fc_norm_hidden.weight", "nextn.hnorm.weight", NORM},
    {"norm.weight", "nextn.shared_head_norm.weight", NORM},
};

enum { GATE, UP, DOWN, PARTS };
static const char *const EXPERTS[PARTS] = {"ffn_gate_exps.weight", "ffn_up_exps.weight",
                                           "ffn_down_exps.weight"};

static const struct renaming DENSE[PARTS] = {{"mlp.gate_proj.weight", "ffn_gate.weight", MATRIX},
                                             {"mlp.up_proj.weight", "ffn_up.weight", MATRIX},
                                             {"mlp.down_proj.weight", "ffn_down.weight", MATRIX}};

/* Each expert's own tensors are named MODULE.experts.N.PART.weight. */
static const struct separate {
    const char *module, *parts[PARTS];
} SEPARATE[] = {{"mlp", {"gate_proj", "up_proj", "down_proj"}},
                {"block_sparse_moe", {"w1", "w3", "w2"}}};

static const struct fused {
    const char *gate_up, *down;
} FUSED[] = {{"mlp.experts.gate_up_proj", "mlp.experts.down_proj"},
             {"block_sparse_moe.experts.gate_up_proj", "block_sparse_moe.experts.down_proj"},
             {"block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"}};

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OUTSIDE UINT32_MAX /* the layers */

struct name {
    char text[TENSOR_NAME_BYTES];
};

static struct name name_in(const char *layers, uint32_t layer, const char *rest) {
    struct name name;
    if (layer == OUTSIDE)
        snprintf(name.text, sizeof name.text, "%s", rest);
    else
        snprintf(name.text, sizeof name.text, "%s.%u.%.99s", layers, layer, rest);
    return name;
}

static struct name stored_name(const struct reader *reader, uint32_t layer, const char *rest) {
    if (!reader->reads_head) return name_in("model.layers", layer, rest);
    struct name name = name_in(HEAD_PREFIX "layers", 0, rest);
    for (size_t i = 0; i < COUNT(HEAD); i++)
        if (strcmp(rest, HEAD[i].stored) == 0)
            snprintf(name.text, sizeof name.text, HEAD_PREFIX "%s", rest);
    return name;
}

static enum tensor_type type_of(enum number_format format) {
    return format == NUMBER_F16 ? TYPE_F16 : format == NUMBER_BF16 ? TYPE_BF16 : TYPE_F32;
}

/* name_tensors() has made room. */
static ds4p_status add(struct reader *reader, uint32_t layer, const char *name,
                       struct file_tensor **tensor) {
    *tensor = &reader->file->tensors[reader->file->tensor_count++];
    **tensor = (struct file_tensor){.name = strdup(name_in("blk", layer, name).text),
                                    .shape = {1, 1, 1, 1}};
    return (*tensor)->name ? DS4P_OK : fail_out_of_memory(reader->error);
}

static void place(struct file_tensor *tensor, ds4p_range range) {
    tensor->file = range.file;
    tensor->offset = range.offset;
    tensor->bytes = range.bytes;
}

static ds4p_status add_floats(struct reader *reader, uint32_t layer, const struct renaming *rule) {
    const struct stored *stored =
        take_stored(reader, stored_name(reader, layer, rule->stored).text, "");
    if (!stored) return DS4P_OK;
    if (!is_float(stored->format))
        return refuse(reader, DS4P_UNSUPPORTED,
                      "%s is quantised, and is supported only in BF16, F16 or F32. Choose another "
                      "checkpoint.",
                      stored->name);
    struct file_tensor *tensor;
    TRY(add(reader, layer, rule->name, &tensor));
    tensor->type = type_of(stored->format);
    tensor->shape[1] = stored->dimensions > 1 ? stored->shape[0] : 1;
    tensor->shape[0] = stored->count / tensor->shape[1];
    place(tensor, stored->range);
    if (rule->role == NORM && reader->offset_norms) tensor->adjustment = ADJUST_PLUS_ONE;
    if (rule->role == DECAY) tensor->adjustment = ADJUST_NEGATIVE_EXP;
    if (rule->role == GATE_BIAS || rule->role == UP_BIAS) {
        tensor->adjustment = rule->role == GATE_BIAS ? ADJUST_EVEN : ADJUST_ODD;
        tensor->shape[0] = tensor->shape[0] % 2 ? 0 : tensor->shape[0] / 2;
    }
    return DS4P_OK;
}

/* Its `count` matrices are those of the stack. */
static ds4p_status add_stack(struct reader *reader, uint32_t layer, const char *name,
                             const struct stack *stack, uint32_t count,
                             struct file_tensor **added) {
    TRY(add(reader, layer, name, added));
    struct file_tensor *tensor = *added;
    if (!(tensor->matrices = calloc(count, sizeof *tensor->matrices)))
        return fail_out_of_memory(reader->error);
    for (uint32_t i = 0; i < count; i++) tensor->matrices[i] = stack_matrix(stack, i);
    tensor->planar = stack->planar;
    tensor->shape[0] = stack->cols;
    tensor->shape[1] = stack->rows;
    tensor->shape[2] = count;
    place(tensor, stack->first.values);
    return DS4P_OK;
}

/* Rows of floats need not be planar, if they reach the kernels aligned. */
static ds4p_status settle_form(struct reader *reader, struct file_tensor *tensor, bool aligned) {
    struct planar form = tensor->planar;
    if (is_float(form.values) && aligned && form.col_step == 1 &&
        form.row_step == tensor->shape[0]) {
        tensor->type = type_of(form.values);
        tensor->planar = (struct planar){0};
    } else if (tensor->shape[0] > PLANAR_MAX_COLS) {
        return refuse(reader, DS4P_UNSUPPORTED,
                      "%s has rows of more than %d values, which are supported only in GGUF.",
                      tensor->name, PLANAR_MAX_COLS);
    }
    return DS4P_OK;
}

static ds4p_status add_renamed(struct reader *reader, uint32_t layer, const struct renaming *rule) {
    if (rule->role != MATRIX) return add_floats(reader, layer, rule);
    struct stack stack;
    struct file_tensor *tensor;
    TRY(stack_find(reader, stored_name(reader, layer, rule->stored).text, false, &stack));
    if (!stack.planar.values) return DS4P_OK;
    TRY(add_stack(reader, layer, rule->name, &stack, 1, &tensor));
    return settle_form(reader, tensor, true);
}

/* ---- Experts ---- */

/* Experts are as well aligned in memory as in the file. Woven ones each count half the bytes. */
static ds4p_status settle_experts(struct reader *reader, struct file_tensor *tensor, bool woven) {
    bool aligned = true;
    for (uint32_t i = 0; i < reader->experts; i++)
        aligned &= tensor->matrices[i].values.offset * 8 % format_bits(tensor->planar.values) == 0;
    uint64_t bytes = tensor->matrices->values.bytes + tensor->matrices->scales.bytes;
    tensor->bytes = reader->experts * (woven ? bytes / 2 : bytes);
    return settle_form(reader, tensor, aligned);
}

static ds4p_status add_separate(struct reader *reader, uint32_t layer, const struct separate *names,
                                int part, bool *found) {
    struct file_tensor *tensor = NULL;
    for (uint32_t i = 0; i < reader->experts; i++) {
        char rest[100];
        snprintf(rest, sizeof rest, "%s.experts.%u.%s.weight", names->module, i,
                 names->parts[part]);
        struct name name = stored_name(reader, layer, rest);
        struct stack stack;
        TRY(stack_find(reader, name.text, false, &stack));
        if (!stack.planar.values)
            return i == 0 ? DS4P_OK : refuse_damaged(reader, "%s is missing", name.text);
        if (i == 0) TRY(add_stack(reader, layer, EXPERTS[part], &stack, reader->experts, &tensor));
        if (stack.rows != tensor->shape[1] ||
            memcmp(&stack.planar, &tensor->planar, sizeof stack.planar) != 0)
            return refuse(reader, DS4P_UNSUPPORTED,
                          "%s differs in type or shape from its layer's first expert, which is not "
                          "supported. Choose another checkpoint.",
                          name.text);
        tensor->matrices[i] = stack.first;
        *found = true;
    }
    return tensor ? settle_experts(reader, tensor, false) : DS4P_OK;
}

static ds4p_status find_fused(struct reader *reader, uint32_t layer, const char *name,
                              struct stack *stack) {
    TRY(stack_find(reader, stored_name(reader, layer, name).text, true, stack));
    if (!reader->woven_experts || !stack->planar.values || stack->planar.values == NUMBER_E2M1)
        return DS4P_OK;
    if (!is_float(stack->planar.values))
        return refuse(reader, DS4P_UNSUPPORTED, "%s is in FP8. Choose a gpt-oss in MXFP4 or BF16.",
                      stored_name(reader, layer, name).text);
    uint32_t rows = stack->cols;
    stack->cols = stack->rows;
    stack->rows = stack->planar.col_step = rows;
    stack->planar.row_step = 1;
    return DS4P_OK;
}

static void take_half(ds4p_range *range, int half) {
    range->bytes /= 2;
    range->offset += half * range->bytes;
}

static ds4p_status add_half(struct reader *reader, uint32_t layer, struct stack stack, int part) {
    struct planar whole = stack.planar;
    bool woven = reader->woven_experts;
    if (stack.rows % (2u << whole.row_shift) != 0 || (woven && whole.row_shift))
        return refuse(reader, DS4P_UNSUPPORTED,
                      "in layer %u, gate and up share rows or blocks of scales, which is not "
                      "supported. Choose another checkpoint.",
                      layer);
    stack.rows /= 2;
    if (woven) {
        stack.planar.row_step *= 2;
        stack.planar.scale_step *= 2;
    } else {
        take_half(&stack.first.values, part);
        take_half(&stack.first.scales, part);
    }
    struct file_tensor *tensor;
    TRY(add_stack(reader, layer, EXPERTS[part], &stack, reader->experts, &tensor));
    if (woven && part == UP) {
        tensor->values_skip = whole.row_step * format_bits(whole.values) / 8;
        tensor->scales_skip = whole.scale_step * format_bits(whole.scales) / 8;
    }
    return settle_experts(reader, tensor, woven);
}

static ds4p_status add_fused(struct reader *reader, uint32_t layer, const struct fused *names,
                             bool *found) {
    struct stack gate_up, down;
    TRY(find_fused(reader, layer, names->gate_up, &gate_up));
    TRY(find_fused(reader, layer, names->down, &down));
    *found = gate_up.planar.values && down.planar.values;
    if (!*found) return DS4P_OK;
    TRY(add_half(reader, layer, gate_up, GATE));
    TRY(add_half(reader, layer, gate_up, UP));
    struct file_tensor *tensor;
    TRY(add_stack(reader, layer, EXPERTS[DOWN], &down, reader->experts, &tensor));
    return settle_experts(reader, tensor, false);
}

/* A pruned layer has as many as its router has rows. That is among the tensors from `first` on. */
static uint32_t count_experts(const struct reader *reader, size_t first) {
    for (size_t i = first; i < reader->file->tensor_count; i++) {
        const struct file_tensor *tensor = &reader->file->tensors[i];
        if (strstr(tensor->name, ".ffn_gate_inp.weight"))
            return smaller(tensor->shape[1], reader->most_experts);
    }
    return reader->most_experts;
}

/* In a dense model it is paged, as a layer's one expert. */
static ds4p_status add_dense(struct reader *reader, uint32_t layer, const struct renaming *rule) {
    if (reader->most_experts > 0) return add_renamed(reader, layer, rule);
    struct stack stack;
    struct file_tensor *tensor;
    reader->experts = 1;
    TRY(stack_find(reader, stored_name(reader, layer, rule->stored).text, false, &stack));
    if (!stack.planar.values) return DS4P_OK;
    TRY(add_stack(reader, layer, rule->name, &stack, 1, &tensor));
    return settle_experts(reader, tensor, false);
}

static ds4p_status add_layer(struct reader *reader, uint32_t layer) {
    size_t first = reader->file->tensor_count;
    for (size_t i = 0; i < COUNT(INNER); i++) TRY(add_renamed(reader, layer, &INNER[i]));
    reader->experts = count_experts(reader, first);
    TRY(add_floats(reader, layer,
                   &(struct renaming){"post_attention_layernorm.weight", reader->moe_norm, NORM}));
    for (int part = 0; part < PARTS; part++) TRY(add_dense(reader, layer, &DENSE[part]));
    bool found = reader->most_experts == 0;
    for (size_t i = 0; i < COUNT(SEPARATE) && !found; i++)
        for (int part = 0; part < PARTS; part++)
            TRY(add_separate(reader, layer, &SEPARATE[i], part, &found));
    for (size_t i = 0; i < COUNT(FUSED) && !found; i++)
        TRY(add_fused(reader, layer, &FUSED[i], &found));
    return DS4P_OK;
}

static ds4p_status check_all_used(struct reader *reader) {
    struct name draft_layer = name_in("model.layers", reader->layers, "");
    for (size_t i = 0; i < reader->stored_count; i++)
        if (!reader->stored[i].used &&
            !(reader->ends_with_draft_layer &&
              strncmp(reader->stored[i].name, draft_layer.text, strlen(draft_layer.text)) == 0))
            return refuse(reader, DS4P_UNSUPPORTED,
                          "it has a tensor %s, so it is a variant or a quantisation that is not "
                          "supported. " SUPPORTED_WEIGHTS,
                          gguf_printable(reader->stored[i].name).text);
    return DS4P_OK;
}

ds4p_status name_head(struct reader *reader) {
    size_t first = reader->file->tensor_count;
    for (size_t i = 0; i < COUNT(HEAD); i++) TRY(add_renamed(reader, reader->layers, &HEAD[i]));
    if (reader->file->tensor_count - first < COUNT(HEAD))
        return refuse_damaged(reader, "a part of its %s is missing", "draft head");
    TRY(add_layer(reader, reader->layers));
    return check_all_used(reader);
}

ds4p_status name_tensors(struct reader *reader) {
    size_t most = COUNT(OUTER) + COUNT(HEAD) +
                  (reader->layers + 1) * (COUNT(INNER) + 1 + COUNT(DENSE) + PARTS);
    if (!(reader->file->tensors = calloc(most, sizeof *reader->file->tensors)))
        return fail_out_of_memory(reader->error);
    for (size_t i = 0; i < COUNT(OUTER); i++) TRY(add_renamed(reader, OUTSIDE, &OUTER[i]));
    for (uint32_t layer = 0; layer < reader->layers; layer++) TRY(add_layer(reader, layer));
    TRY(check_all_used(reader));
    /* Without a head, the architecture would take the embeddings for one. */
    if (json_is_false(member(reader->config, "tie_word_embeddings")) &&
        !take_stored(reader, "lm_head.weight", "") &&
        !take_stored(reader, "lm_head.weight", "_packed"))
        return refuse_damaged(reader, "%s is missing", "lm_head.weight");
    return DS4P_OK;
}
