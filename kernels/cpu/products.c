/* Matrix products and experts, cut into tasks. With quantised weights, matrix arithmetic is the
 * same as decode's here.
 *
 * Neighbouring tasks are joined into a run of rows small enough to stay in cache, and the inputs
 * pass over that a batch at a time. */
#include "kernels/cpu/operations.h"
#include "kernels/cpu/planar.h"

#include <string.h>

enum {
    TASK_TOKENS = 64,       /* so that a matrix of few rows still spreads */
    TASK_BYTES = 16384,     /* of weights, about two microseconds: threads end that close */
    ROUNDING_VALUES = 8192, /* in a task; sharing fewer costs more than it saves */
    CACHE_LINE = 64,
};

struct inputs {
    const struct cpu_kernels *kernels;
    const float *values;
    uint32_t cols;
    struct rounded_tile *tiles; /* the same rows rounded, if any weights need that */
    enum arithmetic arithmetic;
    bool tailored; /* for kernels->tailored */
};

static struct inputs inputs_of(const struct cpu_kernels *kernels, const struct op *op,
                               const float *values, uint32_t cols, void *room) {
    return (struct inputs){kernels, values,         cols,
                           room,    op->arithmetic, kernels->tailored.round != NULL};
}

static bool needs_rounding(const struct inputs *inputs, enum tensor_type weights) {
    return inputs->arithmetic != ARITHMETIC_FLOAT && type_info(weights)->unpack;
}

/* Notes that such weights read the inputs, and returns whether they need them rounded. */
static bool add_reader(struct inputs *inputs, enum tensor_type weights) {
    bool rounds = needs_rounding(inputs, weights);
    if (rounds && weights != inputs->kernels->tailored.type) inputs->tailored = false;
    return rounds;
}

static struct rounded_tile *rounded_row(const struct inputs *inputs, size_t row) {
    return inputs->tiles + row * tasks_for(inputs->cols, TILE_VALUES);
}

static void round_row(const struct inputs *inputs, size_t row) {
    rounding_kernel *kernel =
        inputs->tailored ? inputs->kernels->tailored.round : inputs->kernels->round;
    kernel(inputs->values + row * inputs->cols, inputs->cols, rounded_row(inputs, row));
}

struct run {
    struct matrix matrix;
    uint32_t first, rows;
};

static const uint8_t *weights_of(const struct run *run) {
    return (const uint8_t *)run->matrix.data +
           run->first * type_bytes(run->matrix.type, run->matrix.cols);
}

