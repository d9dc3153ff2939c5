/* The engine: loads a Mixture-of-Experts model over the pager, evaluates tokens and samples.
 * The conventions are those of pager.h. */
#ifndef DS4PAGER_ENGINE_H
#define DS4PAGER_ENGINE_H

#include "ds4pager/pager.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t ds4p_token;

/* ---- Text ---- */

/* Using a tokenizer never changes it, so any number of threads may share one. */
typedef struct ds4p_tokenizer ds4p_tokenizer;

/* Reads only the vocabulary: of a GGUF file of any architecture, or of a supported checkpoint. */
ds4p_status ds4p_tokenizer_open(const char *path, ds4p_tokenizer **tokenizer, ds4p_error *error);
void ds4p_tokenizer_close(ds4p_tokenizer *tokenizer);

enum {
    DS4P_TOKENIZE_ADD_BOS = 1,       /* begin as this model's prompts begin */
    DS4P_TOKENIZE_PARSE_SPECIAL = 2, /* a control token's spelling becomes that token */
};

/* Any bytes are accepted. The caller frees `tokens`. */
ds4p_status ds4p_tokenize(const ds4p_tokenizer *tokenizer, const char *text, size_t length,
                          uint32_t flags, ds4p_token **tokens, size_t *count, ds4p_error *error);

uint32_t ds4p_vocabulary_size(const ds4p_tokenizer *tokenizer);
/* The bytes that a token stands for, which may be part of a character; a control token's spelling.
 * Only `length` tells where they end. NULL for an id outside the vocabulary. */
const char *ds4p_token_text(const ds4p_tokenizer *tokenizer, ds4p_token token, size_t *length);
/* Whether it marks structure, and is no part of a reply as shown. <think> and </think> are shown.
 */
bool ds4p_token_is_control(const ds4p_tokenizer *tokenizer, ds4p_token token);
bool ds4p_token_ends_reply(const ds4p_tokenizer *tokenizer, ds4p_token token);

typedef enum ds4p_role {
    DS4P_ROLE_USER = 0,
    DS4P_ROLE_ASSISTANT = 1,
    DS4P_ROLE_SYSTEM = 2,
    DS4P_ROLE_TOOL = 3, /* a call's result; several follow the order of their calls */
} ds4p_role;

typedef enum ds4p_switch {
    DS4P_SWITCH_AUTO = 0,
    DS4P_SWITCH_ON = 1,
    DS4P_SWITCH_OFF = 2
} ds4p_switch;

typedef struct ds4p_tool {
    size_t size; /* also the stride of an array of tools */
    const char *name;
    const char *description; /* or NULL */
    const char *parameters;  /* a JSON Schema, or NULL */
    bool strict;             /* a call's arguments must fit it */
    uint8_t reserved[7];
    bool unlisted; /* it may be called, but is not declared at the start: a later message tells of
                      it */
    uint8_t reserved_2[7];
} ds4p_tool;

typedef struct ds4p_tool_call {
    size_t size; /* also the stride of an array of calls */
    const char *name;
    const char *arguments; /* a JSON object */
} ds4p_tool_call;

typedef struct ds4p_message {
    size_t size; /* also the stride of an array of messages */
    ds4p_role role;
    const char *content;
    const char *reasoning;       /* of an earlier reply, or NULL */
    const ds4p_tool_call *calls; /* that it made */
    size_t call_count;
} ds4p_message;

typedef enum ds4p_effort {
    DS4P_EFFORT_DEFAULT = 0,
    DS4P_EFFORT_LOW = 1,
    DS4P_EFFORT_MEDIUM = 2,
    DS4P_EFFORT_HIGH = 3,
    DS4P_EFFORT_MAX = 4,
} ds4p_effort;

typedef enum ds4p_tool_choice {
    DS4P_TOOL_CHOICE_AUTO = 0,
    DS4P_TOOL_CHOICE_NONE = 1,
    DS4P_TOOL_CHOICE_REQUIRED = 2,
} ds4p_tool_choice;

