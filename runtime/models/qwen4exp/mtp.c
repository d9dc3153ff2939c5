/* Qwen3.8's draft head. It is that of runtime/models/mtp.h, but h is the streams as the last layer
 * leaves them, and each is joined with the embedding by itself. */
#include "runtime/models/mtp.h"

#include "runtime/drafting/proposal.h"
#include "runtime/models/models.h"
#include "runtime/models/qwen35moe.h"
#include "runtime/models/qwen4exp/model.h"

struct head {
    struct mtp_joining joining;
    struct stream_layer layer;
    struct stream_gate output_gate;
};

static bool is_in(const struct model_file *file) {
    return mtp_is_in(file, &qwen4exp_architecture);
}

static void describe(struct network *network, struct binder *binder) {
    const struct qwen4exp *model = network->body;
    const struct streams *streams = &model->streams;
    struct head *head = network->draft_body = bind_alloc(binder, 1, sizeof *head);
    if (!head) return;
    uint32_t index = network->layers;
    if (bind_peek(binder, index, "nextn.shared_head_norm.weight"))
        bind_fail(
            binder, DS4P_UNSUPPORTED,
            "this draft head is in the dialect of early forks, which is not supported. Choose "
            "one that current llama.cpp converted.");
    mtp_bind_joining(binder, &head->joining, streams->count);
    streams_bind_gate(streams, binder, &head->output_gate, index, "nextn.hc_head", false);
    streams_bind_layer(streams, binder, &head->layer, index,
                       attention_bind(binder, model->attention, index, 0));
    qwen35_bind_experts(binder, index);
}

/* The head works after the model, so it uses the model's buffers. */
static void lay_out(struct network *network, struct workspace *workspace) {
    struct streams *streams = &((struct qwen4exp *)network->body)->streams;
    struct head *head = network->draft_body;
    streams_lay_out_mixer(streams, head->layer.mixer, workspace);
    mtp_lay_out_joining(&head->joining, workspace, streams->scratch_start);
}

/* Normalises so many tokens' h into their halves of `joined`, from token `first` on. */
static void fill_hidden(const struct head *head, const struct streams *streams, struct step *step,
                        const float *hidden, size_t first, uint32_t tokens) {
    struct stream_merge_op merge =
        streams_merge(streams, step, PENDING_NOTHING, head->joining.hidden_norm);
    merge.streams = (float *)hidden; /* with nothing pending, it is only read */
    merge.tokens = tokens;
    merge.normed = step_at(head->joining.joined, (2 * first * streams->count + 1) * streams->width);
    merge.normed_gap = streams->width;
    step_launch(step, &(struct op){.kind = OP_STREAM_MERGE, .stream_merge = merge});
}

/* Once the halves of h are filled, makes the streams the input of the head's layer. */
static void join(const struct head *head, const struct streams *streams, struct step *step,
                 const float *embeddings) {
    size_t width = streams->width;
    for (size_t i = 0; i < streams->count; i++) {
        struct rms_norm_op norm = {.x = embeddings,
                                   .weight = head->joining.embedding_norm,
                                   .out = step_at(head->joining.joined, 2 * i * width),
                                   .rows = step->tokens,
                                   .cols = width,
                                   .epsilon = streams->epsilon,
                                   .out_gap = (2 * streams->count - 1) * width};
        step_launch(step, &(struct op){.kind = OP_RMS_NORM, .rms_norm = norm});
    }
    step_matmul_rows(step, &head->joining.matrix, head->joining.joined, streams->values,
                     (size_t)step->tokens * streams->count);
}

/* It overwrites only the first rows of the streams, which are this span's or an earlier one's. */
static void absorb(const struct network *network, struct step *step) {
    const struct streams *streams = &((const struct qwen4exp *)network->body)->streams;
    const struct head *head = network->draft_body;
    const struct stream_gate *gate = &head->layer.mixer_gate;
    size_t all = (size_t)streams->count * streams->width;
    float *hidden = step_at(streams->values, step->first_row * all);
    fill_hidden(head, streams, step, mtp_hidden_before(&head->joining, step), 0, 1);
    if (step->tokens > 1) fill_hidden(head, streams, step, hidden, 1, step->tokens - 1);
    mtp_keep_hidden(&head->joining, step, hidden);
    join(head, streams, step, step->host_embeddings);
    streams_read(streams, step, gate, streams_merge(streams, step, PENDING_NOTHING, gate->norm));
    head->layer.mixer->store(head->layer.mixer, step, streams->x);
}

static void predict(const struct network *network, struct step *step, bool is_first,
                    float *logits) {
    const struct qwen4exp *model = network->body;
    const struct streams *streams = &model->streams;
    const struct head *head = network->draft_body;
    const float *hidden = is_first ? mtp_hidden_before(&head->joining, step) : streams->values;
    fill_hidden(head, streams, step, hidden, 0, 1);
    join(head, streams, step, step->embeddings);
    streams_start_layer(streams, &head->layer, network->layers, PENDING_NOTHING, step);
    streams_finish_layer(step);
    streams_read(streams, step, &head->output_gate,
                 streams_merge(streams, step, PENDING_OUTPUT, head->output_gate.norm));
    step_matmul(step, &model->output, streams->x, logits, 1);
}

/* The keys that drafts leave are past the sequence's end, where absorb() replaces them. */
static void propose(struct proposal *proposal) {
    proposal_chain(proposal, predict);
}

const struct draft_head qwen4exp_mtp_head = {.name = "MTP",
                                             .architecture = &qwen4exp_architecture,
                                             .is_in = is_in,
                                             .describe = describe,
                                             .lay_out = lay_out,
                                             .absorb = absorb,
                                             .propose = propose};
