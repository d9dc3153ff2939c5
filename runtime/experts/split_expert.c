#include "runtime/experts/split_expert.h"

#include "base/bounds.h"
#include "base/error.h"
#include "kernels/arithmetic.h"
#include "runtime/network/expert_parts.h"

#include <stdlib.h>

/* So many rows of any type start as aligned as the first. */
enum { ROW_STEP = 16 };

ds4p_status split_expert_open(struct split_expert *split, ds4p_error *error) {
    const char *text = getenv("DS4P_SPLIT_ROWS");
    if (!text || !*text) return DS4P_OK;
    char *end;
    split->forced = strtod(text, &end);
    if (split->forced > 0 && split->forced <= 1 && !*end) return DS4P_OK;
    return fail(error, DS4P_INVALID, "DS4P_SPLIT_ROWS must be above 0 and at most 1, such as 0.5.");
}

void split_expert_lay_out(struct split_expert *split, const struct network *network,
                          struct arena *device, struct arena *shared) {
    size_t bytes = 0, hidden = 0;
    for (const struct moe_layer *layer = network->moe; layer < network->moe + network->paged_layers;
         layer++) {
        ds4p_range ranges[DS4P_MAX_PARTS];
        size_t sum = 0;
        for (uint32_t part = expert_ranges(layer, 0, ranges); part-- > 0;)
            sum += ranges[part].bytes;
        bytes = larger(bytes, sum);
        hidden = larger(hidden, layer->hidden);
    }
    split->tray = arena_take(device, pager_tray_bytes(bytes));
    split->hidden = arena_floats(device, 1, hidden);
    split->host_hidden = arena_floats(shared, 1, hidden);
}

/* ---- Which rows ---- */

double split_expert_most(const struct moe_layer *layer) {
    return 1 - (double)expert_part_bytes(layer->experts[PART_DOWN]) / expert_bytes(layer);
}

/* Else the rows have scales apart from them, or are woven together, and all go to the CPU. */
static bool has_plain_rows(const struct moe_layer *layer) {
    const struct file_tensor *gate = layer->experts[PART_GATE], *up = layer->experts[PART_UP];
    return !gate->planar.values && !up->planar.values && !up->values_skip;
}

void split_expert_plan(struct split_expert *split, const struct moe_layer *layer, double share) {
    size_t steps = (size_t)lround(share / split_expert_most(layer) * layer->hidden / ROW_STEP);
    split->layer = layer;
    split->cpu_rows =
        has_plain_rows(layer) ? smaller(larger(steps, 1) * ROW_STEP, layer->hidden) : layer->hidden;
}

double split_expert_share(const struct split_expert *split) {
    return split_expert_most(split->layer) * split->cpu_rows / split->layer->hidden;
}

static const float *bias_from(const float *table, uint32_t expert, uint32_t hidden, uint32_t row) {
    return table ? bias_row(table, expert, hidden) + row : NULL;
}

/* The hidden values from `first` up to `end`, into their places in `values`. */
static struct op some_rows(const struct split_expert *split, const struct experts_op *work,
                           struct expert_job job, uint32_t first, uint32_t end, float *values) {
    struct op op = {.kind = OP_EXPERTS, .arithmetic = ARITHMETIC_DECODE, .experts = *work};
    struct experts_op *rows = &op.experts;
    rows->x += (size_t)split->use / work->top_k * work->width;
    rows->out = values + first;
    rows->uses = NULL;
    rows->tokens = rows->top_k = rows->job_count = 1;
    rows->hidden = end - first;
    rows->ends_at_hidden = true;
    rows->biases.gate = bias_from(work->biases.gate, job.expert, work->hidden, first);
    rows->biases.up = bias_from(work->biases.up, job.expert, work->hidden, first);
    job.gate = (const char *)job.gate + first * type_bytes(work->gate_type, work->width);
    job.up = (const char *)job.up + first * type_bytes(work->up_type, work->width);
    job.first = job.expert = 0;
    job.count = 1;
    rows->jobs[0] = job;
    return op;
}

/* ---- Computing ---- */

struct op split_expert_on_host(struct split_expert *split, const struct op *work,
                               struct expert_job job) {
    split->use = work->experts.uses[job.first];
    struct op op = some_rows(split, &work->experts, job, 0, split->cpu_rows, split->host_hidden);
    op.scratch = work->scratch;
    return op;
}

void split_expert_send(struct split_expert *split, struct step *step, ds4p_lease *lease,
                       const ds4p_expert *expert) {
    const struct moe_layer *layer = split->layer;
    ds4p_range ranges[DS4P_MAX_PARTS];
    uint64_t heads[DS4P_MAX_PARTS] = {0};
    const void *parts[DS4P_MAX_PARTS];
    uint32_t of_down = layer->experts[PART_DOWN]->planar.scales ? 2 : 1;
    for (uint32_t part = expert_ranges(layer, expert->id, ranges) - of_down; part-- > 0;)
        heads[part] = ranges[part].bytes * split->cpu_rows / layer->hidden;
    if (step_ok(step) &&
        lease_fill_tray(lease, expert, heads, split->tray, parts, &step->error) == DS4P_OK)
        split->job = expert_job_of(layer, expert->id, parts);
}

void split_expert_start(const struct split_expert *split, struct step *step, ds4p_lease *lease,
                        const struct experts_op *work) {
    if (!split->cpu_rows || !step_ok(step)) return;
    step_release(step);
    step_check(step, lease_order_after_tray(lease, step->stream));
    if (split->cpu_rows == work->hidden) return;
    struct op op = some_rows(split, work, split->job, split->cpu_rows, work->hidden, split->hidden);
    step_launch(step, &op);
}

void split_expert_finish(struct split_expert *split, struct step *step,
                         const struct experts_op *work) {
    if (!split->cpu_rows) return;
    step_move(step, split->host_hidden, split->hidden, split->cpu_rows);
    struct product down = {down_of(work, &split->job),
                           work->out + (size_t)split->use * work->width};
    step_launch(step,
                &(struct op){.kind = OP_MATMUL,
                             .matmul = {.x = split->hidden,
                                        .tokens = 1,
                                        .groups = 1,
                                        .scale = 1,
                                        .count = 1,
                                        .products = {down},
                                        .biases = {bias_row(work->biases.down, split->job.expert,
                                                            work->width)}}});
    split->cpu_rows = 0;
}
