#include "tools/session/session.h"

#include "base/buffer.h"
#include "base/units.h"
#include "tools/io/files.h"
#include "tools/io/interrupt.h"
#include "tools/machine/kernarg.h"
#include "tools/machine/machine.h"
#include "tools/report/query.h"
#include "tools/report/render.h"
#include "tools/report/store.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define FIELD(name) .offset = offsetof(struct session_settings, name)

// clang-format off
const struct option_spec session_options[] = {
    {{"--device"}, "NAME", OPTION_TEXT, FIELD(device),
     .help = "auto, cpu, hip:N or cuda:N; auto prefers the discrete card with the most free "
             "VRAM. Further cards hold more experts, as in hip:0,cuda:0"},
    {{"--vram"}, "SIZE", OPTION_SIZE, FIELD(vram), .per_card = true,
     .help = "all that is allocated on each device, such as 22G or 22G,15G; default: what is "
             "free, less a reserve"},
    {{"--ram"}, "SIZE", OPTION_SIZE, FIELD(ram),
     .help = "the RAM tier; default: what is available, less a reserve"},
    {{"--vram-slots"}, "N", OPTION_INTEGER, FIELD(vram_slots), .min = 1, .max = INT32_MAX,
     .per_card = true, .help = "at most N experts in VRAM, for each device"},
    {{"--ram-slots"}, "N", OPTION_INTEGER, FIELD(ram_slots), .min = 1, .max = INT32_MAX,
     .help = "at most N experts in RAM"},
    {{"-c", "--ctx", "--ctx-size"}, "N", OPTION_INTEGER, FIELD(context), .min = 1, .max = INT32_MAX,
     .counts_tokens = true, .as_default = "0", .help = "tokens of context, such as 8192 or 128k"},
    {{"-b", "--batch", "--batch-size"}, "N", OPTION_INTEGER, FIELD(batch),
     .min = 1, .max = INT32_MAX, .counts_tokens = true, .help = "prompt tokens evaluated together"},
    {{"-ub", "--ubatch-size"}, "N", OPTION_INTEGER, FIELD(micro_batch),
     .min = 1, .max = INT32_MAX, .counts_tokens = true, .as_default = "0",
     .help = "llama.cpp's name for that; of the two, the smaller holds"},
    {{"-t", "--threads"}, "N", OPTION_INTEGER, FIELD(threads), .min = 1, .max = 1024,
     .as_default = "-1|0", .help = "CPU threads; default: one per core"},
    {{"--policy"}, "NAME", OPTION_TEXT, FIELD(policy), .help = "which experts stay: auto, forecast or lru"},
    {{"--hot-list"}, "FILE|off", OPTION_TEXT, FIELD(hot_list),
     .help = "where the experts' popularity is kept, to warm the next start; default: a file for "
             "each model, under ~/.local/state/ds4-pager"},
    {{"--cpu-experts"}, "auto|on|off", OPTION_CHOICE, FIELD(cpu_experts),
     .help = "whether the CPU computes experts that are not in VRAM; auto: when that is quicker"},
    {{"--prefetch"}, "auto|exact|off", OPTION_CHOICE, FIELD(prefetch),
     .help = "exact: only experts certain to be needed"},
    {{"--draft"}, "auto|on|off", OPTION_CHOICE, FIELD(draft),
     .help = "try likely tokens ahead, which changes no reply; auto: while that is quicker"},
    {{"--io"}, "auto|uring|threads", OPTION_CHOICE, FIELD(io), .help = "how the disk is read"},
    {{"--strict"}, NULL, OPTION_FLAG, FIELD(strict),
     .help = "fail rather than fall back to something slower"},
    {{"--wait-fill"}, NULL, OPTION_FLAG, FIELD(wait_fill),
     .help = "fill VRAM and RAM first, for steady timings"},
    {{"--no-rounding"}, NULL, OPTION_FLAG, FIELD(no_rounding),
     .help = "for checking: float activations and sequence state"},
    {{"--stats-json"}, "FILE", OPTION_TEXT, FIELD(stats_json), .help = "save the final counters"},
    {{"--trace-out"}, "FILE", OPTION_TEXT, FIELD(trace_out),
     .help = "save every token's routing, for `ds4-pager simulate`"},
    OPTIONS_END,
};
// clang-format on

