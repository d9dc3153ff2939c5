#include "tools/server/request/thinking.h"

#include "tools/cli/spelling.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/log.h"

bool model_can(const struct request *request, uint32_t abilities) {
    return ds4p_chat_abilities(ds4p_model_tokenizer(request->offer->model)) & abilities;
}

static void set_thinking(struct request *request, bool thinks) {
    request->chat.think = DS4P_SWITCH_AUTO;
    if (model_can(request, thinks ? DS4P_CAN_THINK : DS4P_CAN_SKIP_THINKING)) {
        request->chat.think = thinks ? DS4P_SWITCH_ON : DS4P_SWITCH_OFF;
    } else if (thinks) {
        warn_once(
            "requests ask for thinking, and this model has no thinking mode. It answers without.");
    } else {
        warn_once(
            "requests ask for no thinking, and this model always thinks. It thinks at low effort.");
        request->chat.effort = DS4P_EFFORT_LOW;
    }
}

static const char effort_words[] = "none|minimal|low|medium|high|xhigh|max|ultra";
enum { EFFORT_NONE, EFFORT_MINIMAL, EFFORT_XHIGH = 5 };
static const ds4p_effort efforts[] = {DS4P_EFFORT_DEFAULT, DS4P_EFFORT_LOW,  DS4P_EFFORT_LOW,
                                      DS4P_EFFORT_MEDIUM,  DS4P_EFFORT_HIGH, DS4P_EFFORT_MAX,
                                      DS4P_EFFORT_MAX,     DS4P_EFFORT_MAX};

/* DeepSeek takes `xhigh` for `high` in V4.1. */
static ds4p_effort effort_of(const struct request *request, int word) {
    const char *format = ds4p_chat_format(ds4p_model_tokenizer(request->offer->model));
    return word == EFFORT_XHIGH && is_one_of(format, "deepseek4.1") ? DS4P_EFFORT_HIGH
                                                                    : efforts[word];
}

static void read_effort_number(struct request *request, const json_t *object, const char *key) {
    if (!model_can(request, DS4P_CAN_NUMBER_EFFORT)) {
        warn_once(
            "`%s` is a number, and this model's efforts are words. It only turns thinking on.",
            key);
        return;
    }
    request->chat.effort = DS4P_EFFORT_DEFAULT;
    request->chat.effort_number = (uint8_t)field_integer(request, object, key, 1, 100, 0);
}

void read_effort(struct request *request, const json_t *object, const char *key, bool switches) {
    if (json_number_value(field(object, key)) != 0) {
        read_effort_number(request, object, key);
        if (switches) set_thinking(request, true);
        return;
    }
    if (is_one_of(text_at(object, key), "|default|auto")) return;
    int word = field_choice(request, object, key, effort_words);
    if (word < 0) return;
    request->chat.effort = effort_of(request, word);
    request->chat.effort_number = 0;
    bool skips = word == EFFORT_NONE ||
                 (word == EFFORT_MINIMAL && model_can(request, DS4P_CAN_SKIP_THINKING));
    if (switches) set_thinking(request, !skips);
}

json_t *read_late_effort(struct request *request, const json_t *object) {
    const char *word = text_at(object, "effort");
    if (!is_one_of(word, effort_words) || !model_can(request, DS4P_CAN_THINK)) return NULL;
    int index = word_index(word, effort_words);
    request->late_effort = efforts[index];
    request->chat.thinking_budget = index <= EFFORT_MINIMAL ? 1 : request->offer->thinking_budget;
    return json_sprintf("From here on, the reasoning effort is: %s.", word);
}

/* Templates take their arguments as Python would, so clients write 0 for false and "1024" for 1024.
 */
static void read_budget(struct request *request, const json_t *object, const char *key) {
    const json_t *value = field(object, key);
    if (!value) return;
    json_t *spelled =
        json_pack("{so*}", key, json_loads(json_string_value(value), JSON_DECODE_ANY, NULL));
    int64_t tokens =
        field_integer(request, field(spelled, key) ? spelled : object, key, -1, UINT32_MAX, -1);
    json_decref(spelled);
    if (tokens == 0) set_thinking(request, false);
    request->chat.thinking_budget = tokens < 0 ? UINT32_MAX : tokens;
}