typedef struct ds4p_chat {
    size_t size;
    const ds4p_message *messages;
    size_t message_count;
    ds4p_switch think;
    ds4p_effort effort;       /* of thinking */
    uint32_t thinking_budget; /* tokens, after which thinking is ended; by default, as `effort` */
    const ds4p_tool *tools;
    size_t tool_count;
    ds4p_tool_choice tool_choice;
    const char *tool_name; /* the only tool that may be called, or NULL */
    bool one_call;         /* at most */
    const char *schema;    /* a JSON Schema that the reply's text must fit, or NULL */
    bool continues;        /* the last message is the start of the reply */
    uint8_t reserved[7];
    ds4p_switch keep_reasoning; /* of earlier turns; by default, as the model's template does */
    bool streams_calls;         /* give DS4P_REPLY_CALL_START and DS4P_REPLY_CALL_PIECE too */
    bool loose_schema;          /* pass over a keyword of `schema` that cannot be enforced */
    uint8_t effort_number;      /* 1 to 100, in place of `effort` if DS4P_CAN_NUMBER_EFFORT; or 0 */
    uint8_t reserved_2[1];
} ds4p_chat;

/* The name of the model's chat format, or NULL if it has none that we know. */
const char *ds4p_chat_format(const ds4p_tokenizer *tokenizer);
/* The Jinja template that the format stands in for. NULL if there is none, or a name chose it. */
const char *ds4p_chat_template(const ds4p_tokenizer *tokenizer);
/* Chooses the format by its `name`, or as the one that a `jinja` template matches; the other is
 * NULL. Call it before anything else uses the tokenizer. */
ds4p_status ds4p_tokenizer_choose_format(ds4p_tokenizer *tokenizer, const char *name,
                                         const char *jinja, ds4p_error *error);

enum {
    DS4P_CAN_THINK = 1,
    DS4P_CAN_SKIP_THINKING = 2,
    DS4P_CAN_CALL_TOOLS = 4,
    DS4P_LACKS_THINKING_SWITCH = 8, /* it skips thinking in a way that its makers do not offer */
    DS4P_CAN_NUMBER_EFFORT = 16,
};
uint32_t ds4p_chat_abilities(const ds4p_tokenizer *tokenizer);

/* The prompt that asks for the next reply, for the caller to free. Control tokens spelled out in a
 * message stay text. */
ds4p_status ds4p_chat_tokenize(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                               ds4p_token **tokens, size_t *count, ds4p_error *error);
/* The same prompt as text, for the caller to free. */
ds4p_status ds4p_chat_render(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat, char **text,
                             ds4p_error *error);

/* ---- Models ---- */

/* A model's header and tokenizer, checked; no weights are read. Threads may share one. */
typedef struct ds4p_model ds4p_model;

typedef struct ds4p_model_info {
    const char *name, *architecture;
    uint32_t layers, experts, top_k, vocabulary; /* `experts` is the most in a layer */
    uint32_t trained_context;
    uint64_t file_bytes, expert_bytes;
    uint64_t expert_parameters;
    uint64_t dense_bytes, dense_parameters; /* of the matrices that every token multiplies by */
    uint32_t operations;                    /* given to the device for one decoded token */
    const char *expert_path;                /* the file that holds the first expert */
    bool is_whole;                          /* the files hold all that their headers list */
    const uint32_t *experts_of_layer;       /* a pruned model's layers may differ */
    uint32_t total_experts;
    /* The name of its draft head, or of the model that drafts for it; or NULL. The figures above
     * leave that out, and these are its own. */
    const char *drafter;
    uint32_t draft_layers, draft_experts;
    uint64_t draft_expert_bytes, draft_dense_bytes;
    /* `layers` are those of them with experts. In a dense model, each has one. */
    uint32_t blocks;
    bool takes_draft_head; /* heads for its architecture are supported */
    uint8_t reserved[3];
    uint64_t table_bytes; /* of an n-gram table, which stays on disk */
} ds4p_model_info;

/* `path` is a GGUF file, any shard of a split one, or the folder of a safetensors checkpoint. */
ds4p_status ds4p_model_open(const char *path, ds4p_model **model, ds4p_error *error);
/* The same, but the files may end anywhere after their headers. That is enough to make a plan. */
ds4p_status ds4p_model_open_header(const char *path, ds4p_model **model, ds4p_error *error);
/* Gives it a drafter, in place of any head in its own file: a draft head that was made for it, or a
 * smaller model with its vocabulary. Call it at most once, before anything else uses the model.
 * After a failure the model can only be closed. */
