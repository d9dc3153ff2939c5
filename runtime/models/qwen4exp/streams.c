#include "runtime/models/qwen4exp/streams.h"

#include "runtime/experts/moe.h"

#include <stdio.h>

enum { MOST_STREAMS = 16, RANK_STEP = 8 };

void streams_read_shape(struct streams *streams, struct binder *binder) {
    streams->width = binder->network->width;
    streams->count = bind_count(binder, "hyper_connection.count");
    streams->rank = bind_count(binder, "hyper_connection.low_rank");
    streams->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
    if (streams->count > MOST_STREAMS)
        bind_fail(binder, DS4P_UNSUPPORTED, "it has %u residual streams; at most %d are supported.",
                  streams->count, MOST_STREAMS);
}

struct gate_name {
    char text[64];
};

static struct gate_name gate_name(const char *prefix, const char *part) {
    struct gate_name name;
    snprintf(name.text, sizeof name.text, "%s_%s.weight", prefix, part);
    return name;
}

void streams_bind_gate(const struct streams *streams, struct binder *binder,
                       struct stream_gate *gate, uint32_t layer, const char *prefix, bool injects) {
    uint32_t all = streams->count * streams->width;
    struct gate_name down = gate_name(prefix, "down"), inject = gate_name(prefix, "inject");
    bind_floats(binder, &gate->norm, layer, gate_name(prefix, "norm").text, all, 1);
    if (injects)
        bind_matrix_pair(binder, layer, gate_name(prefix, "down_inject").text, all,
                         (struct named_matrix){&gate->down, down.text, streams->rank},
                         (struct named_matrix){&gate->inject, inject.text, streams->count});
    else
        bind_matrix(binder, &gate->down, layer, down.text, all, streams->rank);
    bind_matrix(binder, &gate->up, layer, gate_name(prefix, "up").text, streams->rank, all);
}

void streams_bind_layer(const struct streams *streams, struct binder *binder,
                        struct stream_layer *layer, uint32_t index, struct mixer *mixer) {
    layer->mixer = mixer;
    streams_bind_gate(streams, binder, &layer->mixer_gate, index, "hc_attn", true);
    streams_bind_gate(streams, binder, &layer->moe_gate, index, "hc_ffn", true);
}

void streams_lay_out(struct streams *streams, size_t mixed_width, struct workspace *workspace) {
    struct arena *scratch = &workspace->scratch;
    size_t all = (size_t)streams->count * streams->width;
    streams->values = arena_floats(scratch, workspace->batch, all);
    streams->injections = arena_floats(scratch, workspace->batch, streams->count);
    streams->x = arena_floats(scratch, workspace->batch, streams->width);
    streams->mixed = arena_floats(scratch, workspace->batch, mixed_width);
    streams->scratch_start = scratch->used;
    streams->normed = arena_floats(scratch, workspace->batch, all);
    streams->gates = arena_floats(scratch, workspace->batch, all);
    streams->low = arena_floats(scratch, workspace->batch, streams->rank);
    streams->activated = arena_floats(scratch, workspace->batch, streams->rank);
}

void streams_lay_out_mixer(struct streams *streams, struct mixer *mixer,
                           struct workspace *workspace) {
    size_t end = arena_overlay(&workspace->scratch, streams->scratch_start);
    mixer->lay_out(mixer, workspace);
    arena_end_overlay(&workspace->scratch, end);
}

struct stream_merge_op streams_merge(const struct streams *streams, const struct step *step,
                                     enum pending pending, const float *norm) {
    return (struct stream_merge_op){.streams = streams->values,
                                    .y = pending == PENDING_NOTHING ? NULL : step->embeddings,
                                    .gates = pending == PENDING_OUTPUT ? streams->injections : NULL,
                                    .norm = norm,
                                    .normed = streams->normed,
                                    .tokens = step->tokens,
                                    .count = streams->count,
                                    .width = streams->width,
                                    .epsilon = streams->epsilon};
}

void streams_read(const struct streams *streams, struct step *step, const struct stream_gate *gate,
                  struct stream_merge_op merge) {
    uint32_t tokens = merge.tokens;
    step_launch(step, &(struct op){.kind = OP_STREAM_MERGE, .stream_merge = merge});
    struct matmul_op down = {
        .x = merge.normed,
        .tokens = tokens,
        .groups = 1,
        .scale = 1 / (float)streams->count,
        .count = gate->inject.rows ? 2 : 1,
        .products = {{gate->down, streams->low}, {gate->inject, streams->injections}}};
    step_launch(step, &(struct op){.kind = OP_MATMUL, .matmul = down});
    struct gate_op silu = {.x = streams->low,
                           .gates = streams->low,
                           .heads = tokens * streams->rank / RANK_STEP,
                           .head_size = RANK_STEP,
                           .gate_stride = RANK_STEP,
                           .curve = GATE_SIGMOID,
                           .out = streams->activated};
    step_hold(step, &(struct op){.kind = OP_GATE, .gate = silu});
    struct op up = products_of(streams->activated, tokens);
    add_product(&up, &gate->up, streams->gates);
    step_hold(step, &up);
    struct stream_blend_op blend = {merge.normed, streams->gates, streams->x,
                                    tokens,       streams->count, streams->width};
    step_launch(step, &(struct op){.kind = OP_STREAM_BLEND, .stream_blend = blend});
}

void streams_start_layer(const struct streams *streams, const struct stream_layer *layer,
                         uint32_t index, enum pending pending, struct step *step) {
    const struct mixer *mixer = layer->mixer;
    streams_read(streams, step, &layer->mixer_gate,
                 streams_merge(streams, step, pending, layer->mixer_gate.norm));
    mixer->mix(mixer, step, streams->x, streams->mixed);
    step_matmul(step, &mixer->output, streams->mixed, step->embeddings, step->tokens);
    streams_read(streams, step, &layer->moe_gate,
                 streams_merge(streams, step, PENDING_OUTPUT, layer->moe_gate.norm));
    step_start_experts(step, index, streams->x);
}

void streams_finish_layer(struct step *step) {
    struct op op = {.kind = OP_COMBINE, .combine = step_finish_experts(step, step->embeddings)};
    step_hold(step, &op);
}
