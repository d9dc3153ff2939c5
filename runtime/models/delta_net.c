#include "runtime/models/delta_net.h"

#include "base/units.h"
#include "kernels/delta_net_math.h"

struct inputs {
    float *projected, *alphas, *betas;
};

struct delta_net {
    struct mixer mixer;
    struct matrix qkv, gate, alpha, beta; /* in_proj_qkv, in_proj_z, in_proj_a and in_proj_b */
    struct delta_net_op op;               /* its shape, weights and state */
    const float *norm;
    float epsilon;
    enum gate_curve curve;
    struct inputs scratch, journal;
    float *gates;
};

static void lay_out(struct mixer *mixer, struct workspace *workspace) {
    struct delta_net *layer = (struct delta_net *)mixer;
    struct delta_net_op *op = &layer->op;
    op->history =
        state_rolling(&workspace->state, sizeof(float) * (DELTA_TAPS - 1) * delta_channels(op));
    op->state =
        state_rolling(&workspace->state, sizeof(float) * op->value_heads * op->size * op->size);

    struct arena *scratch = &workspace->scratch;
    layer->scratch.projected = arena_floats(scratch, workspace->batch, layer->qkv.rows);
    layer->gates = arena_floats(scratch, workspace->batch, layer->gate.rows);
    layer->scratch.alphas = arena_floats(scratch, workspace->batch, op->value_heads);
    layer->scratch.betas = arena_floats(scratch, workspace->batch, op->value_heads);
    layer->journal.projected = workspace_journal(workspace, layer->qkv.rows);
    layer->journal.alphas = workspace_journal(workspace, op->value_heads);
    layer->journal.betas = workspace_journal(workspace, op->value_heads);
}

static void advance(const struct delta_net *layer, struct step *step, const struct inputs *inputs,
                    float *mixed) {
    for (uint32_t i = 0; i < step_spans(step); i++) {
        struct token_span span = step_span(step, i);
        size_t first = span.first;
        struct delta_net_op op = layer->op;
        op.history = state_at(span.place, op.history);
        op.state = state_at(span.place, op.state);
        op.mixed = step_at(inputs->projected, first * layer->qkv.rows);
        op.alpha = step_at(inputs->alphas, first * op.value_heads);
        op.beta = step_at(inputs->betas, first * op.value_heads);
        op.out = step_at(mixed, first * layer->mixer.output.cols);
        op.tokens = span.tokens;
        op.position = span.position;
        step_launch(step, &(struct op){.kind = OP_DELTA_NET, .delta_net = op});
    }
}

static void replay(const struct mixer *mixer, struct step *step, float *mixed) {
    const struct delta_net *layer = (const struct delta_net *)mixer;
    advance(layer, step, &layer->journal, mixed);
}

static void mix(const struct mixer *mixer, struct step *step, const float *x, float *mixed) {
    const struct delta_net *layer = (const struct delta_net *)mixer;
    const struct inputs *inputs = step->may_be_undone ? &layer->journal : &layer->scratch;
    step_launch(step, &(struct op){.kind = OP_MATMUL,
                                   .matmul = {.x = x,
                                              .tokens = step->tokens,
                                              .groups = 1,
                                              .scale = 1,
                                              .count = 4,
                                              .products = {{layer->qkv, inputs->projected},
                                                           {layer->gate, layer->gates},
                                                           {layer->alpha, inputs->alphas},
                                                           {layer->beta, inputs->betas}}}});
    advance(layer, step, inputs, mixed);
    step_launch(step, &(struct op){.kind = OP_GATE,
                                   .gate = {.x = mixed,
                                            .gates = layer->gates,
                                            .norm = layer->norm,
                                            .heads = step->tokens * layer->op.value_heads,
                                            .head_size = layer->op.size,
                                            .gate_stride = layer->op.size,
                                            .curve = layer->curve,
                                            .epsilon = layer->epsilon}});
}

/* GGUF keeps the shape under the names of Mamba's settings. */
static void read_shape(struct delta_net_op *op, struct binder *binder) {
    op->key_heads = bind_count(binder, "ssm.group_count");
    op->value_heads = bind_count(binder, "ssm.time_step_rank");
    op->size = bind_count(binder, "ssm.state_size");
    uint32_t taps = bind_count(binder, "ssm.conv_kernel");
    uint32_t value_size = bind_count(binder, "ssm.inner_size") / op->value_heads;
    if (taps != DELTA_TAPS || op->size != value_size || op->size % 16 != 0 ||
        op->size > DELTA_MAX_HEAD_SIZE || op->value_heads % op->key_heads != 0 ||
        op->value_heads > UINT16_MAX)
        bind_fail(
            binder, DS4P_UNSUPPORTED,
            "its delta net (%u value head%s of %u over %u key head%s of %u, with %u tap%s) is "
            "not supported. It must have %d taps, and heads that divide evenly and all hold "
            "the same multiple of 16 values, up to %d.",
            op->value_heads, plural(op->value_heads), value_size, op->key_heads,
            plural(op->key_heads), op->size, taps, plural(taps), DELTA_TAPS, DELTA_MAX_HEAD_SIZE);
}