ds4p_status ds4p_model_add_drafter(ds4p_model *model, const char *path, ds4p_error *error);
const ds4p_model_info *ds4p_model_describe(const ds4p_model *model);
/* It is the model's to close. */
const ds4p_tokenizer *ds4p_model_tokenizer(const ds4p_model *model);
/* ds4p_tokenizer_choose_format() for that tokenizer. */
ds4p_status ds4p_model_choose_format(ds4p_model *model, const char *name, const char *jinja,
                                     ds4p_error *error);
void ds4p_model_close(ds4p_model *model);

/* ds4p_device_measure_ceilings(), and the CPU's speed on experts of this model's shape and types.
 */
ds4p_status ds4p_model_measure_ceilings(const ds4p_model *model, ds4p_device *device,
                                        const ds4p_ceiling_options *options,
                                        ds4p_ceilings *ceilings, ds4p_error *error);

/* ---- Engines ---- */

/* A model loaded on a device, with one sequence of tokens. Its callbacks must not call it, except
 * for what any thread may. */
typedef struct ds4p_engine ds4p_engine;

typedef enum ds4p_stage {
    DS4P_STAGE_WEIGHTS = 0, /* bytes */
    DS4P_STAGE_EXPERTS = 1, /* bytes */
    DS4P_STAGE_PROMPT = 2,  /* tokens */
    DS4P_STAGE_DRAFTER = 3, /* tokens that a smaller model reads, in decoding, before it drafts */
} ds4p_stage;

typedef enum ds4p_prefetch {
    DS4P_PREFETCH_AUTO = 0,
    DS4P_PREFETCH_EXACT = 1, /* only experts that are certain to be needed */
    DS4P_PREFETCH_OFF = 2,
} ds4p_prefetch;

typedef struct ds4p_engine_options {
    size_t size;
    uint64_t vram_bytes; /* all that is allocated on the device; by default, what is free */
    uint64_t ram_bytes;  /* the RAM tier; by default, what is available */
    uint32_t vram_slots, ram_slots; /* the same, in experts */
    uint32_t context;               /* tokens in the sequence */
    uint32_t batch;                 /* prompt tokens evaluated together */
    const char *policy;             /* as in ds4p_pager_options */
    ds4p_prefetch prefetch;
    ds4p_switch cpu_experts; /* whether the CPU computes misses; on: all of them */
    ds4p_io io;
    bool strict;
    bool no_rounding; /* for checking: float activations and sequence state */
    /* Called on the caller's thread, many times a second during long work. Return false to stop
     * it with DS4P_CANCELLED. */
    bool (*on_progress)(void *user, ds4p_stage stage, uint64_t done, uint64_t total);
    void (*on_fallback)(void *user, const char *message); /* as in ds4p_pager_options */
    void *user;
    /* Host memory for ds4p_engine_read_prompt(); by default, 2 GiB. If it is set, a default
     * `ram_bytes` leaves room for it. */
    uint64_t cache_bytes;
    const float *popularity; /* as in ds4p_pager_options */
    /* NULL, or for each of the device's helpers what `vram_bytes` and `vram_slots` are for it. */
    const uint64_t *helper_vram_bytes;
    const uint32_t *helper_vram_slots;
    /* Whether decoding tries the tokens that are likely to follow in the same pass, which changes
     * no logit. Auto: while that is quicker, and if memory allows; on: whenever it has a guess. */
    ds4p_switch draft;
    uint8_t reserved[4];
} ds4p_engine_options;

typedef struct ds4p_helper_plan {
    uint64_t vram_budget;
    uint64_t vram_bytes; /* the sum of the next four */
    uint64_t weight_bytes, scratch_bytes, driver_bytes, vram_slot_bytes;
    uint32_t vram_slots;
} ds4p_helper_plan;

typedef enum ds4p_drafter {
    DS4P_DRAFTER_NONE = 0,
    DS4P_DRAFTER_LOOKUP =
        1, /* in the text so far, and the caller's own drafts; the others do that too */
    DS4P_DRAFTER_HEAD = 2, /* its memory is counted with the model's, and it shares the slots */
    DS4P_DRAFTER_MODEL = 3,
} ds4p_drafter;

