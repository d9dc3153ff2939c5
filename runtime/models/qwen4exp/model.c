#include "runtime/models/qwen4exp/model.h"

#include "base/bounds.h"
#include "runtime/models/delta_net.h"
#include "runtime/models/models.h"
#include "runtime/models/qwen35moe.h"

static void describe(struct network *network, struct binder *binder) {
    bind_drop_draft_layers(binder);
    struct qwen4exp *model = network->body = bind_alloc(binder, 1, sizeof *model);
    struct attention_shape *attention = qwen35_read_attention(binder);
    if (!bind_ok(binder)) return;
    attention->style.indexed = true;
    model->attention = attention;
    model->layers = bind_alloc(binder, network->layers, sizeof *model->layers);
    streams_read_shape(&model->streams, binder);
    streams_bind_gate(&model->streams, binder, &model->output_gate, NO_LAYER, "output_hc", false);
    bool tied = !bind_peek(binder, NO_LAYER, "output.weight");
    bind_matrix(binder, &model->output, NO_LAYER, tied ? "token_embd.weight" : "output.weight",
                network->width, network->vocabulary);
    ngram_memory_bind(&model->memory, &model->streams, binder);
    for (uint32_t i = 0; i < network->layers && bind_ok(binder); i++) {
        streams_bind_layer(&model->streams, binder, &model->layers[i], i,
                           qwen35_is_recurrent(binder, i)
                               ? delta_net_bind(binder, i, false, GATE_SIGMOID)
                               : attention_bind(binder, attention, i, 0));
        qwen35_bind_experts(binder, i);
    }
}

static void lay_out(struct network *network, struct workspace *workspace) {
    struct qwen4exp *model = network->body;
    size_t mixed_width = larger(ngram_floats(&network->tables),
                                (size_t)model->attention->heads * model->attention->head_size);
    for (uint32_t i = 0; i < network->layers; i++)
        mixed_width = larger(mixed_width, model->layers[i].mixer->output.cols);
    streams_lay_out(&model->streams, mixed_width, workspace);
    ngram_memory_lay_out(&model->memory, network, workspace);
    for (uint32_t i = 0; i < network->layers; i++)
        streams_lay_out_mixer(&model->streams, model->layers[i].mixer, workspace);
}

static void forward(const struct network *network, struct step *step, uint32_t index) {
    const struct qwen4exp *model = network->body;
    const struct streams *streams = &model->streams;
    enum pending pending = index == 0 ? PENDING_EMBEDDING : PENDING_OUTPUT;
    if (index > 0) streams_finish_layer(step);
    if (index == model->memory.layer) {
        ngram_memory_add(&model->memory, network, streams, pending, step);
        pending = PENDING_NOTHING;
    }
    if (index < network->layers)
        streams_start_layer(streams, &model->layers[index], index, pending, step);
    else
        step_launch(step, &(struct op){.kind = OP_STREAM_MERGE,
                                       .stream_merge = streams_merge(streams, step, pending,
                                                                     model->output_gate.norm)});
}

static void head(const struct network *network, struct step *step, uint32_t first, uint32_t count,
                 float *logits) {
    const struct qwen4exp *model = network->body;
    const struct streams *streams = &model->streams;
    struct stream_merge_op merge =
        streams_merge(streams, step, PENDING_NOTHING, model->output_gate.norm);
    merge.streams = step_at(merge.streams, (size_t)first * streams->count * streams->width);
    merge.tokens = count;
    streams_read(streams, step, &model->output_gate, merge);
    step_matmul(step, &model->output, streams->x, logits, count);
}

static void replay(const struct network *network, struct step *step) {
    const struct qwen4exp *model = network->body;
    for (uint32_t i = 0; i < network->layers; i++) {
        const struct mixer *mixer = model->layers[i].mixer;
        if (mixer->replay) mixer->replay(mixer, step, model->streams.mixed);
    }
}

const struct architecture qwen4exp_architecture = {.name = "qwen4exp",
                                                   .describe = describe,
                                                   .lay_out = lay_out,
                                                   .forward = forward,
                                                   .head = head,
                                                   .replay = replay};
