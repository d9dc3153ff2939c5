/* Turns OP_MATMUL and OP_EXPERTS into batches. */
#include "kernels/gpu/planar.h"

#include <string.h>

namespace {

/* A matrix, and what is added to its product. */
struct affine {
    matrix weights;
    const float *bias;
};

/* A batch in the making, whose parts may be of both kinds. */
struct mixed_batch : batch {
    planar_parts planes;
};

/* `up` is empty but for FINISH_GATE_UP. */
void add_part(mixed_batch &work, const affine &map, const affine &up, float *out, uint32_t first,
              uint32_t count) {
    const matrix &weights = map.weights;
    if (count == 0 || weights.rows == 0) return;
    work.planes.at[work.count] = {weights.planar, weights.scaling.scales, up.weights.scaling.scales,
                                  weights.scaling.factor, up.weights.scaling.factor};
    batch_part &part = work.parts[work.count++];
    part.weights = (const uint8_t *)weights.data;
    part.up = (const uint8_t *)up.weights.data;
    part.bias = map.bias;
    part.up_bias = up.bias;
    part.out = out;
    part.type = weights.type;
    part.rows = weights.rows / work.groups;
    part.first = first;
    part.count = count;
    part.task_rows = part.up ? 1 : 2;
}

device_fault measure_rows(batch &work) {
    for (uint32_t i = 0; i < work.count; i++) {
        weight_layout layout = layout_of(work.parts[i].type);
        if (layout.block_values == 0) return "the GPU backend cannot multiply weights of this type";
        work.parts[i].row_bytes = work.cols / layout.block_values * layout.block_bytes;
    }
    return nullptr;
}

device_fault multiply_blocks(const queue &on, batch &work, arithmetic kind, void *scratch) {
    TRY(measure_rows(work));
    if (work.count == 0) return nullptr;
    if (kind == ARITHMETIC_MATRIX) return multiply_matrices(on, work, scratch);
    if (kind == ARITHMETIC_DECODE && !on.portable_vectors && suits_vector_kernel(work))
        return multiply_vectors(on, work);
    if (kind == ARITHMETIC_DECODE && !on.portable_vectors && suits_rows_kernel(work))
        return multiply_rows(on, work, scratch);
    return multiply_tiles(on, work, kind != ARITHMETIC_FLOAT, scratch);
}

device_fault multiply(const queue &on, mixed_batch &work, arithmetic kind, void *scratch) {
    uint32_t planar_count = 0;
    for (uint32_t i = 0; i < work.count; i++) planar_count += work.planes.at[i].form.values != 0;
    if (planar_count == 0) return multiply_blocks(on, work, kind, scratch);

    batch blocks = work, planars = work;
    blocks.count = planars.count = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        bool is_planar = work.planes.at[i].form.values != 0;
        if (is_planar) work.planes.at[planars.count] = work.planes.at[i];
        batch &own = is_planar ? planars : blocks;
        own.parts[own.count++] = work.parts[i];
    }
    TRY(multiply_blocks(on, blocks, kind, scratch));
    return kind == ARITHMETIC_MATRIX ? multiply_planar_matrices(on, planars, work.planes, scratch)
                                     : multiply_planar(on, planars, work.planes);
}

/* An experts_op's scratch holds the hidden rows, then the rounded input of the current stage. */
float *hidden_rows(const op &work) {
    return work.experts.ends_at_hidden ? work.experts.out : (float *)work.scratch;
}

void *stage_scratch(const op &work) {
    const experts_op &experts = work.experts;
    return (float *)work.scratch + (size_t)experts.tokens * experts.top_k * experts.hidden;
}

mixed_batch experts_batch(const experts_op &experts, finish finishing) {
    mixed_batch stage = {};
    stage.uses = experts.uses;
    stage.groups = 1;
    stage.finishing = finishing;
    stage.scale = 1;
    stage.activating = experts.activation;
    stage.limit = experts.limit;
    return stage;
}

bool is_placed_in_rows(const experts_op &experts) {
    return experts.places && experts.tokens > 1;
}

uint32_t jobs_in(const experts_op &experts) {
    return experts.places ? is_placed_in_rows(experts) ? 1 : experts.top_k : experts.job_count;
}

/* Placed experts are not known here, so any address that is as aligned stands for their matrices.
 * One token has a job for each use. Several have one for all, which the kernel divides. */
expert_job job_of(const experts_op &experts, uint32_t index) {
    if (!experts.places) return experts.jobs[index];
    expert_job job = {};
    job.gate = job.up = job.down = experts.x;
    job.first = index;
    job.count = is_placed_in_rows(experts) ? experts.tokens * experts.top_k : 1;
    return job;
}

mixed_batch hidden_batch(const op &work, finish finishing) {
    const experts_op &experts = work.experts;
    mixed_batch stage = experts_batch(experts, finishing);
    stage.x = experts.x;
    stage.inputs = experts.tokens;
    stage.uses_per_input = experts.top_k;
    stage.cols = experts.width;
    for (uint32_t i = 0; i < jobs_in(experts); i++) {
        expert_job job = job_of(experts, i);
        affine gate = {gate_of(&experts, &job),
                       bias_row(experts.biases.gate, job.expert, experts.hidden)};
        affine up = {up_of(&experts, &job),
                     bias_row(experts.biases.up, job.expert, experts.hidden)};
        add_part(stage, finishing == FINISH_AFTER_GATE ? up : gate,
                 finishing == FINISH_GATE_UP ? up : affine{}, hidden_rows(work), job.first,
                 job.count);
    }
    return stage;
}

