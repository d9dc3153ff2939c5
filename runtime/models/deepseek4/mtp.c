/* DeepSeek V4's multi-token prediction: one layer, run once for each draft. Its row at position p
 * is made from the streams that the model left there, and the token at p + 1. For each further
 * draft, its own streams stand in for the model's. */
#include "base/bounds.h"
#include "runtime/drafting/proposal.h"
#include "runtime/experts/moe.h"
#include "runtime/models/deepseek4/heads.h"
#include "runtime/models/deepseek4/layer.h"
#include "runtime/models/models.h"

#include <stdio.h>

/* So that it has those of whichever token of a pass proves the last. */
enum { HISTORY_TOKENS = DECODE_MAX_TOKENS };

struct mtp {
    const float *embedding_norm, *stream_norm; /* enorm and hnorm */
    /* e_proj and h_proj. Or the second is eh_proj, which takes an embedding before each stream. */
    struct matrix from_embedding, from_stream;
    /* For a window of tokens. They keep each stream, and add any product of `from_embedding`. */
    const float *first_gates;
    struct v4_layer layer;
    struct hyper_connection before_head;

    float *history; /* a ring of the model's streams */
    uint32_t absorbed_rows;
    float *inputs, *keys;
};

static bool is_joined(const struct mtp *head) {
    return head->from_embedding.rows == 0;
}

/* ---- Its files ---- */

static bool is_antirez(const struct model_file *file) {
    return v4_file_is(file, "deepseek4_mtp_support");
}

/* In llama.cpp's files it is the last block. Zero if there is none. */
static int64_t find_block(const struct model_file *file) {
    int64_t count = 0;
    if (!gguf_integer(model_file_value(file, "deepseek4.block_count"), 0, &count) || count < 2)
        return 0;
    char name[64];
    snprintf(name, sizeof name, "blk.%lld.nextn.eh_proj.weight", (long long)count - 1);
    return model_file_tensor(file, name) ? count - 1 : 0;
}

static bool is_in(const struct model_file *file) {
    return is_antirez(file) || (v4_file_is(file, "deepseek4") && find_block(file) > 0);
}

static void bind_as_antirez(struct binder *binder, struct mtp *head) {
    const struct v4_model *model = binder->network->body;
    uint32_t index = binder->network->layers, width = binder->network->width;
    binder->block_name = "mtp";
    binder->first_block = index;
    bind_floats(binder, &head->embedding_norm, index, "enorm.weight", width, 1);
    bind_floats(binder, &head->stream_norm, index, "hnorm.weight", width, 1);
    bind_matrix(binder, &head->from_embedding, index, "e_proj.weight", width, width);
    bind_matrix(binder, &head->from_stream, index, "h_proj.weight", width, width);
    hyper_bind_last(binder, &model->streams, &head->before_head, index, "hc_head");
    bind_floats(binder, &head->before_head.norm, index, "norm.weight", width, 1);
}

static void bind_as_llama_cpp(struct binder *binder, struct mtp *head) {
    const struct v4_model *model = binder->network->body;
    const struct network *network = binder->network;
    uint32_t index = network->layers, width = network->width;
    if (find_block(binder->file) != index)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "it follows %lld layers, but %s has %u." V4_HEAD_WAY_OUT,
                  (long long)find_block(binder->file), model_file_path(network->file), index);
    bind_floats(binder, &head->embedding_norm, index, "nextn.enorm.weight", width, 1);
    bind_floats(binder, &head->stream_norm, index, "nextn.hnorm.weight", width, 1);
    bind_matrix(binder, &head->from_stream, index, "nextn.eh_proj.weight", 2 * width, width);
    hyper_bind_last(binder, &model->streams, &head->before_head, NO_LAYER, "output_hc");
    bind_floats(binder, &head->before_head.norm, index, "nextn.shared_head_norm.weight", width, 1);
    /* Copies of the model's. */
    bind_ignore(binder, NO_LAYER, "token_embd.weight");
    bind_ignore(binder, NO_LAYER, "output_norm.weight");
    bind_ignore(binder, NO_LAYER, "output.weight");
    bind_ignore(binder, index, "nextn.embed_tokens.weight");
    bind_ignore(binder, index, "nextn.shared_head_head.weight");
}

static void describe(struct network *network, struct binder *binder) {
    const struct v4_model *model = binder->network->body;
    struct mtp *head = network->draft_body = bind_alloc(binder, 1, sizeof *head);
    if (!head) return;
    /* DeepSeek published none for 0731. */
    v4_check_head(binder, v4_release_of(binder->file) == V4_0731 ? V4_0731 : V4_PREVIEW);
    (is_antirez(binder->file) ? bind_as_antirez : bind_as_llama_cpp)(binder, head);
    v4_add_head_layer(binder, &head->layer);
    hyper_bind_plain_gates(binder, &model->streams, &head->first_gates, model->shape.span,
                           is_joined(head) ? 0 : 1);
}

static void lay_out(struct network *network, struct workspace *workspace) {
    const struct v4_model *model = network->body;
    struct mtp *head = network->draft_body;
    size_t streams = model->streams.count;
    v4_place_window(&model->shape, &head->layer, workspace);
    head->history =
        state_ring(&workspace->state, HISTORY_TOKENS * streams * network->width * sizeof(float));
    head->absorbed_rows = v4_absorbed_rows(network, workspace);
    head->inputs =
        arena_floats(&workspace->scratch, head->absorbed_rows * streams, head->from_stream.cols);
    head->keys = arena_floats(&workspace->scratch, head->absorbed_rows, model->shape.head_size);
}