/* Of a tensor that has, for each key head in turn, so many rows of each of several parts. */
struct interleaving {
    const char *name;
    uint32_t part_count, rows[4];
};

/* The matrix of `count` of those parts from `first` on, each with all its key heads. */
static void bind_parts(struct binder *binder, struct matrix *matrix, uint32_t index,
                       uint32_t key_heads, const struct interleaving *tensor, uint32_t first,
                       uint32_t count) {
    struct row_range *runs = bind_alloc(binder, (size_t)count * key_heads, sizeof *runs);
    if (!runs) return;
    uint32_t starts[5] = {0};
    for (uint32_t part = 0; part < tensor->part_count; part++)
        starts[part + 1] = starts[part] + tensor->rows[part];
    uint32_t period = starts[tensor->part_count];
    for (uint32_t i = 0; i < count * key_heads; i++) {
        uint32_t part = first + i / key_heads;
        runs[i] = (struct row_range){i % key_heads * period + starts[part], tensor->rows[part],
                                     key_heads * period};
    }
    bind_matrix_runs(binder, matrix, index, tensor->name, binder->network->width, runs,
                     count * key_heads);
}

/* Qwen3-Next has beta and alpha in one tensor. Its checkpoints and older files have the rest so
 * too. */
static void bind_projections(struct binder *binder, struct delta_net *layer, uint32_t index) {
    const struct delta_net_op *op = &layer->op;
    uint32_t width = binder->network->width, heads = op->value_heads, group = heads / op->key_heads;
    const struct interleaving qkvz = {"ssm_in.weight",
                                      4,
                                      {op->size, op->size, group * op->size, group * op->size}},
                              ba = {"ssm_ba.weight", 2, {group, group}};
    if (bind_peek(binder, index, qkvz.name)) {
        bind_parts(binder, &layer->qkv, index, op->key_heads, &qkvz, 0, 3);
        bind_parts(binder, &layer->gate, index, op->key_heads, &qkvz, 3, 1);
    } else {
        bind_matrix_pair(
            binder, index, "attn_qkv_gate.weight", width,
            (struct named_matrix){&layer->qkv, "attn_qkv.weight", (uint32_t)delta_channels(op)},
            (struct named_matrix){&layer->gate, "attn_gate.weight", heads * op->size});
    }
    if (bind_peek(binder, index, ba.name)) {
        bind_parts(binder, &layer->beta, index, op->key_heads, &ba, 0, 1);
        bind_parts(binder, &layer->alpha, index, op->key_heads, &ba, 1, 1);
    } else {
        bind_matrix_pair(binder, index, "ssm_beta_alpha.weight", width,
                         (struct named_matrix){&layer->beta, "ssm_beta.weight", heads},
                         (struct named_matrix){&layer->alpha, "ssm_alpha.weight", heads});
    }
}

struct mixer *delta_net_bind(struct binder *binder, uint32_t index, bool is_grouped,
                             enum gate_curve curve) {
    struct delta_net *layer = bind_alloc(binder, 1, sizeof *layer);
    if (!layer) return NULL;
    layer->mixer = (struct mixer){.lay_out = lay_out, .mix = mix, .replay = replay};
    layer->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
    struct delta_net_op *op = &layer->op;
    read_shape(op, binder);
    op->grouped = is_grouped;
    layer->curve = curve;
    uint32_t width = binder->network->width, heads = op->value_heads;
    uint32_t channels = (uint32_t)delta_channels(op), inner = heads * op->size;
    if (bind_ok(binder)) bind_projections(binder, layer, index);
    bind_floats(binder, &op->taps, index, "ssm_conv1d.weight", DELTA_TAPS, channels);
    bind_floats(binder, &op->decay_rates, index, "ssm_a", heads, 1);
    bind_floats(binder, &op->alpha_bias, index, "ssm_dt.bias", heads, 1);
    bind_floats(binder, &layer->norm, index, "ssm_norm.weight", op->size, 1);
    bind_matrix(binder, &layer->mixer.output, index, "ssm_out.weight", inner, width);
    return &layer->mixer;
}
