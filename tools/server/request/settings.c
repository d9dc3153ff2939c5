#include "tools/server/request/settings.h"

#include "tools/server/request/fields.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STOPS = 64, LONGEST_STOP = 1024, MOST_WARNINGS = 32, NAME_BYTES = 64 };

static const char common_fields[] =
    "temperature|top_p|top_k|min_p|seed|presence_penalty|frequency_penalty|repeat_penalty|"
    "repetition_penalty|logit_bias|stream|cache_prompt|ignore_eos";

/* These concern billing, tracing, or a hosted service's own caches and limits. */
static const char harmless_fields[] =
    "model|user|metadata|store|service_tier|safety_identifier|prompt_cache_key|"
    "prompt_cache_options|prompt_cache_retention|prediction|stream_options|cache_control|"
    "client_metadata|inference_geo|speed|include|max_tool_calls";

/* Fields of these APIs, llama.cpp and vLLM, with the value that changes nothing if there is one. */
static const struct {
    const char *names, *neutral;
} unsupported[] = {
    {"n|best_of|typical_p|tfs_z|length_penalty", "1"},
    {"top_logprobs|n_probs|mirostat|dry_multiplier|xtc_probability|dynatemp_range|top_a|min_tokens",
     "0"},
    {"top_n_sigma", "-1"},
    {"logprobs|echo|background|use_beam_search|include_stop_str_in_output|continue_final_message",
     "false"},
    {"add_generation_prompt|skip_special_tokens", "true"},
    {"modalities", "[\"text\"]"},
    {"verbosity", "\"medium\""},
    {"truncation", "\"disabled\""},
    {"suffix|grammar", "\"\""},
    {"functions|mcp_servers|stop_token_ids|bad_words|lora", "[]"},
    {"function_call|audio|web_search_options|moderation|conversation|prompt|image|container|"
     "compaction|thread|json_schema|guided_json|guided_regex|guided_choice|guided_grammar|"
     "structured_outputs|samplers|repeat_last_n|chat_template|documents|n_predict",
     "null"},
    /* These are refused only by the routes whose API lacks them. */
    {"max_tokens|max_completion_tokens|max_output_tokens|stop|stop_sequences|system|instructions|"
     "previous_response_id|tools|response_format|output_config|reasoning_effort|reasoning|thinking|"
     "chat_template_kwargs",
     "null"},
};

static bool is_neutral(const json_t *value, const char *neutral) {
    json_t *parsed = json_loads(neutral, JSON_DECODE_ANY, NULL);
    bool same = json_is_number(value) && json_is_number(parsed)
                    ? json_number_value(value) == json_number_value(parsed)
                    : json_equal(value, parsed);
    json_decref(parsed);
    return same;
}

/* Clients add fields faster than servers learn them, so an unknown one is no error. */
static void warn_once(const char *name) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char warned[MOST_WARNINGS][NAME_BYTES];
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < MOST_WARNINGS && strncmp(warned[i], name, NAME_BYTES - 1) != 0; i++) {
        if (warned[i][0]) continue;
        snprintf(warned[i], NAME_BYTES, "%s", name);
        console_complain("warning: requests have a field `%s`, which is unknown and ignored.",
                         warned[i]);
        break;
    }
    pthread_mutex_unlock(&lock);
}

static void check_field(struct request *request, const char *name, const json_t *value) {
    for (size_t i = 0; i < sizeof unsupported / sizeof *unsupported; i++) {
        if (!is_one_of(name, unsupported[i].names)) continue;
        if (!request->refusal.status && !is_neutral(value, unsupported[i].neutral)) {
            reject(request, name, "`%s` is not supported here. Leave it out, or set it to %s.",
                   name, unsupported[i].neutral);
            request->refusal.code = "unsupported_parameter";
        }
        return;
    }
    warn_once(name);
}

static void read_biases(struct request *request) {
    json_t *given = field_object(request, request->body, "logit_bias"), *value;
    if (json_object_size(given) == 0) return;
    ds4p_bias *biases = calloc(json_object_size(given), sizeof *biases);
    if (!(request->sampling.biases = biases)) {
        refuse_for_memory(&request->refusal);
        return;
    }
    uint32_t vocabulary = ds4p_model_describe(request->offer->model)->vocabulary;
    const char *key;
    json_object_foreach(given, key, value) {
        char *end;
        unsigned long token = strtoul(key, &end, 10);
        double bias = json_number_value(value);
        if (end == key || *end || token >= vocabulary || !json_is_number(value) || bias < -100 ||
            bias > 100)
            reject(request, "logit_bias",
                   "`logit_bias` must map token ids, 0 to %u, to numbers from -100 to 100.",
                   vocabulary - 1);
        biases[request->sampling.bias_count++] = (ds4p_bias){(ds4p_token)token, (float)bias};
    }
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
    sampling->presence_penalty = field_number(request, body, "presence_penalty", -2, 2, 0);
    sampling->frequency_penalty = field_number(request, body, "frequency_penalty", -2, 2, 0);
    sampling->repeat_penalty =
        field_number(request, body, "repeat_penalty", 0.01, 100,
                     field_number(request, body, "repetition_penalty", 0.01, 100, 0));
    read_biases(request);
}