/* Where the memory goes, in bytes. VRAM is the first card's, except in `helpers`. */
typedef struct ds4p_engine_plan {
    size_t size;
    uint32_t context, batch;
    uint64_t vram_budget;
    uint64_t vram_bytes; /* the sum of the next five, and draft_model_vram_bytes */
    uint64_t weight_bytes, state_bytes, scratch_bytes, driver_bytes, vram_slot_bytes;
    uint64_t ram_budget, ram_slot_bytes;
    uint32_t vram_slots, ram_slots;
    uint64_t borrowed_bytes; /* of vram_slot_bytes, the most that a prompt uses as scratch */
    uint32_t helper_count;
    ds4p_helper_plan helpers[DS4P_MAX_HELPERS];
    uint64_t draft_model_vram_bytes, draft_model_ram_bytes; /* the latter is beside ram_budget */
    ds4p_drafter drafter;
    uint8_t reserved[4];
    uint64_t host_vram_bytes; /* of all the cards' memory, what is the host's RAM */
    uint64_t unpinned_bytes;  /* of ram_slot_bytes, about what the system will not let be pinned */
    uint64_t withheld_bytes;  /* what a larger page file would add to the default budgets */
    /* The most that a drafter's state takes in the prompt cache, beside the options' `cache_bytes`.
     */
    uint64_t draft_model_cache_bytes;
} ds4p_engine_plan;

/* The plan that ds4p_engine_open() would follow now; allocates nothing on the device. */
ds4p_status ds4p_engine_make_plan(const ds4p_model *model, const ds4p_device *device,
                                  const ds4p_engine_options *options, ds4p_engine_plan *plan,
                                  ds4p_error *error);

/* A machine with a discrete card, which need not exist. */
typedef struct ds4p_machine {
    size_t size;
    uint64_t vram_bytes, free_vram_bytes;
    uint64_t available_ram_bytes;
    uint32_t helper_count;
    const uint64_t *helper_vram_bytes, *helper_free_vram_bytes; /* one for each */
} ds4p_machine;

/* The plan that ds4p_engine_open() would follow there. */
ds4p_status ds4p_engine_make_plan_for(const ds4p_model *model, const ds4p_machine *machine,
                                      const ds4p_engine_options *options, ds4p_engine_plan *plan,
                                      ds4p_error *error);

/* The `model` and `plan` of a report (docs/stats.md) as JSON, for the caller to free. */
ds4p_status ds4p_engine_plan_report(const ds4p_model *model, const ds4p_engine_plan *plan,
                                    char **json, ds4p_error *error);

/* Loads everything but the experts, which go on loading in the background. The model and the
 * device must outlive the engine. */
ds4p_status ds4p_engine_open(const ds4p_model *model, ds4p_device *device,
                             const ds4p_engine_options *options, ds4p_engine **engine,
                             ds4p_error *error);
/* The plan that it followed. */
const ds4p_engine_plan *ds4p_engine_describe(const ds4p_engine *engine);
/* Waits until the tiers are as full as they will get. Evaluating does not need this. */
ds4p_status ds4p_engine_wait_fill(ds4p_engine *engine, ds4p_error *error);
void ds4p_engine_close(ds4p_engine *engine);

/* The options that can change between evaluations. */
typedef struct ds4p_tuning {
    size_t size;
    ds4p_prefetch prefetch;
    ds4p_switch cpu_experts;
} ds4p_tuning;

ds4p_status ds4p_engine_tune(ds4p_engine *engine, const ds4p_tuning *tuning, ds4p_error *error);

typedef struct ds4p_batch {
    size_t size;
    const ds4p_token *tokens;
    size_t count;
    bool is_prompt; /* count a single token as prefill; several always are */
    /* If set, is given the logits that follow tokens[index], for each index from logits_from on. */
    void (*on_logits)(void *user, size_t index, const float *logits);
    size_t logits_from;
    void *user;
    /* For benchmarks: experts to use in place of the routers' choice, in the last `routing_layers`
     * layers, as [count][routing_layers][top_k]. This changes the answer. */
    const uint32_t *routing;
    uint32_t routing_layers;
    uint8_t reserved[4];
    /* For a single token, unless the engine's `draft` is off: what you expect to follow it, in
     * place of the engine's own guess. Up to 7 are tried in its pass, and stay out of the sequence.
     * Each that is then evaluated in its turn costs nothing; anything else rolls the rest back. */
    const ds4p_token *drafts;
    size_t draft_count;
} ds4p_batch;

