/* Matrix products and experts, cut into tasks. With quantised weights, matrix arithmetic is the
 * same as decode's here.
 *
 * A task takes a run of rows small enough to stay in cache, and passes its inputs over them a
 * batch at a time. */
#include "kernels/cpu/operations.h"
#include "kernels/cpu/planar.h"

#include <string.h>

enum {
    SPAN_TOKENS = 64,          /* in a task, so that a matrix of few rows still spreads */
    GATED_ROWS = RUN_ROWS / 2, /* in a task, which reads two matrices */
    ROUNDING_VALUES = 32768,   /* in a task; sharing fewer costs more than it saves */
};

struct inputs {
    const struct cpu_kernels *kernels;
    const float *values;
    uint32_t cols;
    struct rounded_tile *tiles; /* the same rows rounded, if any weights need that */
    enum arithmetic arithmetic;
};

static struct inputs inputs_of(const struct cpu_kernels *kernels, const struct op *op,
                               const float *values, uint32_t cols, void *room) {
    return (struct inputs){kernels, values, cols, room, op->arithmetic};
}

static bool needs_rounding(const struct inputs *inputs, enum tensor_type weights) {
    return inputs->arithmetic != ARITHMETIC_FLOAT && type_info(weights)->unpack;
}

static struct rounded_tile *rounded_row(const struct inputs *inputs, size_t row) {
    return inputs->tiles + row * tasks_for(inputs->cols, TILE_VALUES);
}

static void round_row(const struct inputs *inputs, size_t row) {
    inputs->kernels->round(inputs->values + row * inputs->cols, inputs->cols,
                           rounded_row(inputs, row));
}

struct rounding {
    const struct inputs *inputs;
    uint32_t rows, rows_per_task;
};

static void rounding_task(void *context, uint32_t index) {
    const struct rounding *rounding = context;
    uint32_t first = index * rounding->rows_per_task;
    uint32_t count = task_items(rounding->rows, first, rounding->rows_per_task);
    for (uint32_t i = 0; i < count; i++) round_row(rounding->inputs, first + i);
}

static void round_rows(struct pool *pool, const struct inputs *inputs, uint32_t rows) {
    struct rounding rounding = {inputs, rows, tasks_for(ROUNDING_VALUES, inputs->cols)};
    pool_run(pool, tasks_for(rows, rounding.rows_per_task), rounding_task, &rounding);
}

struct run {
    struct matrix matrix;
    uint32_t first, rows;
};

/* out[i][r] = row r of `run` . input rows[i] */
static void multiply(const struct run *run, const struct inputs *inputs, const uint32_t *rows,
                     uint32_t count, float out[][RUN_ROWS]) {
    const struct cpu_kernels *kernels = inputs->kernels;
    struct matrix weights = run->matrix;
    struct batch batch = {.count = count, .eight_sums = inputs->arithmetic == ARITHMETIC_MATRIX};
    bool rounds = needs_rounding(inputs, weights.type);
    for (uint32_t i = 0; i < count; i++)
        batch.inputs[i] = rounds ? (const void *)rounded_row(inputs, rows[i])
                                 : inputs->values + (size_t)rows[i] * inputs->cols;
    if (weights.planar.values) {
        multiply_planar(kernels, &weights, run->first, run->rows, &batch, out);
        return;
    }
    weights.data =
        (const uint8_t *)weights.data + run->first * type_bytes(weights.type, weights.cols);
    weights.rows = run->rows;
    (rounds ? kernels->multiply_rounded : kernels->multiply_floats)(&weights, &batch, out);
}

static void add_bias(const float *bias, uint32_t first, uint32_t rows, uint32_t count,
                     float dots[][RUN_ROWS]) {
    for (uint32_t i = 0; bias && i < count; i++)
        for (uint32_t r = 0; r < rows; r++) dots[i][r] += bias[first + r];
}

struct matmul {
    const struct matmul_op *op;
    struct inputs inputs; /* row token * groups + group */
    uint32_t runs;        /* of all products */
};

static uint32_t runs_per_group(const struct matmul_op *op, const struct product *product) {
    return tasks_for(product->weights.rows / op->groups, RUN_ROWS);
}

static void store_results(const struct matmul_op *op, const float *dots, uint32_t count,
                          float *out) {
    for (uint32_t r = 0; r < count; r++)
        out[r] = op->accumulate ? out[r] + op->scale * dots[r] : op->scale * dots[r];
}

static void matmul_task(void *context, uint32_t index) {
    const struct matmul *matmul = context;
    const struct matmul_op *op = matmul->op;
    const struct product *product = op->products;
    uint32_t number = index % matmul->runs, runs;
    for (; number >= (runs = runs_per_group(op, product)) * op->groups; product++)
        number -= runs * op->groups;

    uint32_t group = number / runs, group_rows = product->weights.rows / op->groups;
    uint32_t within = number % runs * RUN_ROWS, first = group * group_rows + within;
    struct run run = {product->weights, first, task_items(group_rows, within, RUN_ROWS)};

    uint32_t token = index / matmul->runs * SPAN_TOKENS;
    for (uint32_t end = token + task_items(op->tokens, token, SPAN_TOKENS); token < end;) {
        uint32_t rows[BATCH_INPUTS], count = task_items(end, token, BATCH_INPUTS);
        float dots[BATCH_INPUTS][RUN_ROWS];
        for (uint32_t i = 0; i < count; i++) rows[i] = (token + i) * op->groups + group;
        multiply(&run, &matmul->inputs, rows, count, dots);
        add_bias(op->biases[product - op->products], first, run.rows, count, dots);
        for (uint32_t i = 0; i < count; i++, token++)
            store_results(op, dots[i], run.rows,
                          product->out + (size_t)token * product->weights.rows + first);
    }
}

