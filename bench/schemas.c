/* Times sampling within everyday and hostile schemas, in CPU time. docs/schemas.md has the method.
 *
 *     bench_schemas MODEL.gguf
 *
 * Only the model's vocabulary and chat format are read. */
#include "bench/timer.h"
#include "ds4pager/engine.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { REPEATS = 5, MOST_TIMED = 30, FAVOURITE = 22 };

struct example {
    const char *name;
    json_t *schema; /* NULL for no constraint */
    json_t *value;  /* that fits it */
};

struct bench {
    ds4p_tokenizer *tokenizer;
    float *logits;
    ds4p_token end;
};

struct timing {
    double open, mean, worst; /* in milliseconds */
};

/* How the model samples, and whether its first choice is allowed. */
struct manner {
    ds4p_sampler_options options;
    bool is_contrary;
};

static void check(ds4p_status status, const ds4p_error *error) {
    if (status == DS4P_OK) return;
    fprintf(stderr, "bench_schemas: %s\n", error->message);
    exit(1);
}

static double cpu_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

/* ---- Examples ---- */

/* Single quotes stand for double ones. */
static json_t *parse(const char *text) {
    char *copy = strdup(text);
    for (char *quote = copy; quote && (quote = strchr(quote, '\''));) *quote = '"';
    json_t *value = copy ? json_loads(copy, JSON_DECODE_ANY, NULL) : NULL;
    free(copy);
    if (!value) abort();
    return value;
}

static json_t *prose(size_t length) {
    static const char sentence[] = "the quick brown fox jumps over the lazy dog and ";
    char *text = malloc(length);
    for (size_t i = 0; text && i < length; i++) text[i] = sentence[i % strlen(sentence)];
    json_t *string = json_stringn(text, length);
    free(text);
    return string;
}

static struct example record(void) {
    return (struct example){
        "a record: formats, bounds, a pattern",
        parse("{'type': 'object', 'required': ['id', 'email', 'at', 'score'], 'properties': {"
              "'id': {'type': 'string', 'format': 'uuid'},"
              "'email': {'type': 'string', 'format': 'email'},"
              "'at': {'type': 'string', 'format': 'date-time'},"
              "'site': {'type': 'string', 'format': 'uri'},"
              "'score': {'type': 'number', 'minimum': 0, 'maximum': 1},"
              "'code': {'type': 'string', 'pattern': '^[A-Z]{2}-[0-9]+$'},"
              "'note': {'anyOf': [{'type': 'string', 'maxLength': 200}, {'type': 'null'}]}}}"),
        parse("{'score': 0.875, 'note': 'Call after noon.', 'email': 'ada@example.org',"
              "'at': '2031-04-05T06:07:08Z', 'code': 'NO-4711', 'site': 'https://example.org/a',"
              "'id': '6f1c1f0e-8c1d-4c5e-9a55-0123456789ab'}")};
}

/* Four kinds of node at each level, told apart by a member that may come after the operand. */
static struct example nested(int depth) {
    static const char *const operations[] = {"add", "sub", "mul", "div"};
    json_t *levels = json_array(), *value = prose(40);
    for (int level = 0; level < depth; level++) {
        json_t *kinds = json_array();
        for (int i = 0; i < 4; i++)
            json_array_append_new(
                kinds, json_pack("{ss s{s{so} s{ss}} s[ss]}", "type", "object", "properties",
                                 "left", "$ref", json_sprintf("#/$defs/%d", level + 1), "op",
                                 "const", operations[i], "required", "left", "op"));
        json_array_append_new(levels, json_pack("{so}", "anyOf", kinds));
        value = json_pack("{so ss}", "left", value, "op", operations[level % 4]);
    }
    json_array_append_new(levels, parse("{'type': 'string', 'maxLength': 100}"));
    return (struct example){"`anyOf` of 4, nested 30 deep",
                            json_pack("{so ss}", "$defs", levels, "$ref", "#/$defs/0"), value};
}