/* Appends tokens to the sequence. After DS4P_INVALID or DS4P_CONTEXT_FULL the sequence is as it
 * was; after DS4P_CANCELLED it is some prefix, perhaps empty; after any other failure, empty. */
ds4p_status ds4p_engine_eval(ds4p_engine *engine, const ds4p_batch *batch, ds4p_error *error);
/* The logits that follow the sequence, one per token of the vocabulary, until the next evaluation.
 * NULL if the sequence is empty or was cut short. */
const float *ds4p_engine_logits(const ds4p_engine *engine);
uint32_t ds4p_engine_position(const ds4p_engine *engine);
/* Empties the sequence. The experts stay where they are. */
void ds4p_engine_reset(ds4p_engine *engine);

typedef struct ds4p_prompt {
    size_t size;
    const ds4p_token *tokens;
    size_t count;
    /* How many of them the conversation's next prompt will begin with; by default, all but one. A
     * model whose state cannot be rewound takes a snapshot there. */
    size_t settled;
    bool fresh; /* reuse nothing: give the logits of ds4p_engine_eval() on an empty sequence */
    uint8_t reserved[7];
    /* If set, is given the logits that follow tokens[index], for each that is not reused. */
    void (*on_logits)(void *user, size_t index, const float *logits);
    void *user;
    /* If set, is asked between the chunks of a long prompt. True makes the call return early, with
     * DS4P_OK and no logits, until ds4p_sequence_read_on(). That changes no bit. */
    bool (*should_pause)(void *user);
    bool is_private; /* nothing of this conversation is to be saved on disk */
    uint8_t reserved_too[7];
} ds4p_prompt;

/* Makes the prompt the sequence, evaluating only what follows the longest prefix that the engine
 * has kept: of this sequence, or of earlier ones, which it holds within `cache_bytes`. A prompt
 * that is given again has the same logits. Other reuse may change them, since a token's arithmetic
 * depends on how many were evaluated with it. `reused` may be NULL. It fails as ds4p_engine_eval()
 * does. What DS4P_IO empties, there or here, is held as an earlier sequence. */
ds4p_status ds4p_engine_read_prompt(ds4p_engine *engine, const ds4p_prompt *prompt, size_t *reused,
                                    ds4p_error *error);

/* ---- Several sequences ----
 *
 * Sequences share the memory of one context, and the prompt cache. Each may be as long as the
 * context: those that do not fit beside the ones in use wait in host memory. A sequence's logits
 * have the same bits in any company, and last until its own next evaluation. One thread at a time
 * may use an engine and its sequences. */
typedef struct ds4p_sequence ds4p_sequence;

/* The one that the functions above act on. It lasts as long as the engine. */
ds4p_sequence *ds4p_engine_sequence(ds4p_engine *engine);
/* An empty one, which takes no VRAM. Closing the engine closes it too. */
ds4p_status ds4p_sequence_open(ds4p_engine *engine, ds4p_sequence **sequence, ds4p_error *error);
/* Only empties an engine's first. */
void ds4p_sequence_close(ds4p_sequence *sequence);

/* As the engine's functions of the same names. A prompt may reuse another sequence's prefix. */
ds4p_status ds4p_sequence_eval(ds4p_sequence *sequence, const ds4p_batch *batch, ds4p_error *error);
const float *ds4p_sequence_logits(const ds4p_sequence *sequence);
uint32_t ds4p_sequence_position(const ds4p_sequence *sequence);
void ds4p_sequence_reset(ds4p_sequence *sequence);
ds4p_status ds4p_sequence_read_prompt(ds4p_sequence *sequence, const ds4p_prompt *prompt,
                                      size_t *reused, ds4p_error *error);

/* Goes on with a prompt that has paused, whose callbacks must still be valid. Any other change to
 * the sequence gives that prompt up, and this is then DS4P_INVALID. */
