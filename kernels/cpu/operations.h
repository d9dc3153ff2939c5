/* The operations of kernels/ops.h on the CPU. Each returns when its work is done. */
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pool.h"

/* Any operation. */
void cpu_execute(struct pool *, const struct cpu_kernels *, const struct op *);

void cpu_matmul(struct pool *, const struct cpu_kernels *, const struct op *);
void cpu_experts(struct pool *, const struct cpu_kernels *, const struct op *);
void cpu_route(struct pool *, const struct op *);
void cpu_combine(struct pool *, const struct op *);
void cpu_rms_norm(struct pool *, const struct op *);
void cpu_rope_store(struct pool *, const struct op *);
void cpu_attention(struct pool *, const struct cpu_kernels *, const struct op *);
void cpu_gate(struct pool *, const struct op *);
void cpu_delta_net(struct pool *, const struct op *);
void cpu_peak(struct pool *, const struct op *);
void cpu_stream_merge(struct pool *, const struct op *);
void cpu_stream_blend(struct pool *, const struct op *);
void cpu_ngram_recall(struct pool *, const struct op *);
void cpu_ngram_convolve(struct pool *, const struct op *);
void cpu_v4_key(struct pool *, const struct op *);
void cpu_block_pool(struct pool *, const struct op *);
void cpu_v4_mix(struct pool *, const struct cpu_kernels *, const struct op *);
void cpu_v4_mean(struct pool *, const struct op *);
void cpu_v4_store(struct pool *, const struct op *);
void cpu_v4_index(struct pool *, const struct cpu_kernels *, const struct op *);
void cpu_v4_attention(struct pool *, const struct cpu_kernels *, const struct op *);

/* 1 / sqrt(mean(x * x) + epsilon) */
float inverse_rms(const float *x, uint32_t cols, float epsilon);
/* One row of an rms_norm_op. */
void normalise_row(const float *x, const float *weight, uint32_t cols, float epsilon, float *out);
