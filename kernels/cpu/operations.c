#include "kernels/cpu/operations.h"

#include <errno.h>
#include <string.h>
#include <time.h>

static void delay(uint32_t microseconds) {
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000L};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

static void run_placed_experts(struct pool *pool, const struct cpu_kernels *kernels, struct op op) {
    uint32_t uses = op.experts.tokens * op.experts.top_k;
    op.experts.job_count = 0;
    for (uint32_t use = 0; use < uses; use++) {
        struct expert_place place = op.experts.places[use];
        op.experts.jobs[op.experts.job_count++] =
            (struct expert_job){.gate = place.gate,
                                .up = place.up,
                                .down = place.down,
                                .first = use,
                                .count = 1,
                                .expert = (uint32_t)place.expert};
        if (op.experts.job_count < EXPERTS_MAX_JOBS && use + 1 < uses) continue;
        cpu_experts(pool, kernels, &op);
        op.experts.job_count = 0;
    }
}

void cpu_execute(struct pool *pool, const struct cpu_kernels *kernels, const struct op *op) {
    switch (op->kind) {
    case OP_MATMUL:
        cpu_matmul(pool, kernels, op);
        break;
    case OP_EXPERTS:
        if (op->experts.places)
            run_placed_experts(pool, kernels, *op);
        else
            cpu_experts(pool, kernels, op);
        break;
    case OP_ROUTE:
        cpu_route(pool, op);
        break;
    case OP_COMBINE:
        cpu_combine(pool, op);
        break;
    case OP_RMS_NORM:
        cpu_rms_norm(pool, op);
        break;
    case OP_ROPE_STORE:
        cpu_rope_store(pool, op);
        break;
    case OP_ATTENTION:
        cpu_attention(pool, kernels, op);
        break;
    case OP_GATE:
        cpu_gate(pool, op);
        break;
    case OP_DELTA_NET:
        cpu_delta_net(pool, op);
        break;
    case OP_MOVE:
        memmove(op->move.to, op->move.from, op->move.count * sizeof(float));
        break;
    case OP_PEAK:
        cpu_peak(pool, op);
        break;
    case OP_DELAY:
        delay(op->delay.microseconds);
        break;
    case OP_STREAM_MERGE:
        cpu_stream_merge(pool, op);
        break;
    case OP_STREAM_BLEND:
        cpu_stream_blend(pool, op);
        break;
    case OP_NGRAM_RECALL:
        cpu_ngram_recall(pool, op);
        break;
    case OP_NGRAM_CONVOLVE:
        cpu_ngram_convolve(pool, op);
        break;
    case OP_V4_KEY:
        cpu_v4_key(pool, op);
        break;
    case OP_BLOCK_POOL:
        cpu_block_pool(pool, op);
        break;
    case OP_V4_MIX:
        cpu_v4_mix(pool, kernels, op);
        break;
    case OP_V4_MEAN:
        cpu_v4_mean(pool, op);
        break;
    case OP_V4_STORE:
        cpu_v4_store(pool, op);
        break;
    case OP_V4_INDEX:
        cpu_v4_index(pool, kernels, op);
        break;
    case OP_V4_ATTENTION:
        cpu_v4_attention(pool, kernels, op);
        break;
    }
}
