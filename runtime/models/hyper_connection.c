#include "runtime/models/hyper_connection.h"

#include "base/bounds.h"
#include "base/units.h"
#include "runtime/network/bind_settings.h"

#include <math.h>

/* ---- Reading the file ---- */

void hyper_read_streams(struct binder *binder, struct hyper_streams *streams) {
    streams->width = binder->network->width;
    streams->count = bind_count_within(binder, "hyper_connection.count", 1, V4_MAX_STREAMS);
    streams->sinkhorn_iterations =
        bind_count_within(binder, "hyper_connection.sinkhorn_iterations", 1, SMALL_COUNT);
    streams->gate_epsilon = bind_number(binder, "hyper_connection.epsilon");
    streams->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
}

static void bind_gates(struct binder *binder, const struct hyper_streams *streams,
                       struct hyper_connection *connection, uint32_t layer, const char *stem,
                       bool is_last) {
    uint32_t cols = streams->count * streams->width;
    uint32_t rows = is_last ? streams->count : (2 + streams->count) * streams->count;
    struct label fn = make_label("%s_fn.weight", stem);
    const struct file_tensor *tensor = bind_peek(binder, layer, fn.text);
    if (tensor && (type_info(tensor->type)->unpack || type_info(tensor->type)->planar)) {
        connection->fn = (struct matrix){.type = TYPE_F32, .rows = rows, .cols = cols};
        bind_floats(binder, &connection->expanded_fn, layer, fn.text, cols, rows);
    } else {
        bind_matrix(binder, &connection->fn, layer, fn.text, cols, rows);
    }
    bind_floats(binder, &connection->base, layer, make_label("%s_base.weight", stem).text, rows, 1);
    bind_floats(binder, &connection->scale, layer, make_label("%s_scale.weight", stem).text,
                is_last ? 1 : 3, 1);
}

void hyper_bind_layer(struct binder *binder, const struct hyper_streams *streams,
                      struct hyper_layer *layer, uint32_t index) {
    bind_gates(binder, streams, &layer->before_mixer, index, "hc_attn", false);
    bind_floats(binder, &layer->before_mixer.norm, index, "attn_norm.weight", streams->width, 1);
    bind_gates(binder, streams, &layer->before_experts, index, "hc_ffn", false);
    bind_floats(binder, &layer->before_experts.norm, index, "ffn_norm.weight", streams->width, 1);
    layer->before_experts.feeds_experts = true;
}

void hyper_bind_last(struct binder *binder, const struct hyper_streams *streams,
                     struct hyper_connection *connection, uint32_t index, const char *stem) {
    bind_gates(binder, streams, connection, index, stem, true);
}

/* With a scale of zero, each gate is the sigmoid of its base. */
void hyper_bind_even(struct binder *binder, const struct hyper_streams *streams,
                     struct hyper_connection *connection) {
    uint32_t count = streams->count, cols = count * streams->width;
    connection->is_even = true;
    connection->fn = (struct matrix){.type = TYPE_F32, .rows = count, .cols = cols};
    bind_constants(binder, &connection->expanded_fn, count * cols);
    bind_constants(binder, &connection->scale, 1);
    float *base = bind_constants(binder, &connection->base, count);
    for (uint32_t i = 0; base && i < count; i++) base[i] = -logf(fmaxf((float)count - 1, 0x1p-30f));
}

void hyper_bind_plain_gates(struct binder *binder, const struct hyper_streams *streams,
                            const float **gates, uint32_t tokens, float weight) {
    size_t n = streams->count, each = hyper_gate_count(streams);
    float *values = bind_constants(binder, gates, tokens * each);
    for (size_t at = 0; values && at < tokens * each; at += each)
        for (size_t i = 0; i < n; i++) {
            values[at + i] = weight;
            values[at + n + i * n + i] = 1;
        }
}

/* ---- Running ---- */

void hyper_lay_out(struct hyper_streams *streams, struct workspace *workspace) {
    struct arena *arena = &workspace->scratch;
    streams->values =
        arena_floats(arena, workspace->batch, (size_t)streams->count * streams->width);
    streams->gates = arena_floats(arena, workspace->batch, hyper_gate_count(streams));
    for (int i = 0; streams->lags && i < 2; i++)
        streams->pre[i] = arena_floats(arena, workspace->batch, streams->count);
}

void hyper_read_tap(const struct hyper_streams *streams, struct step *step,
                    const struct hyper_tap *tap) {
    uint32_t tokens = smaller(step->tokens, tap->rows);
    if (tokens == 0) return;
    size_t skipped = (size_t)(step->tokens - tokens) * streams->count * streams->width;
    step_launch(step, &(struct op){.kind = OP_V4_MEAN,
                                   .v4_mean = {.streams = step_at(streams->values, skipped),
                                               .out = tap->out,
                                               .tokens = tokens,
                                               .width = streams->width,
                                               .count = streams->count,
                                               .out_stride = tap->stride}});
}

void hyper_mix(const struct hyper_streams *streams, struct step *step,
               const struct hyper_connection *connection, enum v4_mix_stage stage,
               const struct combine_op *mixture) {
    bool turn = connection->feeds_experts;
    struct op op = {.kind = OP_V4_MIX,
                    .v4_mix = {.y = step->embeddings,
                               .streams = streams->values,
                               .gates = streams->gates,
                               .x = streams->x,
                               .fn = connection->fn,
                               .base = connection->base,
                               .scale = connection->scale,
                               .norm = connection->norm,
                               .tokens = step->tokens,
                               .width = streams->width,
                               .count = streams->count,
                               .sinkhorn_iterations = streams->sinkhorn_iterations,
                               .stage = stage,
                               .epsilon = streams->epsilon,
                               .gate_epsilon = connection->is_even ? 0 : streams->gate_epsilon,
                               .earlier_pre = stage == V4_MIX_FIRST ? NULL : streams->pre[!turn],
                               .later_pre = streams->pre[turn]}};
    if (mixture) op.v4_mix.mixture = *mixture;
    if (connection->expanded_fn) op.v4_mix.fn.data = connection->expanded_fn;
    (stage == V4_MIX_LAST ? step_launch : step_hold)(step, &op);
    if (stage == V4_MIX_LAST) hyper_read_tap(streams, step, &connection->tap);
}
