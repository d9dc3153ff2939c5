#include "runtime/models/mtp.h"

#include "base/bounds.h"
#include "runtime/drafting/proposal.h"
#include "runtime/experts/moe.h"

#include <string.h>

#define JOINING_MATRIX "nextn.eh_proj.weight"

enum { RING_ROWS = MOST_DRAFTS + 1 };

struct mtp {
    struct decoder decoder; /* of one layer; it uses the model's output matrix */
    struct decoder_layer layer;
    struct mtp_joining joining;
    float *ring;    /* the model's h, for position p in row p % RING_ROWS */
    float *joined;  /* [tokens][2 * width] */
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

/* The head works after the model, and its layer after the joining, so all three share scratch. */
void mtp_lay_out(struct network *network, struct workspace *workspace) {
    const struct decoder *model = network->body;
    struct mtp *head = network->draft_body;
    struct arena *scratch = &workspace->scratch;
    size_t width = network->width, end = scratch->used;
    scratch->used = model->scratch_start;
    head->joined = arena_floats(scratch, workspace->batch, 2 * width);
    end = larger(end, scratch->used);
    scratch->used = model->scratch_start;
    decoder_lay_out_layers(&head->decoder, 1, width, workspace);
    scratch->used = larger(end, scratch->used);
    head->carried = arena_floats(scratch, 1, width);
    head->ring = state_ring(&workspace->state, RING_ROWS * width * sizeof(float));
}

/* ---- Running ---- */

static float *ring_row(const struct mtp *head, const struct step *step, uint32_t position) {
    return step_at(state_at(step->place, head->ring),
                   (size_t)(position % RING_ROWS) * head->joining.matrix.rows);
}

static const float *hidden_before(const struct mtp *head, const struct step *step) {
    return step->position > 0 ? ring_row(head, step, step->position - 1) : head->joining.zeros;
}

/* Normalises rows into every other half of `joined`, from half `first` on. */
static void fill_halves(const struct mtp *head, struct step *step, const float *x,
                        const float *weight, uint32_t first, uint32_t rows) {
    uint32_t width = head->joining.matrix.rows;
    struct rms_norm_op norm = {.x = x,
                               .weight = weight,
                               .out = step_at(head->joined, (size_t)first * width),
                               .rows = rows,
                               .cols = width,
                               .epsilon = head->decoder.epsilon,
                               .out_gap = width};
    step_launch(step, &(struct op){.kind = OP_RMS_NORM, .rms_norm = norm});
}

/* Once the halves of h are filled, makes the step's embeddings the input of the head's layer. */
static void join(const struct mtp *head, struct step *step, const float *embeddings) {
    fill_halves(head, step, embeddings, head->joining.embedding_norm, 0, step->tokens);
    step_matmul(step, &head->joining.matrix, head->joined, step->embeddings, step->tokens);
}

void mtp_absorb(const struct network *network, struct step *step) {
    const struct decoder *model = network->body;
    const struct mtp *head = network->draft_body;
    float *rows = step->embeddings;
    step_rms_norm(step, rows, model->output_norm, rows, step->tokens, network->width,
                  model->epsilon);
    fill_halves(head, step, hidden_before(head, step), head->joining.hidden_norm, 1, 1);
    if (step->tokens > 1)
        fill_halves(head, step, rows, head->joining.hidden_norm, 3, step->tokens - 1);
    step_keep_in_ring(step, step_span(step, 0), rows, network->width, head->ring, RING_ROWS);
    join(head, step, step->host_embeddings);
    step_rms_norm(step, rows, head->layer.mixer_norm, head->decoder.normed, step->tokens,
                  network->width, head->decoder.epsilon);
    head->layer.mixer->store(head->layer.mixer, step, head->decoder.normed);
}

/* The keys that drafts leave are past the sequence's end, where mtp_absorb() replaces them. */
void mtp_propose(const struct network *network, struct proposal *proposal) {
    const struct decoder *model = network->body;
    const struct mtp *head = network->draft_body;
    struct step *step = proposal->step;
    const float *hidden = hidden_before(head, step);
    struct likeliest next = {.token = proposal->newest};
    do {
        uint32_t row = proposal->draft->count;
        proposal_embed(proposal, &next.token, 1);
        fill_halves(head, step, hidden, head->joining.hidden_norm, 1, 1);
        join(head, step, step->embeddings);
        decoder_start_layer(&head->decoder, &head->layer, network->layers, step);
        step_add_experts(step, step->embeddings, 1);
        step_rms_norm(step, step->embeddings, head->decoder.output_norm, head->carried, 1,
                      network->width, head->decoder.epsilon);
        step_matmul(step, &model->output, head->carried,
                    step_at(proposal->logits, (size_t)row * network->vocabulary), 1);
        next = proposal_choose(proposal, row);
        hidden = head->carried;
        step->position++;
    } while (draft_add(proposal->draft, next.token, next.probability));
}