/* ---- What the engine tells us ---- */

static void on_fallback(void *user, const char *message) {
    (void)user;
    console_complain("fallback: %s", message);
}

static void note_loading(struct activity *activity, ds4p_stage stage, uint64_t done,
                         uint64_t total) {
    activity->loads_experts = stage == DS4P_STAGE_EXPERTS;
    activity->bytes_to_load = total;
    activity->loaded_bytes = done;
}

static bool on_progress(void *user, ds4p_stage stage, uint64_t done, uint64_t total) {
    struct session *session = user;
    if (stage == DS4P_STAGE_EXPERTS && session->stage != stage)
        progress_begin(&session->progress, "Loading experts", PROGRESS_BYTES, done);
    session->stage = stage;
    if (stage == DS4P_STAGE_WEIGHTS || stage == DS4P_STAGE_EXPERTS)
        note_loading(&session->activity, stage, done, total);
    if (stage == DS4P_STAGE_PROMPT) {
        session->activity.prompt_tokens_read = done;
        session->activity.prompt_tokens = total;
    }
    struct watch *watch = session->watch;
    if (watch && stage == DS4P_STAGE_PROMPT) {
        watch->prompt_tokens_read = done;
        watch->prompt_tokens = total;
    }
    progress_update(watch ? &watch->progress : &session->progress, session->tokens_before + done,
                    session->tokens_in_task ? session->tokens_in_task : total);
    return !interrupt_signal() && !(watch && watch->is_cancelled);
}

/* ---- The plan ---- */

static void print_tier(const char *tier, uint32_t slots, uint64_t bytes, uint64_t experts) {
    console_note("%-8s %s for %s of %s expert%s (%.0f%%)", tier, format_size(bytes).text,
                 format_count(slots).text, format_count(experts).text, plural(experts),
                 100 * ratio(slots, experts));
}

static void print_helper(const ds4p_device_info *card, const ds4p_helper_plan *plan,
                         uint64_t experts) {
    console_note("Helper   %s, %s (%s): %s of a budget of %s", card->id, card->name,
                 card->architecture, format_size(plan->vram_bytes).text,
                 format_size(plan->vram_budget).text);
    print_tier("", plan->vram_slots, plan->vram_slot_bytes, experts);
}

static void print_cache(uint64_t bytes, uint64_t drafter_bytes) {
    if (bytes == NO_CACHE) {
        console_note("Cache    none, so earlier conversations are read again");
    } else if (bytes == ENDLESS_CACHE) {
        console_note("Cache    RAM without limit for snapshots and earlier conversations");
    } else if (bytes > 0) {
        console_note("Cache    up to %s of RAM for snapshots and earlier conversations",
                     format_size(bytes).text);
        if (drafter_bytes)
            console_note("         and up to %s for the drafter's",
                         format_size(drafter_bytes).text);
    }
}