void read_common_fields(struct request *request, const char *own) {
    const char *name;
    json_t *value;
    json_object_foreach(request->body, name, value) {
        if (!json_is_null(value) && !is_one_of(name, own) && !is_one_of(name, common_fields) &&
            !is_one_of(name, harmless_fields))
            check_field(request, name, value);
    }
    read_sampling(request);
    request->streams = field_flag(request, request->body, "stream", false);
    request->fresh = !field_flag(request, request->body, "cache_prompt", true);
    request->ignore_eos = field_flag(request, request->body, "ignore_eos", false);
}

void read_limit(struct request *request, const char *key) {
    int64_t limit = field_integer(request, request->body, key, -1, INT64_MAX, -1);
    int64_t most = request->offer->limit;
    if (field(request->body, key))
        request->limit = most >= 0 && (limit < 0 || limit > most) ? most : limit;
}

void read_stops(struct request *request, const char *key) {
    json_t *given = field(request->body, key);
    if (given && (json_is_array(given) ? json_array_extend(request->stops, given)
                                       : json_array_append(request->stops, given)) != 0)
        refuse_for_memory(&request->refusal);
    for (size_t i = 0; i < json_array_size(request->stops); i++) {
        size_t length = json_string_length(json_array_get(request->stops, i));
        if (length == 0 || length > LONGEST_STOP || i >= MOST_STOPS)
            reject(request, key, "`%s` takes up to %d strings, each of 1 to %d bytes.", key,
                   MOST_STOPS, LONGEST_STOP);
    }
}

/* ---- Thinking ---- */

static bool model_can(const struct request *request, uint32_t ability) {
    return ds4p_chat_abilities(ds4p_model_tokenizer(request->offer->model)) & ability;
}

void set_thinking(struct request *request, const char *key, bool thinks) {
    if (!model_can(request, thinks ? DS4P_CAN_THINK : DS4P_CAN_SKIP_THINKING))
        reject(request, key, "this model %s, so `%s` cannot be honoured. Leave it out.",
               thinks ? "has no thinking mode" : "always thinks", key);
    request->chat.think = thinks ? DS4P_SWITCH_ON : DS4P_SWITCH_OFF;
}

void read_effort(struct request *request, const json_t *object, const char *key, bool switches) {
    static const ds4p_effort efforts[] = {DS4P_EFFORT_DEFAULT, DS4P_EFFORT_LOW,  DS4P_EFFORT_LOW,
                                          DS4P_EFFORT_MEDIUM,  DS4P_EFFORT_HIGH, DS4P_EFFORT_MAX,
                                          DS4P_EFFORT_MAX};
    enum { NONE, MINIMAL };
    int word = field_choice(request, object, key, "none|minimal|low|medium|high|xhigh|max");
    if (word < 0) return;
    request->chat.effort = efforts[word];
    bool skips = word == NONE || (word == MINIMAL && model_can(request, DS4P_CAN_SKIP_THINKING));
    if (switches) set_thinking(request, key, !skips);
}

void read_thinking(struct request *request) {
    enum { DISABLED, ENABLED, ADAPTIVE };
    const json_t *thinking = field_object(request, request->body, "thinking");
    if (!thinking) return;
    int type = field_required_choice(request, thinking, "type", "disabled|enabled|adaptive");
    if (type == ADAPTIVE)
        request->chat.think = request->offer->think;
    else
        set_thinking(request, "thinking", type == ENABLED);
    request->chat.thinking_budget =
        field_integer(request, thinking, "budget_tokens", 1, UINT32_MAX, 0);
}

/* ---- Tools and formats ---- */

static const json_t *function_in(struct request *request, const char *key, const json_t *wrapper) {
    const char *type = field_required_text(request, wrapper, "type");
    if (strcmp(type, "function") != 0)
        reject(request, key, "`%s` has the type \"%.64s\". Only functions are supported.", key,
               type);
    const json_t *nested = field_object(request, wrapper, "function");
    return nested ? nested : wrapper;
}

void read_openai_tools(struct request *request) {
    const json_t *body = request->body, *tools = field_list(request, body, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++)
        request_add_tool(request, function_in(request, "tools", json_array_get(tools, i)),
                         "parameters");
    request->chat.one_call = !field_flag(request, body, "parallel_tool_calls", true);
    const json_t *choice = field(body, "tool_choice");
    if (json_is_object(choice)) {
        request->chat.tool_choice = DS4P_TOOL_CHOICE_REQUIRED;
        request->chat.one_call = true;
        request->chat.tool_name =
            field_required_text(request, function_in(request, "tool_choice", choice), "name");
    } else if (choice) {
        request->chat.tool_choice =
            field_choice(request, body, "tool_choice", "auto|none|required");
    }
}

void read_format(struct request *request, const json_t *object, const char *key) {
    const json_t *format = field_object(request, object, key);
    if (!format) return;
    const char *type = field_required_text(request, format, "type");
    if (!is_one_of(type, "text|json_object|json_schema"))
        reject(request, key, "`%s` has the type \"%.64s\". Use text, json_object or json_schema.",
               key, type);
    const json_t *nested = field_object(request, format, "json_schema");
    const json_t *schema = field_object(request, nested ? nested : format, "schema");
    if (!schema && is_one_of(type, "json_schema"))
        reject(request, key, "`%s` has no `schema`.", key);
    if (is_one_of(type, "text")) return;
    json_decref(request->schema);
    request->schema =
        schema ? json_text_of(request, schema) : json_string("{\"type\": \"object\"}");
    if (!request->schema) refuse_for_memory(&request->refusal);
}