void cpu_matmul(struct pool *pool, const struct cpu_kernels *kernels, const struct op *work) {
    const struct matmul_op *op = &work->matmul;
    struct matmul matmul = {
        .op = op,
        .inputs = inputs_of(kernels, work, op->x, op->products[0].weights.cols, work->scratch),
    };
    bool rounds = false;
    for (uint32_t p = 0; p < op->count; p++) {
        matmul.runs += runs_per_group(op, &op->products[p]) * op->groups;
        rounds |= needs_rounding(&matmul.inputs, op->products[p].weights.type);
    }
    if (rounds) round_rows(pool, &matmul.inputs, op->tokens * op->groups);
    pool_run(pool, matmul.runs * tasks_for(op->tokens, SPAN_TOKENS), matmul_task, &matmul);
}

struct experts {
    const struct experts_op *op;
    struct inputs x;      /* a row for each token */
    struct inputs hidden; /* a row for each use */
    float *hidden_values;
};

static uint32_t use_of(const struct experts_op *op, const struct expert_job *job, uint32_t i) {
    return op->uses ? op->uses[job->first + i] : job->first + i;
}

static void gate_and_up_task(void *context, uint32_t index) {
    const struct experts *experts = context;
    const struct experts_op *op = experts->op;
    uint32_t runs = tasks_for(op->hidden, GATED_ROWS);
    const struct expert_job *job = &op->jobs[index / runs];
    uint32_t first = index % runs * GATED_ROWS, rows = task_items(op->hidden, first, GATED_ROWS);
    struct run gate = {gate_of(op, job), first, rows}, up = {up_of(op, job), first, rows};

    for (uint32_t done = 0; done < job->count; done += BATCH_INPUTS) {
        uint32_t tokens[BATCH_INPUTS], count = task_items(job->count, done, BATCH_INPUTS);
        float g[BATCH_INPUTS][RUN_ROWS], u[BATCH_INPUTS][RUN_ROWS];
        for (uint32_t i = 0; i < count; i++) tokens[i] = use_of(op, job, done + i) / op->top_k;
        multiply(&gate, &experts->x, tokens, count, g);
        multiply(&up, &experts->x, tokens, count, u);
        add_bias(bias_row(op->biases.gate, job->expert, op->hidden), first, rows, count, g);
        add_bias(bias_row(op->biases.up, job->expert, op->hidden), first, rows, count, u);
        for (uint32_t i = 0; i < count; i++) {
            float *h = experts->hidden_values + (size_t)use_of(op, job, done + i) * op->hidden;
            experts->x.kernels->activate(op->activation, g[i], u[i], op->limit, rows, h + first);
        }
    }
}

static void round_hidden_task(void *context, uint32_t index) {
    const struct experts *experts = context;
    const struct expert_job *job = &experts->op->jobs[index];
    for (uint32_t i = 0; i < job->count; i++)
        round_row(&experts->hidden, use_of(experts->op, job, i));
}

static void down_task(void *context, uint32_t index) {
    const struct experts *experts = context;
    const struct experts_op *op = experts->op;
    uint32_t runs = tasks_for(op->width, RUN_ROWS);
    const struct expert_job *job = &op->jobs[index / runs];
    uint32_t first = index % runs * RUN_ROWS, rows = task_items(op->width, first, RUN_ROWS);
    struct run down = {down_of(op, job), first, rows};

    for (uint32_t done = 0; done < job->count; done += BATCH_INPUTS) {
        uint32_t uses[BATCH_INPUTS], count = task_items(job->count, done, BATCH_INPUTS);
        float y[BATCH_INPUTS][RUN_ROWS];
        for (uint32_t i = 0; i < count; i++) uses[i] = use_of(op, job, done + i);
        multiply(&down, &experts->hidden, uses, count, y);
        add_bias(bias_row(op->biases.down, job->expert, op->width), first, rows, count, y);
        for (uint32_t i = 0; i < count; i++)
            memcpy(op->out + (size_t)uses[i] * op->width + first, y[i], rows * sizeof(float));
    }
}

void cpu_experts(struct pool *pool, const struct cpu_kernels *kernels, const struct op *work) {
    const struct experts_op *op = &work->experts;
    /* Scratch holds x rounded, then the hidden rows rounded, then those rows as floats. */
    struct experts experts = {.op = op,
                              .x = inputs_of(kernels, work, op->x, op->width, work->scratch)};
    experts.hidden =
        inputs_of(kernels, work, NULL, op->hidden, rounded_row(&experts.x, op->tokens));
    experts.hidden_values = (float *)rounded_row(&experts.hidden, (size_t)op->tokens * op->top_k);
    if (op->ends_at_hidden) experts.hidden_values = op->out;
    experts.hidden.values = experts.hidden_values;

    if (needs_rounding(&experts.x, op->gate_type) || needs_rounding(&experts.x, op->up_type))
        round_rows(pool, &experts.x, op->tokens);
    pool_run(pool, op->job_count * tasks_for(op->hidden, GATED_ROWS), gate_and_up_task, &experts);
    if (op->ends_at_hidden) return;
    if (needs_rounding(&experts.hidden, op->down_type))
        pool_run(pool, op->job_count, round_hidden_task, &experts);
    pool_run(pool, op->job_count * tasks_for(op->width, RUN_ROWS), down_task, &experts);
}
