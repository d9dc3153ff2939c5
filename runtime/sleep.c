/* Gives an engine's cards back, and takes them again. */
#include "offload/engine_side.h"
#include "runtime/engine.h"
#include "runtime/network/weights.h"

static void note_sleep(ds4p_engine *engine, bool is_asleep) {
    pthread_mutex_lock(&engine->counters_lock);
    engine->counters.sleeps += is_asleep;
    engine->counters.is_asleep = is_asleep;
    engine->counters.parkings = engine->pool.parkings;
    pthread_mutex_unlock(&engine->counters_lock);
}

static void free_cards(ds4p_engine *engine) {
    engine_free_vram(engine);
    for (uint32_t i = 0; i < engine->plan.helper_count; i++)
        helper_card_free_vram(&engine->helpers[i]);
}

ds4p_status ds4p_engine_sleep(ds4p_engine *engine, ds4p_error *error) {
    if (engine->counters.is_asleep) return DS4P_OK;
    TRY(ds4p_engine_save(engine, error));
    TRY(engine_reject_drafts(engine, error));
    TRY(context_pool_park_all(&engine->pool, error));
    TRY(pager_sleep(engine->pager, error));
    free_cards(engine);
    note_sleep(engine, true);
    if (engine->draft_model.engine) {
        TRY(draft_model_settle(&engine->draft_model, error));
        TRY(ds4p_engine_sleep(engine->draft_model.engine, error));
    }
    weights_read_ahead(engine->network);
    return DS4P_OK;
}

static ds4p_status take_cards(ds4p_engine *engine, ds4p_error *error) {
    TRY(engine_allocate_vram(engine, error));
    for (uint32_t i = 0; i < engine->plan.helper_count; i++)
        if (!pager_has_dropped(engine->pager, i + 1))
            TRY(helper_card_allocate_vram(&engine->helpers[i], engine->network,
                                          &engine->plan.helpers[i], error));
    TRY(engine_load_weights(engine, error));
    if (engine->draft_model.engine) TRY(ds4p_engine_wake(engine->draft_model.engine, error));
    return pager_wake(engine->pager, error);
}

ds4p_status ds4p_engine_wake(ds4p_engine *engine, ds4p_error *error) {
    if (!engine->counters.is_asleep) return DS4P_OK;
    ds4p_status status = take_cards(engine, error);
    if (status == DS4P_OK) {
        note_sleep(engine, false);
        return DS4P_OK;
    }
    free_cards(engine);
    if (engine->draft_model.engine) ds4p_engine_sleep(engine->draft_model.engine, NULL);
    return status;
}
