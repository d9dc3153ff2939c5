/* ds4-pager bench: prefill and decode speed, for every combination of the listed settings. */
#include "base/units.h"
#include "tools/cli/command.h"
#include "tools/io/output.h"
#include "tools/report/query.h"
#include "tools/report/render.h"
#include "tools/report/store.h"
#include "tools/session/trial.h"

#include <stdlib.h>

enum { DEFAULT_PROMPT = 512, DEFAULT_REPLY = 128, DEFAULT_REPETITIONS = 5, MOST_TOKENS = 1 << 24 };

enum format { FORMAT_MARKDOWN, FORMAT_CSV, FORMAT_JSON, FORMAT_JSON_LINES };

struct settings {
    struct option_lists lists;
    struct session_settings session;
    struct integer prompt, reply, depth, repetitions;
    const char *trace;
    int format;
    bool json, no_warm_up, reload;
};

#define OFFSET(name) offsetof(struct settings, name)
#define FIELD(name) .offset = OFFSET(name)

// clang-format off
static const struct option_spec options[] = {
    {{"-p", "--n-prompt"}, "N", OPTION_INTEGER, FIELD(prompt), .max = MOST_TOKENS,
     .help = "tokens of prefill to time; 0 for none; default: 512"},
    {{"-n", "--n-gen"}, "N", OPTION_INTEGER, FIELD(reply), .max = MOST_TOKENS,
     .help = "tokens of decode to time; 0 for none; default: 128"},
    {{"-d", "--n-depth"}, "N", OPTION_INTEGER, FIELD(depth), .max = MOST_TOKENS,
     .help = "tokens already in the context"},
    {{"-r", "--repetitions"}, "N", OPTION_INTEGER, FIELD(repetitions), .min = 1, .max = 10000,
     .help = "of each test; default: 5"},
    {{"--trace"}, "FILE", OPTION_TEXT, FIELD(trace),
     .help = "force this routing on the model's last layers"},
    {{"--reload"}, NULL, OPTION_FLAG, FIELD(reload),
     .help = "load afresh for every combination, so that each meets the same tokens"},
    {{"--no-warmup"}, NULL, OPTION_FLAG, FIELD(no_warm_up),
     .help = "time the first tokens after loading too"},
    {{"-o", "--output"}, "md|csv|json|jsonl", OPTION_CHOICE, FIELD(format),
     .help = "a table, CSV, or a report on each line"},
    {{"--json"}, NULL, OPTION_FLAG, FIELD(json), .help = "the same as -o json"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {
    {"Model", model_source_options, FIELD(session.model)},
    {"Tests (-p, -n and -d take lists, such as -p 512,4096)", options, 0},
    {"Memory and speed (lists such as --vram 12G,22G sweep; 22G/15G is two cards)", session_options,
     FIELD(session)},
    {0},
};

/* What it takes to change an option, dearest first: the sweep changes the dearest least often. */
enum change { CHANGE_BY_LOADING, CHANGE_BY_TUNING, CHANGE_BY_TEST };

struct bench {
    struct settings now; /* with one value from each list */
    const struct option_list *swept[OPTION_MOST_LISTS];
    size_t chosen[OPTION_MOST_LISTS], swept_count;
    struct session session;
    struct feed feed;
    ds4p_trace *trace;
    uint32_t longest; /* sequence, of any test */
    size_t rows;
};

/* ---- The lists ---- */

static enum change change_for(const struct option_list *list) {
    if (list->offset == OFFSET(session.cpu_experts) || list->offset == OFFSET(session.prefetch))
        return CHANGE_BY_TUNING;
    return list->offset - OFFSET(session) < sizeof(struct session_settings) ? CHANGE_BY_LOADING
                                                                            : CHANGE_BY_TEST;
}

/* An option that was not given has one value, its default. */
static size_t count_of(const struct bench *bench, size_t offset) {
    const struct option_list *list = option_lists_find(&bench->now.lists, offset);
    return list ? list->count : 1;
}

static uint32_t value_of(struct bench *bench, size_t offset, size_t index) {
    const struct option_list *list = option_lists_find(&bench->now.lists, offset);
    if (list) option_list_choose(list, index, &bench->now);
    return ((const struct integer *)((const char *)&bench->now + offset))->value;
}

static uint32_t largest_of(struct bench *bench, size_t offset) {
    uint32_t largest = 0;
    for (size_t i = 0; i < count_of(bench, offset); i++)
        if (value_of(bench, offset, i) > largest) largest = value_of(bench, offset, i);
    return largest;
}

static enum outcome read_lists(struct bench *bench) {
    struct settings *now = &bench->now;
    if (count_of(bench, OFFSET(repetitions)) > 1 || count_of(bench, OFFSET(format)) > 1)
        return misused("-r and -o take one value each.");
    if (!now->prompt.given) now->prompt.value = DEFAULT_PROMPT;
    if (!now->reply.given) now->reply.value = DEFAULT_REPLY;
    if (!now->repetitions.given) now->repetitions.value = DEFAULT_REPETITIONS;
    now->session.wait_fill = true;
    /* A benchmark's text may repeat itself, and drafts would then flatter it. */
    if (!option_lists_find(&now->lists, OFFSET(session.draft))) {
        now->session.draft = DS4P_SWITCH_OFF;
        if (now->session.model.drafter || now->session.model.drafter_repository)
            console_note("The drafter is not used. To time it, add --draft off,auto");
    } else if (now->trace) {
        console_note("--trace has routing only for the text's own tokens, so no drafts are tried.");
    }
    if (count_of(bench, OFFSET(session.device)) > 1)
        console_note("Each device is timed in turn. To use cards together, put slashes between "
                     "them: --device hip:0/cuda:0 --vram 22G/15G");

    uint32_t prompt = largest_of(bench, OFFSET(prompt)), reply = largest_of(bench, OFFSET(reply));
    if (prompt == 0 && reply == 0) return misused("-p 0 and -n 0 leave nothing to time.");
    bench->longest = largest_of(bench, OFFSET(depth)) + (prompt > reply ? prompt : reply);
    for (enum change change = CHANGE_BY_LOADING; change < CHANGE_BY_TEST; change++)
        for (size_t i = 0; i < now->lists.count; i++)
            if (now->lists.list[i].count > 1 && change_for(&now->lists.list[i]) == change)
                bench->swept[bench->swept_count++] = &now->lists.list[i];
    return DONE;
}

/* Moves to the next combination. False, back at the first, after the last. */
static bool advance(struct bench *bench, enum change *change) {
    for (size_t i = bench->swept_count; i-- > 0;) {
        bench->chosen[i] = (bench->chosen[i] + 1) % bench->swept[i]->count;
        option_list_choose(bench->swept[i], bench->chosen[i], &bench->now);
        *change = bench->now.reload ? CHANGE_BY_LOADING : change_for(bench->swept[i]);
        if (bench->chosen[i] > 0) return true;
    }
    return false;
}

/* ---- The engine ---- */

static enum outcome open_trace(struct bench *bench) {
    const char *path = bench->now.trace;
    ds4p_error error;
    TRY(outcome_of(ds4p_trace_open(&path, 1, &bench->trace, &error), &error));
    const ds4p_trace_info *trace = ds4p_trace_describe(bench->trace);
    const ds4p_model_info *model = ds4p_model_describe(bench->session.model);
    if (trace->layers <= model->layers && trace->experts == model->experts &&
        trace->top_k == model->top_k)
        return DONE;
    return failed("%s routes to %u of %u expert%s in %u layer%s, but the model to %u of %u in %u. "
                  "Record a trace of this model with `run --trace-out FILE`.",
                  path, trace->top_k, trace->experts, plural(trace->experts), trace->layers,
                  plural(trace->layers), model->top_k, model->experts, model->layers);
}

static enum outcome plan(struct bench *bench) {
    struct session *session = &bench->session;
    const struct integer *context = &bench->now.session.context;
    if (context->given && context->value < bench->longest)
        return misused("-c %lld is too small for a test of %u tokens. Raise it, or leave it out.",
                       (long long)context->value, bench->longest);
    TRY(session_plan(session, context->value));
    return session->plan.context < bench->longest ? session_plan(session, bench->longest) : DONE;
}

static enum outcome load(struct bench *bench) {
    feed_close(&bench->feed);
    session_unload(&bench->session);
    TRY(plan(bench));
    TRY(session_load(&bench->session));
    TRY(feed_open(&bench->feed, &bench->session,
                  bench->trace ? ds4p_trace_describe(bench->trace) : NULL));
    return bench->now.no_warm_up ? DONE : trial_warm_up(&bench->feed);
}

static enum outcome tune(struct bench *bench) {
    ds4p_tuning tuning = {.size = sizeof tuning,
                          .prefetch = bench->now.session.prefetch,
                          .cpu_experts = bench->now.session.cpu_experts};
    ds4p_error error;
    return outcome_of(ds4p_engine_tune(bench->session.engine, &tuning, &error), &error);
}

/* ---- The tests ---- */

static json_t *describe_run(enum outcome outcome) {
    return json_pack("{ss ss}", "command", "bench", "stop", session_stop_reason(outcome));
}

static enum outcome print_row(struct bench *bench, json_t *report) {
    json_t *swept = json_object(), *run = describe_run(DONE);
    for (size_t i = 0; i < bench->swept_count; i++)
        json_object_set_new(swept, bench->swept[i]->option->names[0],
                            json_string(option_list_word(bench->swept[i], bench->chosen[i])));
    json_object_set_new(query(report, "bench"), "options", swept);
    report_add_process(report, run);
    json_decref(run);

    bool is_first = bench->rows++ == 0;
    if (bench->now.json || bench->now.format >= FORMAT_JSON)
        TRY(report_show_json(report));
    else if (bench->now.format == FORMAT_CSV)
        render_bench_csv(report, is_first, stdout);
    else
        render_bench_markdown(report, is_first, stdout);
    return output_flush();
}

static enum outcome run_phase(struct bench *bench, ds4p_phase phase, uint32_t depth) {
    size_t offset = phase == DS4P_PHASE_DECODE ? OFFSET(reply) : OFFSET(prompt);
    for (size_t i = 0; i < count_of(bench, offset); i++) {
        struct trial trial = {phase, value_of(bench, offset, i), depth,
                              bench->now.repetitions.value};
        if (trial.tokens == 0) continue;
        json_t *report;
        TRY(trial_run(&bench->feed, trial, &report));
        enum outcome outcome = print_row(bench, report);
        json_decref(report);
        TRY(outcome);
    }
    return DONE;
}

static enum outcome sweep(struct bench *bench) {
    TRY(session_open_model(&bench->session));
    if (bench->now.trace) TRY(open_trace(bench));
    enum change change = CHANGE_BY_LOADING;
    do {
        TRY(change == CHANGE_BY_LOADING ? load(bench) : tune(bench));
        for (size_t i = 0; i < count_of(bench, OFFSET(depth)); i++) {
            TRY(run_phase(bench, DS4P_PHASE_PREFILL, value_of(bench, OFFSET(depth), i)));
            TRY(run_phase(bench, DS4P_PHASE_DECODE, value_of(bench, OFFSET(depth), i)));
        }
    } while (advance(bench, &change));
    return DONE;
}

static enum outcome run_bench(const void *parsed) {
    struct bench bench = {.now = *(const struct settings *)parsed};
    bench.session.settings = &bench.now.session;
    TRY(model_source_check(&bench.now.session.model));
    bench.session.is_benchmark = true;
    TRY(session_check_outputs(&bench.now.session, bench.now.trace, NULL));
    TRY(read_lists(&bench));
    enum outcome outcome = sweep(&bench);
    feed_close(&bench.feed);
    ds4p_trace_close(bench.trace);
    return session_finish(&bench.session, outcome, describe_run(outcome));
}

const struct command bench_command = {
    .name = "bench",
    .summary = "Time prefill and decode, against the limit that the hardware sets",
    .usage = "-m MODEL [-p N,...] [-n N,...] [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .takes_lists = true,
    .takes_llama_options = true,
    .run = run_bench,
};