static void print_plan(const struct session *session) {
    const ds4p_model_info *model = ds4p_model_describe(session->model);
    const ds4p_device_info *device = ds4p_device_describe(session->device);
    const ds4p_engine_plan *plan = &session->plan;
    bool has_head = plan->drafter == DS4P_DRAFTER_HEAD;
    uint64_t experts = model->total_experts + (has_head ? model->draft_experts : 0);

    console_note("Model    %s (%s, %s)", model->name, model->architecture,
                 format_size(model->file_bytes).text);
    if (has_head)
        console_note("Drafter  %s, whose weights and experts are counted below", model->drafter);
    if (plan->drafter == DS4P_DRAFTER_MODEL)
        console_note("Drafter  %s, in %s of the budget below and %s of RAM", model->drafter,
                     format_size(plan->draft_model_vram_bytes).text,
                     format_size(plan->draft_model_ram_bytes).text);
    if (device->is_gpu)
        console_note("Device   %s, %s (%s), %s free", device->id, device->name,
                     device->architecture, format_size(device->free_bytes).text);
    else
        console_note("Device   %s, %s (%s), %u thread%s", device->id, device->name,
                     device->architecture, device->threads, plural(device->threads));
    if (device->unused) console_note("         %s", device->unused);
    kernarg_review(session->device);
    console_note("Context  %s token%s, read %s at a time", format_count(plan->context).text,
                 plural(plan->context), format_count(plan->batch).text);
    console_note("%-8s %s of a budget of %s%s", first_tier_of(device->is_gpu)->title,
                 format_size(plan->vram_bytes).text, format_size(plan->vram_budget).text,
                 !device->is_gpu              ? ", in RAM; --vram sets it"
                 : device->carved_bytes       ? ", in the carve-out and then host memory"
                 : device->shares_host_memory ? ", in host memory"
                                              : "");
    console_note("         %s weights, %s context, %s scratch%s%s%s",
                 format_size(plan->weight_bytes).text, format_size(plan->state_bytes).text,
                 format_size(plan->scratch_bytes).text, plan->driver_bytes ? ", " : "",
                 plan->driver_bytes ? format_size(plan->driver_bytes).text : "",
                 plan->driver_bytes ? " driver" : "");
    print_tier("", plan->vram_slots, plan->vram_slot_bytes, experts);
    for (uint32_t i = 0; i < plan->helper_count; i++)
        print_helper(ds4p_device_describe(ds4p_device_helper(session->device, i)),
                     &plan->helpers[i], experts);
    print_tier("RAM", plan->ram_slots, plan->ram_slot_bytes, experts);
    if (plan->unpinned_bytes)
        console_note("         about %s of it is more than the system will pin",
                     format_size(plan->unpinned_bytes).text);
    if (plan->withheld_bytes)
        console_note("         a larger page file would let experts have %s more",
                     format_size(plan->withheld_bytes).text);
    print_cache(session->options.cache_bytes, plan->draft_model_cache_bytes);
    if (session->saves) saves_print(session->saves);
    console_note("Disk     %s of experts, read in place\n", format_size(model->expert_bytes).text);
}

/* ---- The steps ---- */

enum outcome session_check_outputs(const struct session_settings *settings, const char *input,
                                   const char *output) {
    TRY(file_check_output("--stats-json", settings->stats_json, input));
    TRY(file_check_output("--trace-out", settings->trace_out, input));
    const char *paths[] = {settings->stats_json, settings->trace_out,
                           hot_list_file(settings->hot_list), output};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        for (size_t j = 0; j < i; j++)
            if (file_is_same(paths[i], paths[j]))
                return misused("two options both name %s. Give each its own file.", paths[i]);
    return DONE;
}

enum outcome session_open_model(struct session *session) {
    const struct session_settings *settings = session->settings;
    return model_source_open(&settings->model, settings->draft != DS4P_SWITCH_OFF, &session->model);
}

/* Writes the first name in `names` as the library spells it, and returns how much it has read.
 * llama.cpp's are ROCm0, CUDA0 and none. */
static size_t respell_device(const char *names, struct buffer *ours) {
    static const char *const kinds[][2] = {{"ROCm", "hip:"}, {"HIP", "hip:"}, {"CUDA", "cuda:"}};
    size_t length = strcspn(names, ",/"), skipped = 0;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        size_t letters = strlen(kinds[i][0]);
        if (strncasecmp(names, kinds[i][0], letters) != 0 ||
            !isdigit((unsigned char)names[letters]))
            continue;
        buffer_add_text(ours, kinds[i][1]);
        skipped = letters;
    }
    length += names[length] != '\0';
    buffer_add(ours, names + skipped, length - skipped);
    return length;
}

enum outcome session_open_device(struct session *session) {
    const char *names = session->settings->device;
    if (names && (strcmp(names, "none") == 0 || strcmp(names, "CPU") == 0)) names = "cpu";
    struct buffer ours = {0};
    for (const char *rest = names; rest && *rest;) rest += respell_device(rest, &ours);
    ds4p_device_options options = {.size = sizeof options,
                                   .name = names ? buffer_text(&ours) : NULL,
                                   .threads = session->settings->threads.value};
    ds4p_error error;
    enum outcome outcome =
        ours.is_out_of_memory
            ? out_of_memory()
            : outcome_of(ds4p_device_open(&options, &session->device, &error), &error);
    buffer_free(&ours);
    return outcome;
}