static bool is_yes(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0 ||
           is_one_of(json_string_value(value), "true|on");
}

static bool is_no(const json_t *value) {
    return json_is_false(value) || (json_is_number(value) && !is_yes(value)) ||
           is_one_of(json_string_value(value), "false|off");
}

/* `keeps` is what yes means. */
static void read_keeping(struct request *request, const json_t *object, const char *key,
                         bool keeps) {
    const json_t *value = field(object, key);
    if (value)
        request->chat.keep_reasoning = is_yes(value) == keeps ? DS4P_SWITCH_ON : DS4P_SWITCH_OFF;
}

/* One that says on, off, an effort, or an object of such. */
static void read_switch(struct request *request, const json_t *object, const char *key) {
    const json_t *value = field(object, key);
    const char *word = json_string_value(value);
    bool is_numbered_effort = json_is_number(value) && is_one_of(key, "reasoning_effort");
    if (json_is_object(value)) {
        if (field(value, "max_tokens")) set_thinking(request, true);
        read_effort(request, value, "effort", true);
        read_switch(request, value, "type");
        read_switch(request, value, "enabled");
        read_budget(request, value, field(value, "max_tokens") ? "max_tokens" : "budget_tokens");
        read_keeping(request, value, "clear_thinking", false);
        if (is_one_of(text_at(value, "context"), "all_turns"))
            request->chat.keep_reasoning = DS4P_SWITCH_ON;
        request->hides_reasoning |= is_yes(field(value, "exclude"));
    } else if ((is_yes(value) && !is_numbered_effort) ||
               is_one_of(word, "enabled|between_tools|interleaved|thinking")) {
        set_thinking(request, true);
    } else if (is_no(value) || is_one_of(word, "disabled|chat")) {
        set_thinking(request, false);
    } else if (is_one_of(word, "adaptive|auto")) {
        request->chat.think = request->offer->think;
    } else if (is_one_of(word, effort_words) || is_one_of(key, "reasoning_effort")) {
        read_effort(request, object, key, true);
    } else if (value) {
        warn_once("`%s` has a value that is neither on, off nor an effort. It is ignored.", key);
    }
}

/* An effort implies thinking, so the switches come after it. */
static void read_fields(struct request *request, const json_t *object) {
    static const char *const switches[] = {"reasoning", "reasoning_effort", "thinking",
                                           "think",     "enable_thinking",  "thinking_mode"};
    static const char *const budgets[] = {"thinking_budget", "thinking_budget_tokens",
                                          "thinking_token_budget", "reasoning_budget",
                                          "reasoning_budget_tokens"};
    for (size_t i = 0; i < sizeof switches / sizeof *switches; i++)
        read_switch(request, object, switches[i]);
    for (size_t i = 0; i < sizeof budgets / sizeof *budgets; i++)
        read_budget(request, object, budgets[i]);
    read_keeping(request, object, "preserve_thinking", true);
    read_keeping(request, object, "preserve_reasoning", true);
    read_keeping(request, object, "clear_thinking", false);
    read_keeping(request, object, "drop_thinking", false);
    request->hides_reasoning |= is_no(field(object, "include_reasoning"));
}

static void read_template_arguments(struct request *request, json_t *arguments) {
    const char *key;
    json_t *value;
    json_object_foreach(arguments, key, value) {
        if (!is_one_of(key, THINKING_FIELDS))
            warn_once("`chat_template_kwargs` has `%.64s`, which this model's format lacks. It is "
                      "ignored.",
                      key);
    }
    read_fields(request, arguments);
}

void read_thinking(struct request *request) {
    const char *defaults = request->offer->template_arguments;
    json_t *arguments = defaults ? json_loads(defaults, 0, NULL) : NULL;
    read_template_arguments(request, arguments);
    json_decref(arguments);
    read_fields(request, request->body);
    read_template_arguments(request, field_object(request, request->body, "chat_template_kwargs"));
}
