/* Kimi's delta attention: a delta net whose state decays channel by channel. See delta_net_op. The
 * decays and the output's gates each come through two narrow matrices. */
#include "base/units.h"
#include "kernels/delta_net_math.h"
#include "runtime/models/glm5_next/mixers.h"
#include "runtime/network/bind_settings.h"

enum { QUERIES, KEYS, VALUES, PARTS };

/* What advances the state. */
struct inputs {
    float *parts[PARTS], *alphas, *betas;
};

struct low_rank {
    struct matrix down, up;
    float *between;
};

struct kda {
    struct mixer mixer;
    struct matrix parts[PARTS], beta;
    struct low_rank alpha, gate; /* ssm_f and ssm_g */
    struct delta_net_op op;      /* its shape, weights and state */
    const float *norm;
    float epsilon;
    struct inputs scratch, journal; /* the first for a tile */
    float *gates;
};

static void lay_out(struct mixer *mixer, struct workspace *workspace) {
    struct kda *layer = (struct kda *)mixer;
    struct delta_net_op *op = &layer->op;
    size_t inner = mixer->output.cols, tile = workspace_tile(workspace);
    op->history =
        state_rolling(&workspace->state, sizeof(float) * (DELTA_TAPS - 1) * delta_channels(op));
    op->state = state_rolling(&workspace->state, sizeof(float) * inner * op->size);

    struct arena *scratch = &workspace->scratch;
    for (int part = 0; part < PARTS; part++) {
        layer->scratch.parts[part] = arena_floats(scratch, tile, inner);
        layer->journal.parts[part] = workspace_journal(workspace, inner);
    }
    layer->scratch.alphas = arena_floats(scratch, tile, inner);
    layer->journal.alphas = workspace_journal(workspace, inner);
    layer->scratch.betas = arena_floats(scratch, tile, op->value_heads);
    layer->journal.betas = workspace_journal(workspace, op->value_heads);
    layer->alpha.between = arena_floats(scratch, tile, op->size);
    layer->gate.between = arena_floats(scratch, tile, op->size);
    layer->gates = arena_floats(scratch, tile, inner);
}

static void advance(const struct kda *layer, struct step *step, struct step_tile tile,
                    const struct inputs *inputs, float *mixed) {
    for (uint32_t i = 0; i < step_spans(step); i++) {
        struct token_span span = tile_span(step, tile, i);
        struct delta_net_op op = layer->op;
        size_t first = (size_t)span.first * layer->mixer.output.cols;
        op.history = state_at(span.place, op.history);
        op.state = state_at(span.place, op.state);
        op.mixed = step_at(inputs->parts[QUERIES], first);
        op.keys = step_at(inputs->parts[KEYS], first);
        op.values = step_at(inputs->parts[VALUES], first);
        op.alpha = step_at(inputs->alphas, first);
        op.beta = step_at(inputs->betas, (size_t)span.first * op.value_heads);
        op.out = step_at(mixed, first);
        op.tokens = span.tokens;
        op.position = span.position;
        step_launch(step, &(struct op){.kind = OP_DELTA_NET, .delta_net = op});
    }
}

static void replay(const struct mixer *mixer, struct step *step, float *mixed) {
    const struct kda *layer = (const struct kda *)mixer;
    advance(layer, step, (struct step_tile){0, step->tokens}, &layer->journal, mixed);
}

static void mix_tile(const struct kda *layer, struct step *step, struct step_tile tile,
                     const float *x, float *mixed) {
    const struct inputs *inputs = step->may_be_undone ? &layer->journal : &layer->scratch;
    struct op op = products_of(x, tile.tokens);
    for (int part = 0; part < PARTS; part++)
        add_product(&op, &layer->parts[part], inputs->parts[part]);
    add_product(&op, &layer->beta, inputs->betas);
    add_product(&op, &layer->alpha.down, layer->alpha.between);
    add_product(&op, &layer->gate.down, layer->gate.between);
    step_launch(step, &op);
    step_matmul(step, &layer->alpha.up, layer->alpha.between, inputs->alphas, tile.tokens);
    step_matmul(step, &layer->gate.up, layer->gate.between, layer->gates, tile.tokens);
    advance(layer, step, tile, inputs, mixed);
    step_launch(step, &(struct op){.kind = OP_GATE,
                                   .gate = {.x = mixed,
                                            .gates = layer->gates,
                                            .norm = layer->norm,
                                            .heads = tile.tokens * layer->op.value_heads,
                                            .head_size = layer->op.size,
                                            .gate_stride = layer->op.size,
                                            .curve = GATE_SIGMOID,
                                            .epsilon = layer->epsilon}});
}