static void prefetch_run(struct run run) {
    if (run.matrix.planar.values) return;
    const uint8_t *weights = weights_of(&run);
    size_t bytes = type_bytes(run.matrix.type, (size_t)run.rows * run.matrix.cols);
    for (size_t i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch(weights + i, 0, 2);
}

/* Matrices of equal height, cut into tasks one after another. */
struct cutting {
    uint32_t rows, task_rows, tasks; /* of one matrix */
};

/* With many inputs, only a whole run repays bringing each into the cache. */
static struct cutting cutting_of(uint32_t rows, size_t row_bytes, uint32_t inputs) {
    uint32_t task_rows = inputs > 2 * DECODE_MAX_TOKENS ? RUN_ROWS : GROUP_ROWS;
    while (task_rows < RUN_ROWS && task_rows * row_bytes < TASK_BYTES) task_rows *= 2;
    return (struct cutting){rows, task_rows, tasks_for(rows, task_rows)};
}

struct piece {
    uint32_t matrix, first, rows, tasks;
};

/* The run that starts with task `first`, and has as many as it can of the `count` from there. */
static struct piece piece_at(struct cutting cutting, uint32_t first, uint32_t count) {
    uint32_t row = first % cutting.tasks * cutting.task_rows, rows = count * cutting.task_rows;
    rows = task_items(cutting.rows, row, rows < RUN_ROWS ? rows : RUN_ROWS);
    return (struct piece){first / cutting.tasks, row, rows, tasks_for(rows, cutting.task_rows)};
}

/* TSan takes ranges far faster than it would follow the product's own loop. */
static void show_reads_to_tsan(const struct matrix *run, const struct batch *batch) {
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
    size_t input_bytes = tasks_for(run->cols, TILE_VALUES) * sizeof(struct rounded_tile);
    __builtin___tsan_read_range((void *)run->data, run->rows * type_bytes(run->type, run->cols));
    for (uint32_t i = 0; i < batch->count; i++)
        __builtin___tsan_read_range((void *)batch->inputs[i], input_bytes);
#else
    (void)run, (void)batch;
#endif
}

static void multiply_rounded(const struct run *run, const struct inputs *inputs,
                             const uint32_t *rows, uint32_t count, float out[][RUN_ROWS]) {
    struct matrix weights = run->matrix;
    size_t row_bytes = type_bytes(weights.type, weights.cols);
    struct batch batch; /* clearing it would take as long as a short row's product */
    batch.count = count;
    batch.bytes_after_run = row_bytes * (weights.rows - run->first - run->rows);
    for (uint32_t i = 0; i < count; i++) batch.inputs[i] = rounded_row(inputs, rows[i]);
    weights.data = (const uint8_t *)weights.data + run->first * row_bytes;
    weights.rows = run->rows;
    show_reads_to_tsan(&weights, &batch);
    const struct cpu_kernels *kernels = inputs->kernels;
    (inputs->tailored ? kernels->tailored.multiply : kernels->multiply_rounded)(&weights, &batch,
                                                                                out);
}

static void multiply_floats(const struct run *run, const struct inputs *inputs,
                            const uint32_t *rows, uint32_t count, float out[][RUN_ROWS]) {
    struct matrix weights = run->matrix;
    struct batch batch = {.count = count, .eight_sums = inputs->arithmetic == ARITHMETIC_MATRIX};
    for (uint32_t i = 0; i < count; i++)
        batch.inputs[i] = inputs->values + (size_t)rows[i] * inputs->cols;
    if (weights.planar.values) {
        multiply_planar(inputs->kernels, &weights, run->first, run->rows, &batch, out);
        return;
    }
    weights.data = weights_of(run);
    weights.rows = run->rows;
    inputs->kernels->multiply_floats(&weights, &batch, out);
}

/* out[i][r] = row r of `run` . input rows[i] */
static void multiply(const struct run *run, const struct inputs *inputs, const uint32_t *rows,
                     uint32_t count, float out[][RUN_ROWS]) {
    if (needs_rounding(inputs, run->matrix.type))
        multiply_rounded(run, inputs, rows, count, out);
    else
        for (uint32_t i = 0; i < count; i += FLOAT_BATCH_INPUTS)
            multiply_floats(run, inputs, rows + i, task_items(count, i, FLOAT_BATCH_INPUTS),
                            out + i);
}

/* Results go to lines that are in RAM or in another core's cache. */
static void prefetch_results(const float *first, uint32_t count) {
    __builtin_prefetch(first, 1);
    __builtin_prefetch(first + count / 2, 1);
    __builtin_prefetch(first + count - 1, 1);
}

static void add_bias(const float *bias, uint32_t first, uint32_t rows, uint32_t count,
                     float dots[][RUN_ROWS]) {
    for (uint32_t i = 0; bias && i < count; i++)
        for (uint32_t r = 0; r < rows; r++) dots[i][r] += bias[first + r];
}

struct matmul {
    const struct matmul_op *op;
    struct inputs inputs;                         /* row token * groups + group */
    struct cutting cuttings[MATMUL_MAX_PRODUCTS]; /* of each product's groups */
    uint32_t tasks;                               /* of all products, for TASK_TOKENS */
    uint32_t rows_to_round;                       /* in a task */
};

static void round_matmul_inputs(void *context, uint32_t first, uint32_t count) {
    const struct matmul *matmul = context;
    uint32_t row = first * matmul->rows_to_round, rows = matmul->op->tokens * matmul->op->groups;
    for (uint32_t end = row + task_items(rows, row, count * matmul->rows_to_round); row < end;
         row++)
        round_row(&matmul->inputs, row);
}

struct product_piece {
    struct run run;
    uint32_t product, group, token, tasks;
};

static struct product_piece product_piece_at(const struct matmul *matmul, uint32_t first,
                                             uint32_t count) {
    const struct matmul_op *op = matmul->op;
    uint32_t task = first % matmul->tasks, p = 0;
    for (; task >= matmul->cuttings[p].tasks * op->groups; p++)
        task -= matmul->cuttings[p].tasks * op->groups;
    struct piece piece = piece_at(matmul->cuttings[p], task, count);
    uint32_t row = piece.matrix * matmul->cuttings[p].rows + piece.first;
    return (struct product_piece){.run = {op->products[p].weights, row, piece.rows},
                                  .product = p,
                                  .group = piece.matrix,
                                  .token = first / matmul->tasks * TASK_TOKENS,
                                  .tasks = piece.tasks};
}

static void prefetch_product(void *context, uint32_t task) {
    prefetch_run(product_piece_at(context, task, 1).run);
}

static void store_results(const struct matmul_op *op, const float *dots, uint32_t count,
                          float *out) {
    for (uint32_t r = 0; r < count; r++)
        out[r] = op->accumulate ? out[r] + op->scale * dots[r] : op->scale * dots[r];
}

static void multiply_piece(const struct matmul *matmul, const struct product_piece *piece) {
    const struct matmul_op *op = matmul->op;
    const struct run *run = &piece->run;
    float *out = op->products[piece->product].out + run->first;
    uint32_t token = piece->token;
    for (uint32_t end = token + task_items(op->tokens, token, TASK_TOKENS); token < end;) {
        uint32_t rows[BATCH_INPUTS], count = task_items(end, token, BATCH_INPUTS);
        float dots[BATCH_INPUTS][RUN_ROWS];
        for (uint32_t i = 0; i < count; i++) {
            rows[i] = (token + i) * op->groups + piece->group;
            prefetch_results(out + (size_t)(token + i) * run->matrix.rows, run->rows);
        }
        multiply(run, &matmul->inputs, rows, count, dots);
        add_bias(op->biases[piece->product], run->first, run->rows, count, dots);
        for (uint32_t i = 0; i < count; i++, token++)
            store_results(op, dots[i], run->rows, out + (size_t)token * run->matrix.rows);
    }
}

static void multiply_products(void *context, uint32_t first, uint32_t count) {
    for (uint32_t end = first + count; first < end;) {
        struct product_piece piece = product_piece_at(context, first, end - first);
        multiply_piece(context, &piece);
        first += piece.tasks;
    }
}

void cpu_matmul(struct pool *pool, const struct cpu_kernels *kernels, const struct op *work) {
    const struct matmul_op *op = &work->matmul;
    uint32_t cols = op->products[0].weights.cols;
    struct matmul matmul = {.op = op,
                            .inputs = inputs_of(kernels, work, op->x, cols, work->scratch),
                            .rows_to_round = tasks_for(ROUNDING_VALUES, cols)};
    bool rounds = false;
    for (uint32_t p = 0; p < op->count; p++) {
        const struct matrix *weights = &op->products[p].weights;
        matmul.cuttings[p] =
            cutting_of(weights->rows / op->groups, type_bytes(weights->type, cols), op->tokens);
        matmul.tasks += matmul.cuttings[p].tasks * op->groups;
        rounds |= add_reader(&matmul.inputs, weights->type);
    }
    const struct stage stages[] = {
        {rounds ? tasks_for(op->tokens * op->groups, matmul.rows_to_round) : 0, round_matmul_inputs,
         NULL},
        {matmul.tasks * tasks_for(op->tokens, TASK_TOKENS), multiply_products, prefetch_product}};
    pool_run_stages(pool, stages, 2, &matmul);
}

/* Only tokens that a job uses are rounded; beyond this many, with their neighbours. */
enum { TOKEN_GROUPS = 256 };

struct experts {
    const struct experts_op *op;
    struct inputs x;      /* a row for each token */
    struct inputs hidden; /* a row for each use */
    float *hidden_values;
    struct cutting gated, down;
    uint32_t group_tokens;
    uint8_t used_groups[TOKEN_GROUPS];
};

static uint32_t use_of(const struct experts_op *op, const struct expert_job *job, uint32_t i) {
    return op->uses ? op->uses[job->first + i] : job->first + i;
}

/* Lists the groups that hold a token of some job, and returns their number. */
static uint32_t find_used_groups(struct experts *experts) {
    const struct experts_op *op = experts->op;
    bool used[TOKEN_GROUPS] = {0};
    uint32_t count = 0;
    for (const struct expert_job *job = op->jobs; job < op->jobs + op->job_count; job++)
        for (uint32_t i = 0; i < job->count; i++) {
            uint32_t group = use_of(op, job, i) / (op->top_k * experts->group_tokens);
            if (!used[group]) experts->used_groups[count++] = (uint8_t)group;
            used[group] = true;
        }
    return count;
}

static void round_tokens(void *context, uint32_t first, uint32_t count) {
    const struct experts *experts = context;
    for (uint32_t task = first; task < first + count; task++) {
        uint32_t token = experts->used_groups[task] * experts->group_tokens;
        uint32_t tokens = task_items(experts->op->tokens, token, experts->group_tokens);
        for (uint32_t i = 0; i < tokens; i++) round_row(&experts->x, token + i);
    }
}

static void prefetch_gate_and_up(void *context, uint32_t task) {
    const struct experts *experts = context;
    struct piece piece = piece_at(experts->gated, task, 1);
    const struct expert_job *job = &experts->op->jobs[piece.matrix];
    prefetch_run((struct run){gate_of(experts->op, job), piece.first, piece.rows});
    prefetch_run((struct run){up_of(experts->op, job), piece.first, piece.rows});
}

static void gate_and_up_piece(const struct experts *experts, struct piece piece) {
    const struct experts_op *op = experts->op;
    const struct expert_job *job = &op->jobs[piece.matrix];
    uint32_t first = piece.first, rows = piece.rows;
    struct run gate = {gate_of(op, job), first, rows}, up = {up_of(op, job), first, rows};

    for (uint32_t done = 0; done < job->count; done += BATCH_INPUTS) {
        uint32_t tokens[BATCH_INPUTS], count = task_items(job->count, done, BATCH_INPUTS);
        float g[BATCH_INPUTS][RUN_ROWS], u[BATCH_INPUTS][RUN_ROWS], *h[BATCH_INPUTS];
        for (uint32_t i = 0; i < count; i++) {
            uint32_t use = use_of(op, job, done + i);
            tokens[i] = use / op->top_k;
            h[i] = experts->hidden_values + (size_t)use * op->hidden + first;
            prefetch_results(h[i], rows);
        }
        multiply(&gate, &experts->x, tokens, count, g);
        multiply(&up, &experts->x, tokens, count, u);
        add_bias(bias_row(op->biases.gate, job->expert, op->hidden), first, rows, count, g);
        add_bias(bias_row(op->biases.up, job->expert, op->hidden), first, rows, count, u);
        for (uint32_t i = 0; i < count; i++)
            experts->x.kernels->activate(op->activation, g[i], u[i], op->limit, rows, h[i]);
    }
}

static void gate_and_up(void *context, uint32_t first, uint32_t count) {
    const struct experts *experts = context;
    for (uint32_t end = first + count; first < end;) {
        struct piece piece = piece_at(experts->gated, first, end - first);
        gate_and_up_piece(experts, piece);
        first += piece.tasks;
    }
}

/* A task for each use, job by job. */
static void round_hidden(void *context, uint32_t first, uint32_t count) {
    const struct experts *experts = context;
    const struct expert_job *job = experts->op->jobs;
    for (uint32_t i = first; count > 0; count--, i++) {
        for (; i >= job->count; job++) i -= job->count;
        round_row(&experts->hidden, use_of(experts->op, job, i));
    }
}

static void prefetch_down(void *context, uint32_t task) {
    const struct experts *experts = context;
    struct piece piece = piece_at(experts->down, task, 1);
    const struct expert_job *job = &experts->op->jobs[piece.matrix];
    prefetch_run((struct run){down_of(experts->op, job), piece.first, piece.rows});
}

static void down_piece(const struct experts *experts, struct piece piece) {
    const struct experts_op *op = experts->op;
    const struct expert_job *job = &op->jobs[piece.matrix];
    uint32_t first = piece.first, rows = piece.rows;
    struct run run = {down_of(op, job), first, rows};

    for (uint32_t done = 0; done < job->count; done += BATCH_INPUTS) {
        uint32_t uses[BATCH_INPUTS], count = task_items(job->count, done, BATCH_INPUTS);
        float y[BATCH_INPUTS][RUN_ROWS];
        for (uint32_t i = 0; i < count; i++) {
            uses[i] = use_of(op, job, done + i);
            prefetch_results(op->out + (size_t)uses[i] * op->width + first, rows);
        }
        multiply(&run, &experts->hidden, uses, count, y);
        add_bias(bias_row(op->biases.down, job->expert, op->width), first, rows, count, y);
        for (uint32_t i = 0; i < count; i++)
            memcpy(op->out + (size_t)uses[i] * op->width + first, y[i], rows * sizeof(float));
    }
}

static void down(void *context, uint32_t first, uint32_t count) {
    const struct experts *experts = context;
    for (uint32_t end = first + count; first < end;) {
        struct piece piece = piece_at(experts->down, first, end - first);
        down_piece(experts, piece);
        first += piece.tasks;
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

    uint32_t uses = 0, most_uses = 0;
    for (uint32_t j = 0; j < op->job_count; j++) {
        uses += op->jobs[j].count;
        if (op->jobs[j].count > most_uses) most_uses = op->jobs[j].count;
    }
    experts.gated = cutting_of(op->hidden, 2 * type_bytes(op->gate_type, op->width), most_uses);
    experts.down = cutting_of(op->width, type_bytes(op->down_type, op->hidden), most_uses);
    experts.group_tokens = tasks_for(op->tokens, TOKEN_GROUPS);
    bool rounds = add_reader(&experts.x, op->gate_type);
    rounds |= add_reader(&experts.x, op->up_type);
    const struct stage stages[] = {
        {rounds ? find_used_groups(&experts) : 0, round_tokens, NULL},
        {op->job_count * experts.gated.tasks, gate_and_up, prefetch_gate_and_up},
        {!op->ends_at_hidden && add_reader(&experts.hidden, op->down_type) ? uses : 0, round_hidden,
         NULL},
        {op->job_count * experts.down.tasks, down, prefetch_down}};
    pool_run_stages(pool, stages, op->ends_at_hidden ? 2 : 4, &experts);
}
