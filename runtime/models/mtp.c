#include "runtime/models/mtp.h"

#include "runtime/drafting/proposal.h"
#include "runtime/experts/moe.h"

#include <string.h>

#define JOINING_MATRIX "nextn.eh_proj.weight"

enum { RING_ROWS = MOST_DRAFTS + 1 };

struct mtp {
    struct decoder decoder; /* of one layer; it uses the model's output matrix */
    struct decoder_layer layer;
    struct mtp_joining joining;
    float *carried; /* from one draft to the next */
};

/* ---- Reading the file ---- */

bool mtp_is_in(const struct model_file *file, const struct architecture *architecture) {
    if (!architecture_name_in(architecture, file)) return false;
    for (size_t i = 0; i < file->tensor_count; i++)
        if (strstr(file->tensors[i].name, "." JOINING_MATRIX)) return true;
    return false;
}

/* A head's own file repeats the model's first and last tensors, which are not loaded twice. */
static void pass_over_copies(struct binder *binder) {
    const struct network *network = binder->network;
    if (bind_peek(binder, NO_LAYER, "token_embd.weight"))
        bind_claim(binder, NO_LAYER, "token_embd.weight", network->width, network->vocabulary, 1);
    bind_ignore(binder, NO_LAYER, "output_norm.weight");
    bind_ignore(binder, NO_LAYER, "output_hc_norm.weight");
    bind_ignore(binder, NO_LAYER, "output_hc_down.weight");
    bind_ignore(binder, NO_LAYER, "output_hc_up.weight");
    bind_ignore(binder, NO_LAYER, "output.weight");
    bind_ignore(binder, network->layers, "nextn.embed_tokens.weight");
    bind_ignore(binder, network->layers, "nextn.shared_head_head.weight");
}

void mtp_bind_joining(struct binder *binder, struct mtp_joining *joining, uint32_t streams) {
    struct network *network = binder->network;
    uint32_t index = network->layers, width = network->width;
    if (!bind_peek(binder, index, JOINING_MATRIX))
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "this draft head does not follow a model of %u layers. Choose the drafter that "
                  "was made for this model.",
                  network_blocks(network));
    pass_over_copies(binder);
    bind_floats(binder, &joining->embedding_norm, index, "nextn.enorm.weight", width, 1);
    bind_floats(binder, &joining->hidden_norm, index, "nextn.hnorm.weight", streams * width, 1);
    bind_matrix(binder, &joining->matrix, index, JOINING_MATRIX, 2 * width, width);
    bind_constants(binder, &joining->zeros, streams * width);
    joining->hidden_width = streams * width;
    network->paged_layers++;
}

struct decoder_layer *mtp_bind(struct binder *binder) {
    struct network *network = binder->network;
    struct mtp *head = network->draft_body = bind_alloc(binder, 1, sizeof *head);
    if (!head) return NULL;
    head->decoder =
        (struct decoder){.epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon"),
                         .residual_scale = 1,
                         .layers = &head->layer};
    mtp_bind_joining(binder, &head->joining, 1);
    bind_floats(binder, &head->decoder.output_norm, network->layers,
                "nextn.shared_head_norm.weight", network->width, 1);
    return bind_ok(binder) ? &head->layer : NULL;
}

void mtp_lay_out_joining(struct mtp_joining *joining, struct workspace *workspace,
                         size_t scratch_start) {
    size_t width = joining->hidden_width, end = arena_overlay(&workspace->scratch, scratch_start);
    joining->joined = arena_floats(&workspace->scratch, workspace->batch, 2 * width);
    arena_end_overlay(&workspace->scratch, end);
    joining->ring = state_ring(&workspace->state, RING_ROWS * width * sizeof(float));
}

/* The head works after the model, and its layer after the joining, so all three share scratch. */
void mtp_lay_out(struct network *network, struct workspace *workspace) {
    const struct decoder *model = network->body;
    struct mtp *head = network->draft_body;
    struct arena *scratch = &workspace->scratch;
    size_t end = arena_overlay(scratch, model->scratch_start);
    decoder_lay_out_layers(&head->decoder, 1, network->width, workspace);
    arena_end_overlay(scratch, end);
    mtp_lay_out_joining(&head->joining, workspace, model->scratch_start);
    head->carried = arena_floats(scratch, 1, network->width);
}

/* ---- Running ---- */

const float *mtp_hidden_before(const struct mtp_joining *joining, const struct step *step) {
    if (step->position == 0) return joining->zeros;
    return step_at(state_at(step->place, joining->ring),
                   (size_t)((step->position - 1) % RING_ROWS) * joining->hidden_width);
}

void mtp_keep_hidden(const struct mtp_joining *joining, struct step *step, float *hidden) {
    step_keep_in_ring(step, step_span(step, 0), hidden, joining->hidden_width, joining->ring,
                      RING_ROWS);
}

/* Normalises rows into every other half of `joined`, from half `first` on. */
static void fill_halves(const struct mtp *head, struct step *step, const float *x,
                        const float *weight, uint32_t first, uint32_t rows) {
    uint32_t width = head->joining.matrix.rows;
    struct rms_norm_op norm = {.x = x,
                               .weight = weight,
                               .out = step_at(head->joining.joined, (size_t)first * width),
                               .rows = rows,
                               .cols = width,
                               .epsilon = head->decoder.epsilon,
                               .out_gap = width};
    step_launch(step, &(struct op){.kind = OP_RMS_NORM, .rms_norm = norm});
}

/* Once the halves of h are filled, makes the step's embeddings the input of the head's layer. */
static void join(const struct mtp *head, struct step *step, const float *embeddings) {
    fill_halves(head, step, embeddings, head->joining.embedding_norm, 0, step->tokens);
    step_matmul(step, &head->joining.matrix, head->joining.joined, step->embeddings, step->tokens);
}

void mtp_absorb(const struct network *network, struct step *step) {
    const struct decoder *model = network->body;
    const struct mtp *head = network->draft_body;
    float *rows = step->embeddings;
    step_rms_norm(step, rows, model->output_norm, rows, step->tokens, network->width,
                  model->epsilon);
    fill_halves(head, step, mtp_hidden_before(&head->joining, step), head->joining.hidden_norm, 1,
                1);
    if (step->tokens > 1)
        fill_halves(head, step, rows, head->joining.hidden_norm, 3, step->tokens - 1);
    mtp_keep_hidden(&head->joining, step, rows);
    join(head, step, step->host_embeddings);
    step_rms_norm(step, rows, head->layer.mixer_norm, head->decoder.normed, step->tokens,
                  network->width, head->decoder.epsilon);
    head->layer.mixer->store(head->layer.mixer, step, head->decoder.normed);
}

static void predict(const struct network *network, struct step *step, bool is_first,
                    float *logits) {
    const struct decoder *model = network->body;
    const struct mtp *head = network->draft_body;
    const float *hidden = is_first ? mtp_hidden_before(&head->joining, step) : head->carried;
    fill_halves(head, step, hidden, head->joining.hidden_norm, 1, 1);
    join(head, step, step->embeddings);
    decoder_start_layer(&head->decoder, &head->layer, network->layers, step);
    step_add_experts(step, step->embeddings, 1);
    step_rms_norm(step, step->embeddings, head->decoder.output_norm, head->carried, 1,
                  network->width, head->decoder.epsilon);
    step_matmul(step, &model->output, head->carried, logits, 1);
}

/* The keys that drafts leave are past the sequence's end, where mtp_absorb() replaces them. */
void mtp_propose(struct proposal *proposal) {
    proposal_chain(proposal, predict);
}