static void mix(const struct mixer *mixer, struct step *step, const float *x, float *mixed) {
    for (struct step_tile tile = {0}; step_next_tile(step, &tile);)
        mix_tile((const struct kda *)mixer, step, tile,
                 step_at((float *)x, (size_t)tile.first * mixer->output.rows),
                 step_at(mixed, (size_t)tile.first * mixer->output.cols));
}

/* ---- Reading the file ---- */

static void read_shape(struct delta_net_op *op, struct binder *binder) {
    op->key_heads = op->value_heads =
        bind_count_within(binder, "attention.head_count", 1, SMALL_COUNT);
    op->size = bind_count_within(binder, "kda.head_dim", 16, DELTA_MAX_HEAD_SIZE);
    op->decay_floor = bind_number(binder, "kda.gate_lower_bound");
    bind_expect_count(binder, "ssm.conv_kernel", DELTA_TAPS);
    if (op->decay_floor >= 0)
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s.kda.gate_lower_bound is %g, and must be negative. Convert or download the "
                  "model again.",
                  binder->key_prefix, op->decay_floor);
}

static void bind_low_rank(struct binder *binder, struct low_rank *pair, uint32_t index,
                          const char *stem, uint32_t rank, uint32_t rows) {
    bind_matrix(binder, &pair->down, index, make_label("%s_a.weight", stem).text,
                binder->network->width, rank);
    bind_matrix(binder, &pair->up, index, make_label("%s_b.weight", stem).text, rank, rows);
}

struct mixer *kda_bind(struct binder *binder, uint32_t index) {
    struct kda *layer = bind_alloc(binder, 1, sizeof *layer);
    if (!layer) return NULL;
    layer->mixer = (struct mixer){.lay_out = lay_out, .mix = mix, .replay = replay};
    layer->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
    struct delta_net_op *op = &layer->op;
    read_shape(op, binder);
    uint32_t width = binder->network->width, heads = op->value_heads, inner = heads * op->size;
    const float **taps[PARTS] = {&op->taps, &op->key_taps, &op->value_taps};
    for (int part = 0; part < PARTS; part++) {
        char letter = "qkv"[part];
        bind_matrix(binder, &layer->parts[part], index, make_label("attn_%c.weight", letter).text,
                    width, inner);
        bind_floats(binder, taps[part], index, make_label("ssm_conv1d_%c.weight", letter).text,
                    DELTA_TAPS, inner);
    }
    bind_matrix(binder, &layer->beta, index, "ssm_beta.weight", width, heads);
    bind_low_rank(binder, &layer->alpha, index, "ssm_f", op->size, inner);
    bind_low_rank(binder, &layer->gate, index, "ssm_g", op->size, inner);
    bind_floats(binder, &op->alpha_bias, index, "ssm_dt.bias", inner, 1);
    /* ds4's files keep the logarithm, as the checkpoint does. */
    bool is_logarithm = bind_peek(binder, index, "kda_a_log.weight");
    bind_adjusted(binder, &op->decay_rates, index, is_logarithm ? "kda_a_log.weight" : "ssm_a",
                  heads, is_logarithm ? ADJUST_NEGATIVE_EXP : ADJUST_NONE);
    bind_floats(binder, &layer->norm, index, "ssm_norm.weight", op->size, 1);
    bind_matrix(binder, &layer->mixer.output, index, "attn_output.weight", inner, width);
    return &layer->mixer;
}
