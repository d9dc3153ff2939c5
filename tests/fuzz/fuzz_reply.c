/* Takes the input as a byte of settings, then a chat template, a JSON Schema and a model's reply,
 * with NULs between. The schema describes a tool, or constrains the reply. */
#include "ds4pager/engine.h"
#include "tests/fuzz/input.h"
#include "tests/runtime/file/gguf_builder.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 256, BYTE_KIND = 6, CONTROL_KIND = 3, SAMPLED_TOKENS = 24 };
enum { STRICT = 1, REQUIRED = 2, CONSTRAINS_TEXT = 4, NO_THINKING = 8, IS_DEEPSEEK = 16 };
enum { STREAMS_CALLS = 32, IS_CUT = 64 };

static const char *const controls[] = {"</s>", "<|im_start|>", "<｜Assistant｜>", "<|tool_call|>"};

/* Token b is the byte b. */
static ds4p_tokenizer *open_tokenizer(const char *architecture, const char *template) {
    struct builder builder;
    builder_start(&builder);
    put_text(&builder, "general.architecture", architecture);
    put_text(&builder, "tokenizer.chat_template", template);
    put_text(&builder, "tokenizer.ggml.model", "llama");
    put_u32(&builder, "tokenizer.ggml.eos_token_id", BYTES);
    put_u32(&builder, "tokenizer.ggml.bos_token_id", BYTES);
    size_t count = BYTES + COUNT(controls);
    put_array(&builder, "tokenizer.ggml.tokens", GGUF_STRING, count);
    for (size_t i = 0; i < count; i++) {
        char byte[16];
        snprintf(byte, sizeof byte, "<0x%02X>", (unsigned char)i);
        const char *text = i < BYTES ? byte : controls[i - BYTES];
        put_string(&builder, text, strlen(text));
    }
    put_array(&builder, "tokenizer.ggml.token_type", GGUF_U8, count);
    for (size_t i = 0; i < count; i++)
        put(&builder, &(uint8_t){i < BYTES ? BYTE_KIND : CONTROL_KIND}, 1);
    put_array(&builder, "tokenizer.ggml.scores", GGUF_U8, count);
    put(&builder, (uint8_t[BYTES + COUNT(controls)]){0}, count);
    ds4p_tokenizer *tokenizer;
    if (ds4p_tokenizer_open(input_as_file(builder.bytes, builder.size, 0), &tokenizer, NULL))
        abort();
    return tokenizer;
}

static void check_part(void *user, const ds4p_reply_part *part) {
    size_t *streamed = user; /* of the present call's arguments */
    if (part->kind == DS4P_REPLY_CALL_START) *streamed = 0;
    if (part->kind == DS4P_REPLY_CALL_PIECE) *streamed += part->length;
    if (part->kind == DS4P_REPLY_CALL && *streamed > 0 && *streamed != part->length) abort();
    json_t *value =
        part->kind == DS4P_REPLY_CALL
            ? json_loadb(part->text, part->length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL)
            : json_stringn(part->text, part->length);
    if (!value || (part->kind == DS4P_REPLY_CALL && !json_is_object(value))) abort();
    json_decref(value);
}

/* Whatever was accepted so far, sampling must give only tokens that are accepted too. */
static void go_on(const ds4p_tokenizer *tokenizer, ds4p_reply *reply, uint64_t seed) {
    static const float logits[BYTES + COUNT(controls)];
    ds4p_sampler_options options = {.size = sizeof options, .temperature = 1, .seed = seed};
    ds4p_sampler *sampler;
    if (ds4p_sampler_open(COUNT(logits), &options, &sampler, NULL) != DS4P_OK) abort();
    ds4p_token token;
    for (int i = 0; i < SAMPLED_TOKENS; i++) {
        if (ds4p_reply_sample(reply, sampler, logits, &token, NULL) != DS4P_OK) break;
        if (ds4p_token_ends_reply(tokenizer, token)) break;
        if (ds4p_reply_add(reply, token, NULL) == DS4P_INVALID) abort();
    }
    ds4p_sampler_close(sampler);
}

static void read_reply(const ds4p_tokenizer *tokenizer, uint8_t settings, const char *schema,
                       const char *text, size_t length) {
    ds4p_message message = {.size = sizeof message, .content = "?"};
    ds4p_tool tool = {
        .size = sizeof tool, .name = "f", .parameters = schema, .strict = settings & STRICT};
    ds4p_chat chat = {.size = sizeof chat,
                      .messages = &message,
                      .message_count = 1,
                      .think = settings & NO_THINKING ? DS4P_SWITCH_OFF : DS4P_SWITCH_AUTO,
                      .streams_calls = settings & STREAMS_CALLS,
                      .tools = &tool,
                      .tool_count = 1,
                      .tool_choice =
                          settings & REQUIRED ? DS4P_TOOL_CHOICE_REQUIRED : DS4P_TOOL_CHOICE_AUTO,
                      .schema = settings & CONSTRAINS_TEXT ? schema : NULL};
    char *prompt;
    if (ds4p_chat_render(tokenizer, &chat, &prompt, NULL) == DS4P_OK) ds4p_free(prompt);
    ds4p_reply *reply;
    size_t streamed = 0;
    if (ds4p_reply_open(tokenizer, &chat, check_part, &streamed, &reply, NULL) != DS4P_OK) return;
    size_t taken = 0;
    while (taken < length && ds4p_reply_add(reply, (uint8_t)text[taken], NULL) == DS4P_OK) taken++;
    if (taken == length && settings & (REQUIRED | CONSTRAINS_TEXT)) go_on(tokenizer, reply, length);
    if (!(settings & IS_CUT)) ds4p_reply_add(reply, BYTES, NULL);
    ds4p_reply_end(reply, NULL);
    ds4p_reply_close(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *input = calloc(size + 4, 1);
    if (!input) abort();
    memcpy(input, data, size);
    const char *template = input + 1, *schema = strchr(template, 0) + 1,
               *text = strchr(schema, 0) + 1;
    if (text <= input + size && schema - template <256) {
        ds4p_tokenizer *tokenizer =
            open_tokenizer(data[0] & IS_DEEPSEEK ? "deepseek4" : "llama", template);
        read_reply(tokenizer, data[0], schema, text, (size_t)(input + size - text));
        ds4p_tokenizer_close(tokenizer);
    }
    free(input);
    return 0;
}