static enum outcome check_cards(const char *option, const struct integer *values, uint32_t cards) {
    if (option_cards(values) <= cards) return DONE;
    return misused("%s has %u values, but there %s %u device%s. Name each with --device, as in "
                   "hip:0,cuda:0.",
                   option, option_cards(values), cards == 1 ? "is" : "are", cards, plural(cards));
}

static uint32_t batch_of(const struct session_settings *settings) {
    int64_t batch = settings->batch.value, micro_batch = settings->micro_batch.value;
    return micro_batch && (!batch || micro_batch < batch) ? micro_batch : batch;
}

enum outcome session_set_options(struct session *session, uint32_t context, uint32_t cards) {
    const struct session_settings *settings = session->settings;
    TRY(check_cards("--vram", settings->vram, cards));
    TRY(check_cards("--vram-slots", settings->vram_slots, cards));
    for (int i = 0; i < DS4P_MAX_HELPERS; i++) {
        session->helper_vram_bytes[i] = settings->vram[i + 1].value;
        session->helper_vram_slots[i] = settings->vram_slots[i + 1].value;
    }
    session->options = (ds4p_engine_options){
        .size = sizeof session->options,
        .vram_bytes = settings->vram[0].value,
        .ram_bytes = settings->ram.value,
        .vram_slots = settings->vram_slots[0].value,
        .ram_slots = settings->ram_slots.value,
        .context = context,
        .batch = batch_of(settings),
        .policy = settings->policy,
        .prefetch = settings->prefetch,
        .cpu_experts = settings->cpu_experts,
        .draft = settings->draft,
        .io = settings->io,
        .strict = settings->strict,
        .no_rounding = settings->no_rounding,
        .on_progress = on_progress,
        .on_fallback = on_fallback,
        .user = session,
        .cache_bytes = session->cache_bytes,
        .helper_vram_bytes = session->helper_vram_bytes,
        .helper_vram_slots = session->helper_vram_slots,
    };
    session->plan = (ds4p_engine_plan){.size = sizeof session->plan};
    return DONE;
}

enum outcome session_plan(struct session *session, uint32_t context) {
    if (!session->device) TRY(session_open_device(session));
    TRY(session_set_options(session, context,
                            1 + ds4p_device_describe(session->device)->helper_count));
    ds4p_error error;
    return outcome_of(ds4p_engine_make_plan(session->model, session->device, &session->options,
                                            &session->plan, &error),
                      &error);
}

static json_t *describe_activity(const struct activity *activity) {
    json_int_t total = activity->prompt_tokens, read = activity->prompt_tokens_read;
    if (read >= total) read = total = 0;
    return json_pack("{sI sI sI}", "prompt_tokens", total, "prompt_tokens_read", read,
                     "requests_waiting", (json_int_t)activity->requests_waiting);
}

static char *extend_report(void *user) {
    const struct session *session = user;
    json_t *extension = json_loads(session->machine, 0, NULL);
    report_add_heap(extension);
    json_object_set_new(extension, "activity", describe_activity(&session->activity));
    char *text = json_dumps(extension, 0);
    json_decref(extension);
    return text;
}