/* Its values are the vocabulary's own words, so that as many tokens as possible are allowed. */
static struct example large_enum(const ds4p_tokenizer *tokenizer, size_t count) {
    json_t *values = json_array();
    for (uint32_t id = ds4p_vocabulary_size(tokenizer);
         id-- > 0 && json_array_size(values) < count;)
        if (!ds4p_token_is_control(tokenizer, (ds4p_token)id))
            json_array_append_new(values,
                                  json_string(ds4p_token_text(tokenizer, (ds4p_token)id, NULL)));
    json_t *chosen = json_array();
    for (size_t i = 0; i < 5; i++)
        json_array_append(chosen,
                          json_array_get(values, (2 * i + 1) * json_array_size(values) / 10));
    return (struct example){"an `enum` of 40,001 words",
                            json_pack("{ss s{so}}", "type", "array", "items", "enum", values),
                            chosen};
}

static struct example large_union(int count) {
    json_t *kinds = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(kinds,
                              json_pack("{ss s{s{ss} s{so}} s[ss]}", "type", "object", "properties",
                                        "note", "type", "string", "kind", "const",
                                        json_sprintf("kind%d", i), "required", "note", "kind"));
    return (struct example){"`oneOf` of 500 objects", json_pack("{so}", "oneOf", kinds),
                            json_pack("{so ss}", "note", prose(40), "kind", "kind317")};
}

static struct example unlike_strings(int count) {
    json_t *kinds = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(kinds, json_pack("{ss si}", "type", "string", "maxLength", 100 + i));
    return (struct example){"`anyOf` of 100 lengths of string", json_pack("{so}", "anyOf", kinds),
                            prose(60)};
}

static struct example many_members(int count) {
    json_t *members = json_object(), *value = json_object();
    for (int i = 0; i < count; i++) {
        char key[32];
        snprintf(key, sizeof key, "member_%d", i * 7 % count);
        json_object_set_new(members, key, parse("{'type': 'integer'}"));
        if (i % 50 == 0) json_object_set_new(value, key, json_integer(i));
    }
    return (struct example){"2,000 optional members", json_pack("{so}", "properties", members),
                            value};
}

static struct example distinct_items(int count) {
    json_t *items = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(items, json_pack("[io]", i % 40, json_sprintf("item %d", i)));
    return (struct example){"`uniqueItems`, 1,000 of any kind",
                            parse("{'type': 'array', 'uniqueItems': true}"), items};
}

/* ---- Timing ---- */

static void ignore(void *user, const ds4p_reply_part *part) {
    (void)user, (void)part;
}

static size_t stride(size_t count) {
    return (count + MOST_TIMED - 1) / MOST_TIMED;
}

/* Goes through the tokens, and samples before some. The model's first choice is the next of them,
 * or else the end of the reply, which is not allowed. Each token's time is the least seen so far.
 */
static double run(struct bench *bench, const char *schema, const ds4p_token *tokens, size_t count,
                  struct manner manner, double *times) {
    ds4p_error error;
    ds4p_message message = {.size = sizeof message, .content = "?"};
    ds4p_chat chat = {
        .size = sizeof chat, .messages = &message, .message_count = 1, .schema = schema};
    if (ds4p_chat_abilities(bench->tokenizer) & DS4P_CAN_SKIP_THINKING)
        chat.think = DS4P_SWITCH_OFF;
    ds4p_sampler_options options = manner.options;
    options.size = sizeof options;
    ds4p_sampler *sampler;
    ds4p_reply *reply;
    check(ds4p_sampler_open(ds4p_vocabulary_size(bench->tokenizer), &options, &sampler, &error),
          &error);
    double start = cpu_milliseconds();
    check(ds4p_reply_open(bench->tokenizer, &chat, ignore, NULL, &reply, &error), &error);
    double open = cpu_milliseconds() - start;
    for (size_t i = 0; i < count; i++) {
        ds4p_token favourite = manner.is_contrary ? bench->end : tokens[i], token;
        float usual = bench->logits[favourite];
        bench->logits[favourite] = FAVOURITE;
        start = cpu_milliseconds();
        if (i % stride(count) == 0)
            check(ds4p_reply_sample(reply, sampler, bench->logits, &token, &error), &error);
        check(ds4p_reply_add(reply, tokens[i], &error), &error);
        times[i] = fmin(times[i], cpu_milliseconds() - start);
        bench->logits[favourite] = usual;
    }
    ds4p_reply_close(reply);
    ds4p_sampler_close(sampler);
    return open;
}

