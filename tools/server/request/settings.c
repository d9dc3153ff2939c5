#include "tools/server/request/settings.h"

#include "base/list.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/log.h"
#include "tools/server/request/thinking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STOPS = 64, LONGEST_STOP = 1024, MOST_SAMPLES = 128 };

static const char common_fields[] =
    "temperature|top_p|top_k|min_p|seed|presence_penalty|frequency_penalty|repeat_penalty|"
    "repetition_penalty|repeat_last_n|logit_bias|stream|cache_prompt|ignore_eos|return_progress|"
    "n_predict|max_tokens|max_completion_tokens|max_output_tokens|stop|stop_sequences|stop_token_"
    "ids|"
    "include_stop_str_in_output|chat_template_kwargs|" THINKING_FIELDS;

/* These concern billing, tracing, a service's own caches and limits, or only tune a sampler that
 * another field turns on. */
static const char harmless_fields[] =
    "model|user|metadata|store|service_tier|safety_identifier|prompt_cache_key|"
    "prompt_cache_options|prompt_cache_retention|prediction|stream_options|cache_control|"
    "client_metadata|inference_geo|speed|include|max_tool_calls|context_management|provider|usage|"
    "keep_alive|priority|request_id|cache_salt|id_slot|n_keep|min_keep|timings_per_token|reasoning_"
    "format|"
    "dry_base|dry_allowed_length|dry_penalty_last_n|dry_sequence_breakers|xtc_threshold|"
    "dynatemp_exponent|mirostat_tau|mirostat_eta|adaptive_decay";

/* Fields of these APIs, llama.cpp and vLLM, with the value that changes nothing if there is one. */
static const struct unsupported {
    const char *names, *neutral;
    bool is_left_out; /* the answer is sound without it, so it gets a warning and no refusal */
} unsupported[] = {
    {"n|n_cmpl|best_of|typical_p|tfs_z|length_penalty", "1", false},
    {"top_logprobs|n_probs|mirostat|dry_multiplier|xtc_probability|dynatemp_range|top_a|min_tokens",
     "0", false},
    {"top_n_sigma", "-1", false},
    {"top_n_sigma", "0", false},
    {"logprobs|echo|background|use_beam_search|continue_final_message", "false", false},
    {"add_generation_prompt|skip_special_tokens", "true", false},
    {"modalities", "[\"text\"]", false},
    {"suffix|grammar", "\"\"", false},
    {"functions|bad_words|lora", "[]", false},
    {"function_call|audio|conversation|prompt|image|compaction|thread|json_schema|guided_json|"
     "guided_regex|"
     "guided_choice|guided_grammar|structured_outputs|chat_template|documents",
     "null", false},
    /* These are refused only by the routes whose API lacks them. */
    {"system|instructions|previous_response_id|tools|response_format|output_config", "null", false},
    {"adaptive_target", "-1", true},
    {"post_sampling_probs", "false", true},
    {"verbosity", "\"medium\"", true},
    {"truncation", "\"disabled\"", true},
    {"mcp_servers|plugins|transforms", "[]", true},
    {"web_search_options|container|moderation|samplers|prompt_logprobs", "null", true},
};

static bool is_neutral(const json_t *value, const char *neutral) {
    json_t *parsed = json_loads(neutral, JSON_DECODE_ANY, NULL);
    bool same = json_is_number(value) && json_is_number(parsed)
                    ? json_number_value(value) == json_number_value(parsed)
                    : json_equal(value, parsed);
    json_decref(parsed);
    return same;
}

static bool is_empty(const json_t *value) {
    return !json_is_number(value) && !json_is_boolean(value) &&
           json_string_length(value) + json_array_size(value) + json_object_size(value) == 0;
}

static void check_field(struct request *request, const char *name, const json_t *value) {
    const struct unsupported *known = NULL;
    for (size_t i = 0; i < sizeof unsupported / sizeof *unsupported; i++) {
        if (!is_one_of(name, unsupported[i].names)) continue;
        known = &unsupported[i];
        if (is_empty(value) || is_neutral(value, known->neutral)) return;
    }
    if (!known) { /* clients add fields faster than servers learn them */
        warn_once("requests have a field `%.64s`, which is unknown and ignored.", name);
    } else if (known->is_left_out) {
        warn_once("requests have `%s`, which is not supported and is ignored.", name);
    } else if (!request->refusal.status) {
        reject(request, name, "`%s` is not supported here. Leave it out, or set it to %s.", name,
               known->neutral);
        request->refusal.code = "unsupported_parameter";
    }
}