enum outcome session_load(struct session *session) {
    print_plan(session);
    const char *hot_list = session->settings->hot_list;
    if (hot_list || !session->is_benchmark)
        hot_list_open(&session->hot_list, hot_list, ds4p_model_describe(session->model));
    session->options.popularity = session->hot_list.popularity;
    json_t *machine = machine_measure(session->model, session->device, &session->plan);
    session->machine = json_dumps(machine, 0);
    json_decref(machine);
    progress_begin(&session->progress, "Loading weights", PROGRESS_BYTES, 0);
    ds4p_error error;
    ds4p_status status = ds4p_engine_open(session->model, session->device, &session->options,
                                          &session->engine, &error);
    if (status == DS4P_OK) ds4p_engine_extend_report(session->engine, extend_report, session);
    if (status == DS4P_OK && session->saves) saves_give_to(session->saves, session->engine);
    if (status == DS4P_OK && session->settings->trace_out && !session->has_traced)
        status = ds4p_engine_start_trace(session->engine, session->settings->trace_out, &error);
    if (status == DS4P_OK && session->settings->wait_fill)
        status = ds4p_engine_wait_fill(session->engine, &error);
    progress_end(&session->progress);
    note_loading(&session->activity, DS4P_STAGE_WEIGHTS, 0, 0);
    return outcome_of(status, &error);
}

enum outcome session_eval(struct session *session, const ds4p_batch *batch) {
    if (interrupt_signal()) return INTERRUPTED;
    ds4p_error error;
    return outcome_of(ds4p_engine_eval(session->engine, batch, &error), &error);
}

void session_save(struct session *session) {
    hot_list_save(&session->hot_list, session->engine);
    ds4p_error error;
    if (ds4p_engine_save(session->engine, &error) != DS4P_OK)
        console_complain("warning: the conversations could not be saved: %s", error.message);
}

const char *session_stop_reason(enum outcome outcome) {
    static const char *const reasons[] = {[DONE] = "end",
                                          [FAILED] = "error",
                                          [MISUSED] = "error",
                                          [INTERRUPTED] = "interrupted",
                                          [UNHEARD] = "closed"};
    return reasons[outcome];
}

enum outcome session_report(struct session *session, json_t **report) {
    if (!session->engine) {
        *report = report_empty(session->device ? ds4p_device_describe(session->device)->id
                                               : session->settings->device);
    } else {
        char *text;
        ds4p_error error;
        TRY(outcome_of(ds4p_engine_report(session->engine, &text, &error), &error));
        *report = json_loads(text, 0, NULL);
        ds4p_free(text);
    }
    return *report ? DONE : out_of_memory();
}

static enum outcome save_counters(struct session *session, json_t *run) {
    json_t *report;
    if (!run) return out_of_memory();
    TRY(session_report(session, &report));
    report_add_process(report, run);
    render_summary(report);
    enum outcome outcome = report_save(report, session->settings->stats_json);
    json_decref(report);
    return outcome;
}

void session_unload(struct session *session) {
    hot_list_close(&session->hot_list, session->is_benchmark ? NULL : session->engine);
    ds4p_engine_close(session->engine);
    ds4p_device_close(session->device);
    free(session->machine);
    session->engine = NULL;
    session->device = NULL;
    session->machine = NULL;
    session->stage = DS4P_STAGE_WEIGHTS;
}

enum outcome session_reopen(struct session *session) {
    ds4p_error error;
    if (ds4p_engine_end_trace(session->engine, &error) != DS4P_OK)
        console_complain("%s", error.message);
    else if (session->settings->trace_out && !session->has_traced)
        console_complain("warning: the trace %s ends here. Restart for another.",
                         session->settings->trace_out);
    session->has_traced = true;
    bool had_card = ds4p_device_describe(session->device)->is_gpu;
    session_unload(session);
    ds4p_model_close(session->model);
    session->model = NULL;
    session->activity.is_asleep = false;
    TRY(session_open_model(session));
    TRY(session_open_device(session));
    if (!had_card || ds4p_device_describe(session->device)->is_gpu) return DONE;
    return failed("the card is gone. Check it with `ds4-pager doctor`, and start again.");
}

enum outcome session_finish(struct session *session, enum outcome outcome, json_t *run) {
    if ((session->engine || outcome == INTERRUPTED) && save_counters(session, run) != DONE)
        outcome = FAILED;
    json_decref(run);
    ds4p_error error;
    if (session->engine &&
        outcome_of(ds4p_engine_end_trace(session->engine, &error), &error) != DONE)
        outcome = FAILED;
    session_unload(session);
    ds4p_model_close(session->model);
    return outcome;
}
