#include "runtime/models/decoder.h"

#include "base/bounds.h"
#include "runtime/experts/moe.h"

#include <math.h>

struct decoder *decoder_bind(struct binder *binder) {
    return decoder_bind_body(binder, sizeof(struct decoder));
}

struct decoder *decoder_bind_body(struct binder *binder, size_t body_bytes) {
    struct network *network = binder->network;
    struct decoder *decoder = network->body = bind_alloc(binder, 1, body_bytes);
    if (!decoder) return NULL;
    decoder->layers = bind_alloc(binder, network->layers, sizeof *decoder->layers);
    decoder->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
    decoder->residual_scale = decoder->logit_scale = 1;
    bool tied = !bind_peek(binder, NO_LAYER, "output.weight");
    bind_floats(binder, &decoder->output_norm, NO_LAYER, "output_norm.weight", network->width, 1);
    bind_matrix(binder, &decoder->output, NO_LAYER, tied ? "token_embd.weight" : "output.weight",
                network->width, network->vocabulary);
    return bind_ok(binder) ? decoder : NULL;
}

void decoder_bind_layer(struct binder *binder, struct decoder_layer *layer, uint32_t index,
                        struct mixer *mixer, const char *moe_norm) {
    layer->mixer = mixer;
    bind_floats(binder, &layer->mixer_norm, index, "attn_norm.weight", binder->network->width, 1);
    bind_floats(binder, &layer->moe_norm, index, moe_norm, binder->network->width, 1);
}

void decoder_bind_dense_blocks(struct binder *binder) {
    struct network *network = binder->network;
    struct decoder *decoder = network->body;
    uint32_t count = bind_count_or(binder, "leading_dense_block_count", 0), width = network->width;
    if (count >= network->layers)
        bind_fail(binder, DS4P_BAD_FILE, "none of its %u blocks has experts. Check its settings.",
                  network->layers);
    if (!bind_ok(binder) || count == 0) return;
    uint32_t hidden = bind_count(binder, "feed_forward_length");
    for (uint32_t block = 0; block < count; block++) {
        struct matrix *parts = decoder->layers[block].dense;
        bind_matrix(binder, &parts[PART_GATE], block, "ffn_gate.weight", width, hidden);
        bind_matrix(binder, &parts[PART_UP], block, "ffn_up.weight", width, hidden);
        bind_matrix(binder, &parts[PART_DOWN], block, "ffn_down.weight", hidden, width);
    }
    network->dense_blocks = count;
    network->layers -= count;
    binder->first_block = -count;
}

void decoder_lay_out_layers(struct decoder *decoder, uint32_t count, uint32_t width,
                            struct workspace *workspace) {
    struct arena *scratch = &workspace->scratch;
    size_t start = scratch->used, mixed_width = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct mixer *mixer = decoder->layers[i].mixer;
        size_t end = arena_overlay(scratch, start);
        mixer->lay_out(mixer, workspace);
        arena_end_overlay(scratch, end);
        mixed_width = larger(mixed_width,
                             larger(mixer->output.cols, decoder->layers[i].dense[PART_DOWN].cols));
    }
    decoder->normed = arena_floats(scratch, workspace->batch, width);
    decoder->mixed = arena_floats(scratch, workspace->batch, mixed_width);
    decoder->scratch_start = start;
}

void decoder_lay_out(struct network *network, struct workspace *workspace) {
    decoder_lay_out_layers(network->body, network_blocks(network), network->width, workspace);
}

void step_rms_norm(struct step *step, const float *x, const float *weight, float *out,
                   uint32_t rows, uint32_t cols, float epsilon) {
    struct op op = {
        .kind = OP_RMS_NORM,
        .rms_norm = {
            .x = x, .weight = weight, .out = out, .rows = rows, .cols = cols, .epsilon = epsilon}};
    (out == x ? step_launch : step_hold)(step, &op);
}

static void add_mixed(const struct decoder *decoder, const struct matrix *weights,
                      const float *bias, struct step *step) {
    step_launch(step, &(struct op){.kind = OP_MATMUL,
                                   .matmul = {.x = decoder->mixed,
                                              .tokens = step->tokens,
                                              .groups = 1,
                                              .scale = decoder->residual_scale,
                                              .accumulate = true,
                                              .count = 1,
                                              .products = {{*weights, step->embeddings}},
                                              .biases = {bias}}});
}

/* Leaves the input of what follows the mixer in `normed`. */
static void mix_tokens(const struct decoder *decoder, const struct decoder_layer *layer,
                       struct step *step) {
    const struct mixer *mixer = layer->mixer;
    uint32_t width = mixer->output.rows;
    step_rms_norm(step, step->embeddings, layer->mixer_norm, decoder->normed, step->tokens, width,
                  decoder->epsilon);
    mixer->mix(mixer, step, decoder->normed, decoder->mixed);
    add_mixed(decoder, &mixer->output, mixer->output_bias, step);
    step_rms_norm(step, step->embeddings, layer->moe_norm, decoder->normed, step->tokens, width,
                  decoder->epsilon);
}

void decoder_start_layer(const struct decoder *decoder, const struct decoder_layer *layer,
                         uint32_t index, struct step *step) {
    mix_tokens(decoder, layer, step);
    step_start_experts(step, index, decoder->normed);
}

static void run_dense_block(const struct decoder *decoder, const struct decoder_layer *block,
                            struct step *step) {
    mix_tokens(decoder, block, step);
    step_hold_swiglu(step, block->dense, INFINITY, decoder->normed, decoder->mixed);
    step_release(step);
    add_mixed(decoder, &block->dense[PART_DOWN], NULL, step);
}

void decoder_forward(const struct network *network, struct step *step, uint32_t index) {
    const struct decoder *decoder = network->body;
    for (uint32_t block = 0; index == 0 && block < network->dense_blocks; block++)
        run_dense_block(decoder, &decoder->layers[block], step);
    if (index > 0) step_add_experts(step, step->embeddings, decoder->residual_scale);
    if (index < network->layers)
        decoder_start_layer(decoder, &decoder->layers[network->dense_blocks + index], index, step);
}

void decoder_head(const struct network *network, struct step *step, uint32_t first, uint32_t count,
                  float *logits) {
    const struct decoder *decoder = network->body;
    step_rms_norm(step, step_at(step->embeddings, (size_t)first * network->width),
                  decoder->output_norm, decoder->normed, count, network->width, decoder->epsilon);
    step_launch(step, &(struct op){.kind = OP_MATMUL,
                                   .matmul = {.x = decoder->normed,
                                              .tokens = count,
                                              .groups = 1,
                                              .scale = decoder->logit_scale,
                                              .count = 1,
                                              .products = {{decoder->output, logits}}}});
}

void decoder_replay(const struct network *network, struct step *step) {
    const struct decoder *decoder = network->body;
    for (uint32_t i = 0; i < network_blocks(network); i++) {
        const struct mixer *mixer = decoder->layers[i].mixer;
        if (mixer->replay) mixer->replay(mixer, step, decoder->mixed);
    }
}
