/* Matrix products. OP_MATMUL and each stage of OP_EXPERTS become a batch: several matrices of equal
 * `cols`, read where they lie by one launch.
 *
 * A warp's task is two rows of weights: neighbours, or the same row of gate and up. Each block of
 * threads works within one group of one part, so it sees one type and one stretch of the input. */
#pragma once

#include "kernels/gpu/dot.h"
#include "kernels/gpu/weights/types.h"

/* What becomes of a row's sum, once it has its bias. */
enum finish {
    FINISH_STORE,      /* out = scale * sum */
    FINISH_ADD,        /* out += scale * sum */
    FINISH_GATE_UP,    /* out = activated(sum of `weights`, sum of `up`) */
    FINISH_AFTER_GATE, /* out = activated(out, sum), where gate and up differ in type */
};

struct batch_part {
    const uint8_t *weights, *up;
    const float *bias, *up_bias; /* [groups * rows], or NULL */
    float *out;                  /* [use][groups * rows] */
    tensor_type type;
    uint32_t rows; /* in each group */
    uint32_t row_bytes;
    uint32_t first, count; /* its uses, as in struct expert_job */
    uint32_t task_rows;    /* output rows that a task gives: 2, or 1 */
    uint32_t first_block, group_blocks;
};

struct batch {
    const float *x; /* [inputs][groups * cols]; a use reads row use / uses_per_input */
    const uint32_t *uses;
    uint32_t inputs, uses_per_input, groups, cols;
    finish finishing;
    activation activating;
    float scale, limit;
    uint32_t count;
    /* Where each part's blocks end. They lie together, to be fetched in one trip. */
    uint32_t end_blocks[EXPERTS_MAX_JOBS - 1];
    batch_part parts[EXPERTS_MAX_JOBS];
};

/* A block needs only one of the parts. Any but the first takes a second trip. */
template <>
inline constexpr size_t FETCHED_BYTES<batch> = offsetof(batch, parts) + sizeof(batch_part);

/* Which matrix of an expert_place a part's `weights` are. */
enum placed_matrix { PLACED_GATE, PLACED_UP, PLACED_DOWN };

/* What a kernel finds elsewhere than the batch says. */
struct detours {
    const float *guest_x;       /* the first part's input, or NULL */
    const expert_place *places; /* by use, for parts other than the guest; or NULL */
    placed_matrix matrix;
};

/* For parts of one use each: a single launch that also rounds the input. */
bool suits_vector_kernel(const batch &work);
device_fault multiply_vectors(const queue &on, batch &work, detours elsewhere = {});

/* Whether an OP_MATMUL, or the first stage of an OP_EXPERTS, is one batch whose parts each use
 * every token: for the vector kernel if there is one token, and else for the rows kernel. */
bool as_single_batch(const op &work, batch &made);

/* A product like the `down` of `work`, an OP_EXPERTS, can go in that launch, as its guest. */
bool can_join_experts(const queue &on, const op &guest, const op &work);
device_fault launch_experts_with(const queue &on, const op &work, const op &guest);

/* Whether all its weights start on their type's BEST_ALIGN. */
static inline bool is_well_aligned(const batch &work) {
    for (const batch_part *part = work.parts; part < work.parts + work.count; part++)
        if (((uintptr_t)part->weights | (uintptr_t)part->up) &
            (layout_of(part->type).best_align - 1))
            return false;
    return true;
}

/* For parts of any number of uses, under ARITHMETIC_DECODE. */
bool suits_rows_kernel(const batch &work);
device_fault multiply_rows(const queue &on, const batch &work, void *scratch);

/* The last part has every use, and stands for whichever experts their places name. A guest comes
 * before it, and is in a palette format if that part is. */
device_fault multiply_placed_rows(const queue &on, const batch &work, detours elsewhere);

/* Rounds the batch's inputs into `scratch`, which `to` then describes. */
device_fault round_inputs(const queue &on, batch work, void *scratch, rounded_units &to);

/* For any batch. `scratch` holds the rounded input, if `rounds`. */
device_fault multiply_tiles(const queue &on, const batch &work, bool rounds, void *scratch);

/* For any batch under ARITHMETIC_MATRIX. `scratch` holds the input as halves. */
device_fault multiply_matrices(const queue &on, batch &work, void *scratch);

static __host__ __device__ inline uint32_t tasks_of(const batch_part &part) {
    return divide_up(part.rows, part.task_rows);
}

/* Gives each group of each part group_blocks(part) blocks, and returns the size of the grid. */
template <typename Count>
static uint32_t assign_blocks(batch &work, Count group_blocks) {
    uint32_t blocks = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        batch_part &part = work.parts[i];
        part.first_block = blocks;
        part.group_blocks = group_blocks(part);
        blocks += part.group_blocks * work.groups;
        if (i < EXPERTS_MAX_JOBS - 1) work.end_blocks[i] = blocks;
    }
    return blocks;
}

