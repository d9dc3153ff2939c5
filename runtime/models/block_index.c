#include "runtime/models/block_index.h"

#include "base/bounds.h"

/* Whole blocks, so that each lies in one piece, with room for an unfinished one and for drafts. */
static uint32_t ring_rows(const struct block_index *index) {
    return ((MOST_DRAFTS - 1) / index->ratio + 2) * index->ratio;
}

void block_index_lay_out(struct block_index *index, struct workspace *workspace) {
    size_t row_bytes = index->size * sizeof(float);
    index->capacity = workspace->context / index->ratio + 1;
    index->ring = state_ring(&workspace->state, ring_rows(index) * row_bytes);
    index->block_keys = state_growing(&workspace->state, index->capacity, row_bytes, index->ratio);
    struct arena *scratch = &workspace->scratch;
    index->queries = arena_floats(scratch, workspace->batch, index->q.rows);
    index->keys = arena_floats(scratch, workspace->batch, index->size);
    index->lists = arena_take(scratch, sizeof(uint32_t) * workspace->batch * index->top_k);
}

/* Normalises and turns `heads` heads of each of `count` rows, in place. */
static void turn(const struct block_index *index, struct step *step, struct rope_store_op op) {
    op.cache = (struct kv_cache){.type = TYPE_F32, .head_size = index->size};
    op.rotary = index->shape->rotary;
    op.pairing = index->shape->style.pairing;
    op.magnitude = index->shape->magnitude;
    op.epsilon = index->shape->epsilon;
    step_launch(step, &(struct op){.kind = OP_ROPE_STORE, .rope_store = op});
}

static float *block_key(const struct block_index *index, struct token_span span, size_t block) {
    return step_at(state_at(span.place, index->block_keys), block * index->size);
}

static void average(const struct block_index *index, struct step *step, const float *keys,
                    uint32_t blocks, float *out) {
    struct v4_mean_op mean = {keys, out, blocks, index->size, index->ratio, index->size};
    if (blocks > 0) step_launch(step, &(struct op){.kind = OP_V4_MEAN, .v4_mean = mean});
}

void block_index_store(const struct block_index *index, struct step *step, struct token_span span) {
    uint32_t ratio = index->ratio, ring = ring_rows(index), first = span.position / ratio;
    uint32_t finished = (span.position + span.tokens) / ratio - first;
    /* A block that an earlier step began is finished in the ring. */
    uint32_t resumed = span.position % ratio != 0;
    struct token_span lead = span;
    lead.tokens = resumed ? smaller(span.tokens, ratio - span.position % ratio) : 0;
    struct token_span rest = span_after(span, lead.tokens);
    step_keep_in_ring(step, lead, index->keys, index->size, index->ring, ring);
    average(
        index, step,
        step_at(state_at(span.place, index->ring), (size_t)(first * ratio % ring) * index->size),
        smaller(resumed, finished), block_key(index, span, first));
    average(index, step, step_at(index->keys, (size_t)rest.first * index->size),
            rest.tokens / ratio, block_key(index, span, first + resumed));
    step_keep_in_ring(step, rest, index->keys, index->size, index->ring, ring);
    if (finished > 0)
        turn(index, step,
             (struct rope_store_op){.q = block_key(index, span, first),
                                    .q_norm = index->k_norm,
                                    .frequencies = index->block_frequencies,
                                    .tokens = finished,
                                    .position = first,
                                    .heads = 1});
}

struct chosen_blocks block_index_choose(const struct block_index *index, struct step *step,
                                        struct token_span span) {
    float *queries = step_at(index->queries, (size_t)span.first * index->q.rows);
    turn(index, step,
         (struct rope_store_op){.q = queries,
                                .q_norm = index->q_norm,
                                .frequencies = index->shape->frequencies,
                                .tokens = span.tokens,
                                .position = span.position,
                                .heads = index->heads});
    struct v4_index_op choice = {
        .q = queries,
        .chosen = index->lists,
        .rows = {block_key(index, span, 0), V4_ROWS_FLOAT, index->size, 0, index->capacity},
        .tokens = span.tokens,
        .position = span.position,
        .heads = index->heads,
        .ratio = index->ratio,
        .top_k = index->top_k};
    step_launch(step, &(struct op){.kind = OP_V4_INDEX, .v4_index = choice});
    return (struct chosen_blocks){index->lists, index->top_k, index->ratio};
}

/* ---- Reading the file ---- */

static void read_shape(struct block_index *index, struct binder *binder, uint32_t layer) {
    int64_t ratio = 0;
    gguf_integer(bind_find(binder, "attention.compress_ratios"), layer, &ratio);
    /* llama.cpp's converter writes zeros if transformers has renamed the layers' type. */
    if (ratio == 0) ratio = 4;
    index->heads = bind_count(binder, "attention.indexer.head_count");
    index->size = bind_count(binder, "attention.indexer.key_length");
    uint32_t budget = bind_count(binder, "attention.indexer.top_k");
    if (ratio < 0 || ratio > V4_MAX_STREAMS || budget % ratio != 0 ||
        index->heads > V4_MAX_INDEX_HEADS || index->size > V4_MAX_INDEX_SIZE ||
        index->size % 32 != 0 || index->size < index->shape->rotary) {
        bind_fail(
            binder, DS4P_UNSUPPORTED,
            "its indexer (heads: %u of %u values; %u tokens in blocks of %lld) is not supported. "
            "It may have up to %d heads of a multiple of 32 values up to %d, and whole blocks of "
            "up to %d.",
            index->heads, index->size, budget, (long long)ratio, V4_MAX_INDEX_HEADS,
            V4_MAX_INDEX_SIZE, V4_MAX_STREAMS);
        return;
    }
    index->ratio = (uint32_t)ratio;
    index->top_k = budget / index->ratio;
}

struct block_index *block_index_bind(struct binder *binder, const struct attention_shape *shape,
                                     uint32_t layer) {
    if (!shape->style.indexed || !bind_peek(binder, layer, "indexer.q_proj.weight")) return NULL;
    struct block_index *index = bind_alloc(binder, 1, sizeof *index);
    if (!index) return NULL;
    index->shape = shape;
    read_shape(index, binder, layer);
    uint32_t width = binder->network->width;
    bind_matrix(binder, &index->q, layer, "indexer.q_proj.weight", width,
                index->heads * index->size);
    bind_matrix(binder, &index->k, layer, "indexer.k_proj.weight", width, index->size);
    bind_floats(binder, &index->q_norm, layer, "indexer.q_norm.weight", index->size, 1);
    bind_floats(binder, &index->k_norm, layer, "indexer.k_norm.weight", index->size, 1);
    struct rope rope = shape->rope;
    rope.stride = index->ratio;
    rope_bind(binder, &rope, &index->block_frequencies);
    return bind_ok(binder) ? index : NULL;
}