/* ---- Its inputs ---- */

static float *streams_at(const struct network *network, float *streams, size_t token) {
    const struct v4_model *model = network->body;
    return step_at(streams, token * model->streams.count * network->width);
}

static float *history_at(const struct network *network, const struct step *step,
                         uint32_t position) {
    const struct mtp *head = network->draft_body;
    return streams_at(network, state_at(step->place, head->history), position % HISTORY_TOKENS);
}

/* For so many of its rows, from `first` on. */
static void take_streams(const struct network *network, struct step *step, const float *streams,
                         size_t first, uint32_t rows) {
    const struct v4_model *model = network->body;
    const struct mtp *head = network->draft_body;
    uint32_t count = model->streams.count, cols = head->from_stream.cols;
    uint32_t gap = cols - network->width;
    struct op op = v4_norm(network, streams, head->stream_norm,
                           step_at(head->inputs, first * count * cols + gap), rows * count);
    op.rms_norm.out_gap = gap;
    if (rows > 0) step_launch(step, &op);
}

static void take_embeddings(const struct network *network, struct step *step,
                            const float *embeddings) {
    const struct v4_model *model = network->body;
    const struct mtp *head = network->draft_body;
    struct op op =
        v4_norm(network, embeddings, head->embedding_norm, model->streams.x, step->tokens);
    if (!is_joined(head)) {
        step_launch(step, &op);
        step_matmul(step, &head->from_embedding, model->streams.x, step->embeddings, step->tokens);
        return;
    }
    op.rms_norm.out_gap = model->streams.count * head->from_stream.cols - network->width;
    for (size_t i = 0; i < model->streams.count; i++) {
        op.rms_norm.out = step_at(head->inputs, i * head->from_stream.cols);
        step_launch(step, &op);
    }
}

/* Makes its own streams from what has been taken, and holds the connection that reads them. */
static void enter_layer(const struct network *network, struct step *step) {
    const struct v4_model *model = network->body;
    const struct mtp *head = network->draft_body;
    step_matmul_rows(step, &head->from_stream, head->inputs, model->streams.values,
                     (size_t)step->tokens * model->streams.count);
    step_move(step, head->first_gates, model->streams.gates,
              step->tokens * hyper_gate_count(&model->streams));
    hyper_mix(&model->streams, step, &head->layer.connections.before_mixer, V4_MIX_MIDDLE, NULL);
}

/* ---- Its work ---- */

static void save_history(const struct network *network, struct step *step) {
    const struct v4_model *model = network->body;
    uint32_t token = step->tokens - smaller(step->tokens, HISTORY_TOKENS);
    for (uint32_t count; token < step->tokens; token += count) {
        uint32_t position = step->position + token;
        count = smaller(step->tokens - token, HISTORY_TOKENS - position % HISTORY_TOKENS);
        step_move(step, streams_at(network, model->streams.values, step->first_row + token),
                  history_at(network, step, position),
                  (size_t)count * model->streams.count * network->width);
    }
}

static void store_keys(const struct network *network, struct step *step, const float *embeddings) {
    const struct v4_model *model = network->body;
    const struct mtp *head = network->draft_body;
    take_embeddings(network, step, embeddings);
    enter_layer(network, step);
    step_matmul(step, &head->layer.to_kv, model->streams.x, head->keys, step->tokens);
    v4_store_rows(network, step, &head->layer, &(struct v4_store_inputs){.kv = head->keys});
}

/* Each token completes the row before its own, so a sequence's first makes none. */
static void absorb(const struct network *network, struct step *step) {
    const struct v4_model *model = network->body;
    const struct mtp *head = network->draft_body;
    uint32_t position = step->position, tokens = step->tokens;
    uint32_t rows = smaller(position > 0 ? tokens : tokens - 1, head->absorbed_rows);
    uint32_t skipped = tokens - rows, recalled = skipped == 0;
    take_streams(network, step, history_at(network, step, position - 1), 0, recalled);
    take_streams(
        network, step,
        streams_at(network, model->streams.values, step->first_row + skipped + recalled - 1),
        recalled, rows - recalled);
    save_history(network, step);
    if (rows == 0) return;
    step->position += skipped - 1;
    step->tokens = rows;
    store_keys(network, step,
               step_at((float *)step->host_embeddings, (size_t)skipped * network->width));
    step->position = position;
    step->tokens = tokens;
}

static void predict(const struct network *network, struct step *step, bool is_first,
                    float *logits) {
    const struct v4_model *model = network->body;
    const struct mtp *head = network->draft_body;
    take_streams(network, step,
                 is_first ? history_at(network, step, step->position) : model->streams.values, 0,
                 1);
    take_embeddings(network, step, step->embeddings);
    enter_layer(network, step);
    v4_start_layer(network, step, &head->layer, network->layers);
    struct combine_op mixture = step_finish_experts(step, step->embeddings);
    hyper_mix(&model->streams, step, &head->before_head, V4_MIX_LAST, &mixture);
    step_matmul(step, &model->to_logits, model->streams.x, logits, 1);
}

/* Its keys go in the window's spare rows, where absorb() will replace them. */
static void propose(struct proposal *proposal) {
    proposal->step->position--;
    proposal_chain(proposal, predict);
}

const struct draft_head deepseek4_mtp_head = {
    .name = "MTP",
    .architecture = &deepseek4_architecture,
    .is_in = is_in,
    .describe = describe,
    .lay_out = lay_out,
    .absorb = absorb,
    .propose = propose,
};