/* Where in the batch a block of threads works. */
struct place {
    batch_part part;
    uint32_t group, block; /* the block within the group */
};

DEVICE uint32_t find_part(const batch &work) {
    /* Unrolled, it reads only at offsets that the inspection of AMD's code can follow. */
#pragma unroll ARGUMENTS_ARE_REMOTE ? EXPERTS_MAX_JOBS : 1
    for (uint32_t index = 0; index < EXPERTS_MAX_JOBS - 1; index++)
        if (blockIdx.x < work.end_blocks[index]) return index;
    return EXPERTS_MAX_JOBS - 1;
}

/* `others` are further arguments that belong to the part, and are fetched in the same trip. */
template <typename... Others>
DEVICE place place_in_part(const batch &work, uint32_t index, Others... others) {
    batch_part part = work.parts[index];
    read_together(part.weights, part.up, part.bias, part.up_bias, part.out, part.type, part.rows,
                  part.row_bytes, part.first, part.count, part.task_rows, part.first_block,
                  part.group_blocks, others...);
    uint32_t block = blockIdx.x - part.first_block;
    uint32_t group = work.groups == 1 ? 0 : block / part.group_blocks;
    return {part, group, block - group * part.group_blocks};
}

DEVICE place find_place(const batch &work) {
    return place_in_part(work, find_part(work));
}

/* Gives the part a placed expert's weights and biases. */
DEVICE void take_place(batch_part &part, const expert_place &place, placed_matrix matrix) {
    const void *own = matrix == PLACED_GATE ? +place.gate
                      : matrix == PLACED_UP ? +place.up
                                            : +place.down;
    auto expert = (uint32_t)place.expert;
    part.weights = vram_address{(uintptr_t)own}.get();
    if (part.up) part.up = vram_address{(uintptr_t)place.up}.get();
    /* ROCm 6 would lose sight of where these point. */
    auto row_of = [&](const float *table) {
        size_t offset = table ? sizeof *table * expert * part.rows : 0;
        return (const float *)vram_address{(uintptr_t)table + offset}.get();
    };
    part.bias = row_of(part.bias);
    part.up_bias = row_of(part.up_bias);
}

DEVICE uint32_t use_of(const batch &work, const batch_part &part, uint32_t index) {
    return work.uses ? work.uses[part.first + index] : part.first + index;
}

/* The input of a use, counted in stretches of `cols`. */
DEVICE uint32_t stretch_of(const batch &work, const place &at, uint32_t use) {
    return use / work.uses_per_input * work.groups + at.group;
}

struct task {
    const uint8_t *rows[2]; /* the same twice if there is no second */
};

DEVICE task find_task(const place &at, uint32_t index) {
    const batch_part &part = at.part;
    uint32_t row = index * part.task_rows;
    size_t offset = (size_t)(at.group * part.rows + row) * part.row_bytes;
    bool paired = part.task_rows == 2 && row + 1 < part.rows;
    const uint8_t *first = part.weights + offset;
    return {{first, part.up ? part.up + offset : first + (paired ? part.row_bytes : 0)}};
}

/* Turns a row's sum into its output. `up` counts only for FINISH_GATE_UP. */
DEVICE void finish_row(const batch &work, finish finishing, const place &at, uint32_t row,
                       uint32_t use, float sum, float up) {
    if (at.part.bias) sum += at.part.bias[at.group * at.part.rows + row];
    if (at.part.up_bias) up += at.part.up_bias[row];
    float *out = at.part.out + ((size_t)use * work.groups + at.group) * at.part.rows + row;
    if (finishing == FINISH_STORE)
        *out = work.scale * sum;
    else if (finishing == FINISH_ADD)
        *out += work.scale * sum;
    else {
        bool both = finishing == FINISH_GATE_UP;
        *out = activated(work.activating, both ? sum : *out, both ? up : sum, work.limit);
    }
}

DEVICE void finish_row(const batch &work, const place &at, uint32_t row, uint32_t use, float sum,
                       float up) {
    finish_row(work, work.finishing, at, row, use, sum, up);
}

/* The whole warp calls this with its lanes of a task's two rows. */
DEVICE void finish_task(const batch &work, const place &at, uint32_t index, uint32_t use,
                        float first, float second) {
    float sum = sum_two_rows(first, second);
    float up = work.finishing == FINISH_GATE_UP ? shuffle_xor(sum, WARP / 2) : sum;
    uint32_t lane = threadIdx.x % WARP, which = lane / (WARP / 2);
    uint32_t row = index * at.part.task_rows + which;
    if (lane % (WARP / 2) != 0 || which >= at.part.task_rows || row >= at.part.rows) return;
    finish_row(work, at, row, use, sum, up);
}
