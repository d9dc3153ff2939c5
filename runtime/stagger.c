#include "runtime/stagger.h"

#include "base/bounds.h"
#include "runtime/engine.h"
#include "runtime/network/embeddings.h"
#include "runtime/network/weights.h"
#include "runtime/plan.h"
#include "runtime/rollback.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Of a plain pass's time, which is followed over some sixteen of them. */
static const double LEAST_MISSING_SHARE = 0.25, KEEP = 1 - 1.0 / 16;
/* Several sequences may go on together for long, so now and then their pass is a plain one. */
enum { MOST_IN_A_ROW = 32 };

static bool is_set_to(const char *word) {
    const char *setting = getenv("DS4P_STAGGER");
    return setting && strcmp(setting, word) == 0;
}

/* ---- Setting up ---- */

static void measure(struct buffers *buffers, struct network *network, struct workspace wanted) {
    wanted.batch = DECODE_MAX_TOKENS;
    buffers->is_twin = true;
    buffers_measure(buffers, network, wanted);
}

size_t stagger_scratch_bytes(struct network *network, struct workspace wanted,
                             const ds4p_device_info *card) {
    bool could_pay = card->is_gpu && !is_set_to("off");
    if (wanted.context < DECODE_MAX_TOKENS || card->helper_count > 0 ||
        !(could_pay || is_set_to("on")))
        return 0;
    struct buffers buffers = {0};
    measure(&buffers, network, wanted);
    return buffers.workspace.scratch.used;
}

void stagger_place(ds4p_engine *engine) {
    struct stagger *stagger = &engine->stagger;
    weights_place(stagger->twin, &engine->weight_memory);
    buffers_place(&stagger->buffers, stagger->twin, &stagger->moe, engine->state_memory,
                  (char *)engine->scratch_memory + engine->buffers.workspace.scratch.used,
                  stagger->shared_memory);
}

ds4p_status stagger_open(ds4p_engine *engine, ds4p_error *error) {
    struct stagger *stagger = &engine->stagger;
    struct device *device = engine->device;
    stagger->is_forced = is_set_to("on");
    TRY(model_open_network(engine->model, engine->plan.drafter, &stagger->twin, error));
    stagger->twin->moe = engine->network->moe; /* whose tables on the host are the ones loaded */
    measure(&stagger->buffers, stagger->twin, plan_workspace(&engine->plan, &engine->options, 0));
    TRY(check_device(device->backend->alloc_shared(device, stagger->buffers.shared.used,
                                                   &stagger->shared_memory),
                     error));
    TRY(moe_open(&stagger->moe, device, error));
    stagger_place(engine);
    moe_connect(&stagger->moe, engine->pager, NULL, 0);
    return check_device(device->backend->stream_create(device, &stagger->stream), error);
}

void stagger_close(struct stagger *stagger, struct device *device) {
    if (stagger->stream) device->backend->stream_destroy(device, stagger->stream);
    moe_close(&stagger->moe, device);
    if (stagger->shared_memory) device->backend->free_shared(device, stagger->shared_memory);
    network_close(stagger->twin);
}

/* ---- Whether it pays ---- */

void stagger_note_plain(struct stagger *stagger, const struct timeline *before,
                        const struct timeline *after) {
    double seconds = timeline_total(after) - timeline_total(before), missing = seconds;
    missing -= after->seconds[TIME_DEVICE] - before->seconds[TIME_DEVICE];
    missing -= after->seconds[TIME_OTHER] - before->seconds[TIME_OTHER];
    double keep = pow(KEEP, 1 + stagger->in_a_row);
    stagger->missing_seconds = stagger->missing_seconds * keep + missing;
    stagger->seconds = stagger->seconds * keep + seconds;
    stagger->in_a_row = 0;
}