/* ---- Sampling ---- */

typedef LIST(ds4p_bias) bias_list;

/* llama.cpp also takes a text for each of its tokens, and false for never. */
static void add_bias(struct request *request, bias_list *biases, const json_t *token,
                     const json_t *value) {
    const ds4p_model *model = request->offer->model;
    uint32_t vocabulary = ds4p_model_describe(model)->vocabulary;
    const char *text = json_string_value(token);
    ds4p_token *tokens = NULL;
    size_t count = 1;
    json_int_t id = json_is_integer(token) ? json_integer_value(token) : -1;
    if (text && request_may_repeat(request, strlen(text)))
        ds4p_tokenize(ds4p_model_tokenizer(model), text, strlen(text), 0, &tokens, &count, NULL);
    double bias = json_is_false(value) ? -INFINITY : json_number_value(value);
    if ((!tokens && (id < 0 || id >= vocabulary)) ||
        !(json_is_false(value) || (json_is_number(value) && fabs(bias) <= 100)))
        reject(request, "logit_bias",
               "`logit_bias` must map token ids, 0 to %u, to numbers from -100 to 100.",
               vocabulary - 1);
    for (size_t i = 0; i < count && !request->refusal.status; i++)
        if (!list_push(biases, ((ds4p_bias){tokens ? tokens[i] : (ds4p_token)id, (float)bias})))
            refuse_for_memory(&request->refusal);
    ds4p_free(tokens);
}

static void read_biases(struct request *request) {
    json_t *given = field(request->body, "logit_bias"), *value;
    bias_list biases = {0};
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *pair = json_array_get(given, i);
        add_bias(request, &biases, json_array_get(pair, 0), json_array_get(pair, 1));
    }
    if (!json_is_array(given)) given = field_object(request, request->body, "logit_bias");
    const char *key;
    json_object_foreach(given, key, value) {
        char *end;
        json_int_t id = strtoll(key, &end, 10);
        json_t *token = end != key && !*end ? json_integer(id) : json_string(key);
        add_bias(request, &biases, token, value);
        json_decref(token);
    }
    request->sampling.biases = biases.items;
    request->sampling.bias_count = biases.count;
}

static void read_penalties(struct request *request) {
    ds4p_sampler_options *sampling = &request->sampling;
    const json_t *body = request->body;
    sampling->presence_penalty =
        field_number(request, body, "presence_penalty", -2, 2, sampling->presence_penalty);
    sampling->frequency_penalty =
        field_number(request, body, "frequency_penalty", -2, 2, sampling->frequency_penalty);
    sampling->repeat_penalty = field_number(
        request, body, "repeat_penalty", 0.01, 100,
        field_number(request, body, "repetition_penalty", 0.01, 100, sampling->repeat_penalty));
    if (!field(body, "repeat_last_n")) return;
    int64_t window = field_integer(request, body, "repeat_last_n", -1, INT32_MAX, 0);
    sampling->penalty_window = window < 0 ? SIZE_MAX : (size_t)window;
    if (window == 0)
        sampling->presence_penalty = sampling->frequency_penalty = sampling->repeat_penalty = 0;
}

static void read_sampling(struct request *request) {
    ds4p_sampler_options *sampling = &request->sampling;
    const json_t *body = request->body;
    sampling->temperature =
        field_number(request, body, "temperature", 0, 100, sampling->temperature);
    sampling->top_p = field_number(request, body, "top_p", 0, 1, sampling->top_p);
    sampling->min_p = field_number(request, body, "min_p", 0, 1, sampling->min_p);
    int64_t top_k = field_integer(request, body, "top_k", -1, UINT32_MAX, sampling->top_k);
    sampling->top_k = top_k < 0 ? 0 : top_k;
    /* To the sampler, zero would turn the filter off. */
    if (field(body, "top_p") && sampling->top_p == 0) sampling->top_k = 1;
    int64_t seed = field_integer(request, body, "seed", INT64_MIN, INT64_MAX, -1);
    if (seed != -1) sampling->seed = seed;
    read_penalties(request);
    read_biases(request);
}

void read_samples(struct request *request) {
    const json_t *body = request->body;
    request->samples =
        field_integer(request, body, field(body, "n") ? "n" : "n_cmpl", 1, MOST_SAMPLES, 1);
    if (field_integer(request, body, "best_of", 1, MOST_SAMPLES, 1) > request->samples)
        reject(request, "best_of", "`best_of` is not supported. Leave it out, or set it to `n`.");
}