mixed_batch down_batch(const op &work) {
    const experts_op &experts = work.experts;
    mixed_batch stage = experts_batch(experts, FINISH_STORE);
    stage.x = hidden_rows(work);
    stage.inputs = experts.tokens * experts.top_k;
    stage.uses_per_input = 1;
    stage.cols = experts.hidden;
    for (uint32_t i = 0; i < jobs_in(experts); i++) {
        expert_job job = job_of(experts, i);
        affine down = {down_of(&experts, &job),
                       bias_row(experts.biases.down, job.expert, experts.width)};
        add_part(stage, down, {}, experts.out, job.first, job.count);
    }
    return stage;
}

mixed_batch matmul_batch(const matmul_op &matmul) {
    mixed_batch products = {};
    products.x = matmul.x;
    products.inputs = matmul.tokens;
    products.uses_per_input = 1;
    products.groups = matmul.groups;
    products.cols = matmul.products[0].weights.cols;
    products.finishing = matmul.accumulate ? FINISH_ADD : FINISH_STORE;
    products.scale = matmul.scale;
    for (uint32_t i = 0; i < matmul.count; i++)
        add_part(products, {matmul.products[i].weights, matmul.biases[i]}, {},
                 matmul.products[i].out, 0, matmul.tokens);
    return products;
}

/* Whether multiply() would give all of it to the vector kernel, or for several tokens to the rows
 * kernel. */
bool is_for_one_kernel(mixed_batch &work, arithmetic kind, uint32_t tokens) {
    for (uint32_t i = 0; i < work.count; i++)
        if (work.planes.at[i].form.values) return false;
    return kind == ARITHMETIC_DECODE && work.count > 0 && !measure_rows(work) &&
           (tokens == 1 ? suits_vector_kernel(work) : suits_rows_kernel(work));
}

device_fault run_stage(const queue &on, const op &work, mixed_batch stage, placed_matrix matrix) {
    const experts_op &experts = work.experts;
    if (!experts.places) return multiply(on, stage, work.arithmetic, stage_scratch(work));
    if (on.portable_vectors || stage.uses || experts.tokens * experts.top_k > PLACED_MAX_USES ||
        !is_for_one_kernel(stage, work.arithmetic, experts.tokens))
        return "the GPU backend cannot take these experts from their places";
    detours elsewhere = {nullptr, experts.places, matrix};
    return experts.tokens == 1 ? multiply_vectors(on, stage, elsewhere)
                               : multiply_placed_rows(on, stage, elsewhere);
}

bool pairs_gate_and_up(const experts_op &experts) {
    return experts.gate_type == experts.up_type &&
           memcmp(&experts.gate_planar, &experts.up_planar, sizeof(planar)) == 0;
}

device_fault to_hidden(const queue &on, const op &work) {
    if (pairs_gate_and_up(work.experts))
        return run_stage(on, work, hidden_batch(work, FINISH_GATE_UP), PLACED_GATE);
    TRY(run_stage(on, work, hidden_batch(work, FINISH_STORE), PLACED_GATE));
    return run_stage(on, work, hidden_batch(work, FINISH_AFTER_GATE), PLACED_UP);
}

} // namespace

device_fault launch_matmul(const queue &on, const op &work) {
    mixed_batch products = matmul_batch(work.matmul);
    return multiply(on, products, work.arithmetic, work.scratch);
}

device_fault launch_experts(const queue &on, const op &work) {
    TRY(to_hidden(on, work));
    return work.experts.ends_at_hidden ? nullptr
                                       : run_stage(on, work, down_batch(work), PLACED_DOWN);
}

bool as_single_batch(const op &work, batch &made) {
    bool is_matmul = work.kind == OP_MATMUL;
    const experts_op &experts = work.experts;
    uint32_t tokens = is_matmul ? work.matmul.tokens : experts.tokens;
    if (!is_matmul &&
        (experts.top_k != 1 || experts.uses || experts.places || experts.job_count != 1 ||
         experts.jobs[0].count != tokens || !pairs_gate_and_up(experts)))
        return false;
    mixed_batch whole = is_matmul ? matmul_batch(work.matmul) : hidden_batch(work, FINISH_GATE_UP);
    if (!is_for_one_kernel(whole, work.arithmetic, tokens)) return false;
    made = whole;
    return true;
}

bool can_join_experts(const queue &on, const op &guest, const op &work) {
    const experts_op &experts = work.experts;
    batch own;
    if (on.portable_vectors || guest.kind != OP_MATMUL || experts.ends_at_hidden || experts.uses ||
        !as_single_batch(guest, own))
        return false;
    bool in_rows = is_placed_in_rows(experts);
    if (in_rows ? layout_of(own.parts[0].type).palette != layout_of(experts.down_type).palette
                : own.inputs != 1)
        return false;
    mixed_batch down = down_batch(work);
    return own.count == 1 && own.groups == 1 && own.cols == down.cols &&
           own.finishing == down.finishing && own.scale == down.scale &&
           own.parts[0].out != experts.x && down.count < EXPERTS_MAX_JOBS &&
           is_for_one_kernel(down, work.arithmetic, in_rows ? experts.tokens : 1) &&
           (!in_rows || suits_rows_kernel(own));
}

device_fault launch_experts_with(const queue &on, const op &work, const op &guest) {
    const experts_op &experts = work.experts;
    TRY(to_hidden(on, work));
    batch down = down_batch(work);
    std::copy_backward(down.parts, down.parts + down.count, down.parts + down.count + 1);
    down.parts[0] = matmul_batch(guest.matmul).parts[0];
    down.count++;
    TRY(measure_rows(down));
    detours elsewhere = {guest.matmul.x, experts.places, PLACED_DOWN};
    return is_placed_in_rows(experts) ? multiply_placed_rows(on, down, elsewhere)
                                      : multiply_vectors(on, down, elsewhere);
}
