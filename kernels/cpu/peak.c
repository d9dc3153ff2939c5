/* Finding the likeliest token. */
#include "kernels/cpu/operations.h"
#include "kernels/peak_math.h"

static void scan_slice(void *context, uint32_t slice) {
    const struct op *op = context;
    const float *logits = op->peak.logits;
    uint32_t first = slice * PEAK_SLICE;
    uint32_t end = first + task_items(op->peak.count, first, PEAK_SLICE);
    struct slice_peak peak = {.logit = -INFINITY, .id = first};
    for (uint32_t i = first; i < end; i++)
        if (logits[i] > peak.logit) peak = (struct slice_peak){.logit = logits[i], .id = i};
    double total = 0;
    for (uint32_t i = first; i < end; i++) total += weight_beside(peak_key(logits[i]), peak.logit);
    peak.total = (float)total;
    ((struct slice_peak *)op->scratch)[slice] = peak;
}

void cpu_peak(struct pool *pool, const struct op *op) {
    uint32_t count = (op->peak.count + PEAK_SLICE - 1) / PEAK_SLICE;
    pool_run(pool, count, scan_slice, (void *)op);
    const struct slice_peak *slices = op->scratch, *best = slices;
    for (uint32_t i = 1; i < count; i++)
        if (slices[i].logit > best->logit) best = &slices[i];
    float total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += slices[i].total * weight_beside(slices[i].logit, best->logit);
    *op->peak.id = best->id;
    *op->peak.probability = 1 / total;
}