bool stagger_suits(const ds4p_engine *engine, const struct step *pass) {
    const struct stagger *stagger = &engine->stagger;
    const struct network *network = engine->network;
    bool pays = stagger->missing_seconds > LEAST_MISSING_SHARE * stagger->seconds &&
                stagger->in_a_row < MOST_IN_A_ROW;
    if (!stagger->twin || !pass->drafts || !(pays || stagger->is_forced)) return false;
    /* Both groups' leases are open at once. */
    for (uint32_t layer = 0; layer < network->layers; layer++)
        if (ds4p_pager_lease_limit(engine->pager, layer) <
            smaller((size_t)pass->tokens * network->top_k, (size_t)2 * network->moe[layer].count))
            return false;
    return true;
}

/* ---- A pass ---- */

struct group {
    struct step step;
    const struct network *network;
    const struct buffers *buffers;
};

static void divide(ds4p_engine *engine, const struct step *pass, struct group groups[2]) {
    struct stagger *stagger = &engine->stagger;
    uint32_t earlier = smaller(stagger->earlier_rows, pass->tokens);
    groups[0] = (struct group){*pass, engine->network, &engine->buffers};
    groups[0].step.tokens = earlier;
    groups[0].step.drafts = earlier - 1;
    groups[1] = (struct group){*pass, stagger->twin, &stagger->buffers};
    struct step *later = &groups[1].step;
    later->tokens = later->drafts = pass->tokens - earlier;
    later->first_draft = earlier - 1;
    later->position += earlier;
    if (later->company) later->company += earlier;
    later->embeddings = stagger->buffers.embeddings;
    later->scratch = stagger->buffers.op_scratch;
    later->moe = &stagger->moe;
}

static void share_failure(struct group groups[2]) {
    if (step_ok(&groups[0].step) != step_ok(&groups[1].step))
        groups[step_ok(&groups[1].step)].step.error = groups[step_ok(&groups[0].step)].step.error;
}

static void queue_logits(struct group *group, float *shared) {
    const struct network *network = group->network;
    struct step *step = &group->step;
    network->architecture->head(network, step, 0, step->tokens, group->buffers->logits);
    step_move(step, group->buffers->logits, shared, (size_t)step->tokens * network->vocabulary);
}

static void take_turns(struct group groups[2]) {
    const struct network *network = groups[0].network;
    float *logits = groups[0].buffers->host_logits;
    for (uint32_t layer = 0; layer <= network->layers; layer++)
        for (struct group *group = groups; group < groups + 2; group++) {
            network->architecture->forward(group->network, &group->step, layer);
            if (layer == network->layers) {
                queue_logits(group, logits);
                logits += (size_t)group->step.tokens * network->vocabulary;
            }
            share_failure(groups);
        }
}

void stagger_run(ds4p_engine *engine, struct step *pass) {
    struct stagger *stagger = &engine->stagger;
    struct group groups[2];
    stagger->in_a_row += pass->company != NULL;
    stagger->earlier_rows = (pass->tokens + 1) / 2;
    divide(engine, pass, groups);
    groups[1].step.ids += stagger->earlier_rows;
    if (pass->table_rows)
        groups[1].step.table_rows += stagger->earlier_rows * ngram_floats(&engine->network->tables);
    groups[1].step.stream = stagger->stream;
    moe_pair(&engine->moe, &stagger->moe);
    for (struct group *group = groups; group < groups + 2; group++) {
        moe_begin(&group->step, NULL, 0);
        step_embed(&group->step, engine->network, group->buffers->host_embeddings);
        share_failure(groups);
    }
    if (pass->may_be_undone) rollback_prepare(&engine->buffers, &groups[0].step);
    take_turns(groups);
    for (struct group *group = groups; group < groups + 2; group++) {
        step_absorb(&group->step, group->network);
        moe_finish(&group->step);
        moe_end(&group->step);
        share_failure(groups);
    }
    moe_unpair(&engine->moe);
    pass->error = groups[0].step.error;
}

void stagger_roll_back(ds4p_engine *engine, struct step *kept) {
    struct group groups[2];
    divide(engine, kept, groups);
    rollback(&engine->buffers, engine->network, &groups[0].step);
    share_failure(groups);
    if (groups[1].step.tokens > 0)
        engine->network->architecture->replay(groups[1].network, &groups[1].step);
    kept->error = groups[1].step.error;
}