void read_scoring(struct request *request, const char *key) {
    request->scoring =
        (struct scoring){true, field_integer(request, request->body, key, 0, MOST_ALTERNATIVES, 0)};
}

/* ---- Ending ---- */

static void read_limit(struct request *request, const char *key) {
    int64_t limit = field_integer(request, request->body, key, -1, INT64_MAX, -1);
    int64_t most = request->offer->limit;
    if (field(request->body, key))
        request->limit = most >= 0 && (limit < 0 || limit > most) ? most : limit;
}

static void read_stops(struct request *request, const char *key) {
    json_t *given = field(request->body, key);
    for (size_t i = 0; i < (json_is_array(given) ? json_array_size(given) : given != NULL); i++) {
        json_t *stop = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_string(stop) || json_string_length(stop) > LONGEST_STOP || i >= MOST_STOPS)
            reject(request, key, "`%s` takes up to %d strings, each of up to %d bytes.", key,
                   MOST_STOPS, LONGEST_STOP);
        else if (json_string_length(stop) > 0 && json_array_append(request->stops, stop) != 0)
            refuse_for_memory(&request->refusal);
    }
}

static void read_stop_tokens(struct request *request) {
    const json_t *ids = request->stop_tokens = field(request->body, "stop_token_ids");
    bool is_sound = !ids || (json_is_array(ids) && json_array_size(ids) <= MOST_STOPS);
    for (size_t i = 0; i < json_array_size(ids); i++)
        is_sound &= json_is_integer(json_array_get(ids, i));
    if (!is_sound)
        reject(request, "stop_token_ids", "`stop_token_ids` takes up to %d token ids.", MOST_STOPS);
}

void read_common_fields(struct request *request, const char *own) {
    json_t *body = request->body, *value;
    const char *name;
    json_object_foreach(body, name, value) {
        if (!json_is_null(value) && !is_one_of(name, own) && !is_one_of(name, common_fields) &&
            !is_one_of(name, harmless_fields))
            check_field(request, name, value);
    }
    read_sampling(request);
    read_limit(request, "n_predict");
    read_limit(request, "max_tokens");
    read_limit(request, "max_completion_tokens");
    read_limit(request, "max_output_tokens");
    read_stops(request, "stop");
    read_stops(request, "stop_sequences");
    read_stop_tokens(request);
    request->keeps_stop = field_flag(request, body, "include_stop_str_in_output", false);
    request->streams = field_flag(request, body, "stream", false);
    request->shows_progress = field_flag(request, body, "return_progress", false);
    request->fresh = !field_flag(request, body, "cache_prompt", !request->offer->fresh);
    request->is_private = json_is_false(field(body, "store"));
    request->ignore_eos = field_flag(request, body, "ignore_eos", false);
}

void read_chat_fields(struct request *request, const char *own) {
    if (!ds4p_chat_format(ds4p_model_tokenizer(request->offer->model)))
        reject(request, NULL,
               "this model has no chat format that ds4-pager knows. Use /v1/completions.");
    read_common_fields(request, own);
}

/* ---- Schemas ---- */

void read_schema(struct request *request, const json_t *object, const char *key) {
    json_t *schema = text_at(object, key) ? field(object, key) : field_object(request, object, key);
    if (!schema) return;
    json_decref(request->schema);
    request->schema = json_is_string(schema) ? json_incref(schema) : json_text_of(request, schema);
}

void read_format(struct request *request, const json_t *object, const char *key) {
    const json_t *format = field_object(request, object, key);
    if (!format) return;
    const char *type = field_required_text(request, format, "type");
    if (!is_one_of(type, "text|json_object|json_schema"))
        reject(request, key, "`%s` has the type \"%.64s\". Use text, json_object or json_schema.",
               key, type);
    json_decref(request->schema);
    request->schema = is_one_of(type, "json_object") ? json_string("{\"type\": \"object\"}") : NULL;
    if (is_one_of(type, "text")) return;
    const json_t *nested = field_object(request, format, "json_schema");
    read_schema(request, nested ? nested : format, "schema");
    if (!request->schema) reject(request, key, "`%s` has no `schema`.", key);
    request->chat.loose_schema = json_is_false(field(nested ? nested : format, "strict"));
}