static struct timing measure(struct bench *bench, const char *schema, const ds4p_token *tokens,
                             size_t count, struct manner manner) {
    struct timing timing = {.open = INFINITY};
    double *times = calloc(count, sizeof *times);
    if (!times) abort();
    for (size_t i = 0; i < count; i++) times[i] = INFINITY;
    for (int i = 0; i < REPEATS; i++)
        timing.open = fmin(timing.open, run(bench, schema, tokens, count, manner, times));
    size_t sampled = (count + stride(count) - 1) / stride(count);
    for (size_t i = 0; i < count; i++) {
        if (i % stride(count) == 0) timing.mean += times[i] / (double)sampled;
        timing.worst = fmax(timing.worst, times[i]);
    }
    free(times);
    return timing;
}

static void report(struct bench *bench, struct example example) {
    char *schema = json_dumps(example.schema, 0),
         *text = json_dumps(example.value, JSON_ENCODE_ANY);
    ds4p_error error;
    ds4p_token *tokens;
    size_t count;
    if (!text) abort();
    check(ds4p_tokenize(bench->tokenizer, text, strlen(text), 0, &tokens, &count, &error), &error);
    static const ds4p_sampler_options usual = {.top_k = 40,
                                               .top_p = 0.95f,
                                               .min_p = 0.05f,
                                               .temperature = 0.8f},
                                      unfiltered = {.temperature = 1},
                                      nucleus = {.top_p = 0.95f, .temperature = 1};
    const ds4p_sampler_options *all[] = {&usual, &unfiltered, &nucleus};
    printf("| %s |", example.name);
    for (size_t i = 0; i < 3; i++) {
        struct timing timing =
            measure(bench, schema, tokens, count, (struct manner){*all[i], false});
        if (i == 0) printf(" %.1f |", timing.open);
        printf(" %.2f |", timing.mean);
    }
    for (size_t i = 0; i < 3; i++)
        printf(" %.1f |",
               measure(bench, schema, tokens, count, (struct manner){*all[i], true}).worst);
    printf("\n");
    fflush(stdout);
    ds4p_free(tokens);
    free(text);
    free(schema);
    json_decref(example.schema);
    json_decref(example.value);
}

int main(int argc, char **argv) {
    struct bench bench = {0};
    ds4p_error error = {.message = "give it a model, as in: bench_schemas MODEL.gguf"};
    check(argc == 2 ? ds4p_tokenizer_open(argv[1], &bench.tokenizer, &error) : DS4P_INVALID,
          &error);
    uint32_t size = ds4p_vocabulary_size(bench.tokenizer);
    if (!(bench.logits = calloc(size, sizeof *bench.logits))) abort();
    uint64_t seed = 1;
    for (uint32_t id = 0; id < size; id++) {
        /* Near enough to normal, with a deviation of 3. */
        for (int i = 0; i < 12; i++)
            bench.logits[id] += (float)(next_random(&seed) % 3000) / 1000 - 1.5f;
        if (ds4p_token_ends_reply(bench.tokenizer, (ds4p_token)id)) bench.end = (ds4p_token)id;
    }
    const struct example examples[] = {
        {"none", NULL, prose(200)},
        record(),
        {"any object", parse("{'type': 'object'}"),
         parse("{'name': 'Ada', 'names': ['A', 'B'], 'born': 1815, 'at': {'x': -0.5, 'y': null}}")},
        {"20,000 characters with a `pattern`",
         parse("{'type': 'string', 'pattern': '^(?!.*  )([a-z]+ ?)+$', 'maxLength': 30000}"),
         prose(20000)},
        {"a `pattern` of Unicode properties",
         parse("{'type': 'string', 'pattern': '^[\\\\p{L}\\\\p{N} ]{1,200}$'}"), prose(100)},
        nested(30),
        large_enum(bench.tokenizer, 40001),
        large_union(500),
        unlike_strings(100),
        many_members(2000),
        distinct_items(1000),
    };
    printf("A vocabulary of %u. CPU time in ms.\n\n"
           "| Schema | Opening | Mean, top-k | Mean, no filter | Mean, top-p | Worst, top-k | "
           "Worst, no filter | Worst, top-p |\n|---|---|---|---|---|---|---|---|\n",
           size);
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) report(&bench, examples[i]);
    free(bench.logits);
    ds4p_tokenizer_close(bench.tokenizer);
    return 0;
}