ds4p_status ds4p_sequence_read_on(ds4p_sequence *sequence, ds4p_error *error);
/* How many of these tokens the sequence begins with. */
size_t ds4p_sequence_common_prefix(const ds4p_sequence *sequence, const ds4p_token *tokens,
                                   size_t count);
/* Empties it, having held it as an earlier sequence for later prompts. */
ds4p_status ds4p_sequence_put_away(ds4p_sequence *sequence, ds4p_error *error);

/* Appends tokens[i] to sequences[i], which are distinct. Up to 8 share a pass, which tries no
 * drafts. After DS4P_INVALID or DS4P_CONTEXT_FULL all are as they were. After any other failure,
 * each has its token, or is as it was, or is empty. */
ds4p_status ds4p_engine_decode(ds4p_engine *engine, ds4p_sequence *const *sequences,
                               const ds4p_token *tokens, size_t count, ds4p_error *error);
/* Whether sequences of these lengths can all decode with none waiting in host memory. */
bool ds4p_engine_fits(const ds4p_engine *engine, const uint32_t *lengths, size_t count);

/* ---- Conversations on disk (docs/conversations.md) ---- */

typedef struct ds4p_archive_options {
    size_t size;
    const char *folder; /* its parent must exist; any number of engines may share it */
    uint64_t bytes;     /* the most that it may hold */
    /* Told, on any thread, of what cannot be saved or used. No evaluation fails for that. */
    void (*on_warning)(void *user, const char *message);
    void *user;
} ds4p_archive_options;

/* From now on, what leaves `cache_bytes` goes there, and prompts reuse what is there. Call it once,
 * before the first prompt. */
ds4p_status ds4p_engine_open_archive(ds4p_engine *engine, const ds4p_archive_options *options,
                                     ds4p_error *error);
/* Has every conversation that the engine holds written to its archive, if it has one. Another
 * thread writes, and closing the engine waits for that. */
ds4p_status ds4p_engine_save(ds4p_engine *engine, ds4p_error *error);

/* ---- Sleeping ---- */

/* Saves, and frees all that the engine has allocated on its cards. The RAM tier and the sequences
 * are kept. */
ds4p_status ds4p_engine_sleep(ds4p_engine *engine, ds4p_error *error);
/* Evaluating does this by itself. After DS4P_NO_MEMORY or DS4P_IO it sleeps on, with nothing lost.
 */
ds4p_status ds4p_engine_wake(ds4p_engine *engine, ds4p_error *error);

/* ---- Reports ---- */

/* The counters as JSON (docs/stats.md), for the caller to free. Any thread may call it. */
ds4p_status ds4p_engine_report(ds4p_engine *engine, char **json, ds4p_error *error);
/* As ds4p_pager_extend_report(). */
void ds4p_engine_extend_report(ds4p_engine *engine, ds4p_report_extension *extension, void *user);

/* As ds4p_pager_count_uses(). */
void ds4p_engine_count_uses(ds4p_engine *engine, uint64_t *uses);

/* Writes the routing of every token from now on to a file, for ds4p_trace_open(). If that stops, as
 * on a full disk, `on_fallback` is told. */
ds4p_status ds4p_engine_start_trace(ds4p_engine *engine, const char *path, ds4p_error *error);
/* Fails if any of it could not be written. Closing the engine ends it too, without telling. */
ds4p_status ds4p_engine_end_trace(ds4p_engine *engine, ds4p_error *error);

/* Checks every kernel on a device against the scalar reference, and pages in the start of the file
 * at `path`, which may be NULL. What it finds, failures included, is JSON (docs/doctor.md) for the
 * caller to free. Nothing else may use the device meanwhile. Its helpers are left out. */
ds4p_status ds4p_device_examine(ds4p_device *device, const char *path, char **json,
                                ds4p_error *error);

/* The seconds that the launch of a small product takes, among others like it. Unlike the `launch_s`
 * of ds4p_ceilings, it shows how long a kernel waits for its arguments, which HIP_FORCE_DEV_KERNARG
 * changes. The libraries never set that variable. Fails with DS4P_DEVICE if a product is wrong. */
ds4p_status ds4p_device_time_launch(ds4p_device *device, double *seconds, ds4p_error *error);
/* What drives the device, such as "HIP 6.3.42134"; empty for the CPU. */
const char *ds4p_device_runtime(const ds4p_device *device);

/* ---- Sampling ---- */

typedef struct ds4p_sampler ds4p_sampler;

typedef struct ds4p_bias {
    ds4p_token token;
    float bias; /* added to its logit */
} ds4p_bias;

/* The penalties and biases apply first, then the filters in this order, then the temperature. Zero
 * turns any off. */
typedef struct ds4p_sampler_options {
    size_t size;
    uint32_t top_k;
    float top_p, min_p;
    float temperature; /* zero takes the likeliest token */
    uint64_t seed;
    /* For tokens that this sampler has chosen: a logit is scaled toward less by the first, and
     * loses the second once and the third for each time. */
    float repeat_penalty, presence_penalty, frequency_penalty;
    const ds4p_bias *biases;
    size_t bias_count;
    /* The penalties count `earlier` too, such as the prompt, and of all those tokens only the last
     * `penalty_window`, unless that is zero. */
    const ds4p_token *earlier;
    size_t earlier_count, penalty_window;
} ds4p_sampler_options;

/* Fills in the filters and temperature that the model's file suggests, or common defaults. */
void ds4p_model_suggest_sampling(const ds4p_model *model, ds4p_sampler_options *options);

ds4p_status ds4p_sampler_open(uint32_t vocabulary, const ds4p_sampler_options *options,
                              ds4p_sampler **sampler, ds4p_error *error);
/* Fails with DS4P_INVALID if a logit is NaN, which means damaged weights. */
ds4p_status ds4p_sample(ds4p_sampler *sampler, const float *logits, ds4p_token *token,
                        ds4p_error *error);
void ds4p_sampler_close(ds4p_sampler *sampler);

/* ---- Replies ---- */

/* Sorts the tokens of one reply into reasoning, text and tool calls. Until a token ends the reply:
 * ds4p_reply_sample(), ds4p_reply_add(), ds4p_engine_eval(). Then ds4p_reply_end(). */
typedef struct ds4p_reply ds4p_reply;

typedef enum ds4p_reply_part_kind {
    DS4P_REPLY_TEXT = 0,
    DS4P_REPLY_REASONING = 1,
    DS4P_REPLY_CALL = 2, /* whole */
    /* With `streams_calls`, each call begins with its name. Pieces of its arguments follow, and
     * joined they are the text of its DS4P_REPLY_CALL. One that is never closed gets none. */
    DS4P_REPLY_CALL_START = 3,
    DS4P_REPLY_CALL_PIECE = 4,
} ds4p_reply_part_kind;

typedef struct ds4p_reply_part {
    ds4p_reply_part_kind kind;
    const char *text; /* valid UTF-8, with no NUL after it; a call's arguments as a JSON object */
    size_t length;
    const char *name; /* of a call's tool */
} ds4p_reply_part;

typedef void ds4p_reply_callback(void *user, const ds4p_reply_part *part);

/* `chat` is NULL for plain text. A schema with a keyword that would not be enforced is
 * DS4P_UNSUPPORTED. The tokenizer must outlive the reply. */
ds4p_status ds4p_reply_open(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                            ds4p_reply_callback *on_part, void *user, ds4p_reply **reply,
                            ds4p_error *error);
/* As ds4p_sample(), within the chat's schema and choice of tools. It closes thinking that is over
 * its budget, loops, or would end the reply with no answer. */
ds4p_status ds4p_reply_sample(ds4p_reply *reply, ds4p_sampler *sampler, const float *logits,
                              ds4p_token *token, ds4p_error *error);
/* These two call `on_part` with whatever has become certain. Unless the last token that was sampled
 * or added ends a reply, the reply was cut short, and a call that it left open is no call. */
ds4p_status ds4p_reply_add(ds4p_reply *reply, ds4p_token token, ds4p_error *error);
ds4p_status ds4p_reply_end(ds4p_reply *reply, ds4p_error *error);
uint32_t ds4p_reply_reasoning_tokens(const ds4p_reply *reply);
void ds4p_reply_close(ds4p_reply *reply);

#ifdef __cplusplus
}
#endif

#endif
