/* Reads DSpark's hyperparameters and binds its tensors. */
#include "platform/paths.h"
#include "runtime/models/deepseek4/dspark.h"

#include <inttypes.h>
#include <string.h>

/* Its tensors that are of no layer are in the first or the last, if `has_no_root`. */
struct dialect {
    const char *key_prefix, *block_name;
    const char *layer_count, *targets, *noise;
    uint32_t first_target; /* the number that stands for the first layer's output */
    bool has_no_root;
    const char *to_context, *context_norm, *before_head, *norm, *previous, *to_bias, *confidence;
};

static const struct dialect ANTIREZ = {
    .key_prefix = "dspark",
    .block_name = "mtp",
    .layer_count = "stage_count",
    .targets = "target_layer_ids",
    .noise = "dspark.noise_token_id",
    .has_no_root = true,
    .to_context = "main_proj.weight",
    .context_norm = "main_norm.weight",
    .before_head = "hc_head",
    .norm = "norm.weight",
    .previous = "markov_head.markov_w1.weight",
    .to_bias = "markov_head.markov_w2.weight",
    .confidence = "confidence_head.proj.weight",
};

static const struct dialect LLAMA_CPP = {
    .key_prefix = "dflash",
    .block_name = "blk",
    .layer_count = "block_count",
    .targets = "target_layers",
    .noise = "tokenizer.ggml.mask_token_id",
    .first_target = 1,
    .to_context = "fc.weight",
    .context_norm = "enc.output_norm.weight",
    .before_head = "output_hc",
    .norm = "output_norm.weight",
    .previous = "markov_w1.weight",
    .to_bias = "markov_w2.weight",
    .confidence = "conf_proj.weight",
};

bool dspark_is_for_deepseek41(const struct model_file *file) {
    int64_t lags = 0;
    gguf_integer(model_file_value(file, "dflash.hyper_connection.single_pass"), 0, &lags);
    return lags && v4_file_is(file, "dflash");
}

/* llama.cpp's architecture also holds other kinds of head, for other models. */
static const struct dialect *dialect_of(const struct model_file *file) {
    if (v4_file_is(file, "deepseek4-dspark")) return &ANTIREZ;
    bool is_ours = v4_file_is(file, "dflash") && model_file_tensor(file, LLAMA_CPP.previous) &&
                   model_file_tensor(file, "output_hc_fn.weight");
    return is_ours || dspark_is_for_deepseek41(file) ? &LLAMA_CPP : NULL;
}

bool dspark_is_for_deepseek4(const struct model_file *file) {
    return dialect_of(file) && !dspark_is_for_deepseek41(file);
}

/* antirez's two files have the same keys. */
static enum v4_release release_of(const struct model_file *file) {
    const char *name = path_last_part(model_file_path(file));
    bool is_first = strcmp(name, "DeepSeek-V4-Flash-DSpark-support.gguf") == 0;
    return is_first ? V4_PREVIEW : v4_release_of(file);
}

static uint32_t read_count(struct binder *binder, const char *key, uint32_t most) {
    uint32_t count = bind_count(binder, key);
    if (count > most)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s.%s is %u, and we support at most %u. Choose another drafter.",
                  binder->key_prefix, key, count, most);
    return bind_ok(binder) ? count : 1;
}

static void read_noise(struct binder *binder, const char *key, struct dspark *head) {
    int64_t noise = -1;
    gguf_integer(model_file_value(binder->file, key), 0, &noise);
    if (noise < 0 || noise >= binder->network->vocabulary)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s is not one of the model's %u tokens." V4_HEAD_WAY_OUT, key,
                  binder->network->vocabulary);
    head->noise = (int32_t)noise;
}

static void read_targets(struct binder *binder, const struct dialect *dialect,
                         struct dspark *head) {
    const struct network *network = binder->network;
    struct v4_model *model = network->body;
    const struct gguf_value *targets = bind_find(binder, dialect->targets);
    for (int64_t target, least = dialect->first_target;
         head->tap_count < DSPARK_MOST_TAPS && gguf_integer(targets, head->tap_count, &target) &&
         target >= least;
         least = target + 1) {
        int64_t layer = target - dialect->first_target;
        if (layer >= network->layers) {
            bind_fail(binder, DS4P_UNSUPPORTED,
                      "it reads layer %" PRId64 ", but the last of %s is %u." V4_HEAD_WAY_OUT,
                      layer, model_file_path(network->file), network->layers - 1);
            return;
        }
        head->taps[head->tap_count++] = layer + 1 < network->layers
                                            ? &model->layers[layer + 1].connections.before_mixer.tap
                                            : &model->before_head.tap;
    }
    if (head->tap_count == 0 || head->tap_count != gguf_length(targets))
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s.%s is not a rising list of up to %d layers. Download the drafter again.",
                  dialect->key_prefix, dialect->targets, DSPARK_MOST_TAPS);
}

static void read_shape(struct binder *binder, const struct dialect *dialect, struct dspark *head) {
    head->block = read_count(binder, "block_size", MOST_DRAFTS);
    head->layer_count = read_count(binder, dialect->layer_count, MOST_HEAD_LAYERS);
    read_targets(binder, dialect, head);
    read_noise(binder, dialect->noise, head);
    if (!bind_count_or(binder, "sample_from_anchor", 1) ||
        bind_count_or(binder, "attention.causal", 0))
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "its block is not laid out as DeepSeek's is. Choose DeepSeek's own drafter.");
}

static void bind_choice(struct binder *binder, const struct dialect *dialect, uint32_t layer,
                        struct dspark *head) {
    uint32_t width = binder->network->width, vocabulary = binder->network->vocabulary;
    const struct file_tensor *table = bind_peek(binder, layer, dialect->previous);
    uint32_t rank = table && table->shape[0] <= vocabulary ? (uint32_t)table->shape[0] : 8;
    head->previous = bind_tensor(binder, layer, dialect->previous, rank, vocabulary, 1);
    bind_matrix(binder, &head->to_bias, layer, dialect->to_bias, rank, vocabulary);
    bind_floats(binder, &head->confidence, layer, dialect->confidence, width + rank, 1);
    if (!bind_ok(binder)) return;
    struct weight *confidence = binder->network->weights;
    head->host_confidence = confidence->host = bind_alloc(binder, confidence->bytes, 1);
}

void dspark_describe(struct network *network, struct binder *binder) {
    const struct v4_model *model = network->body;
    const struct dialect *dialect = dialect_of(binder->file);
    struct dspark *head = network->draft_body = bind_alloc(binder, 1, sizeof *head);
    if (!head || !dialect) return;
    binder->key_prefix = dialect->key_prefix;
    binder->block_name = dialect->block_name;
    binder->first_block = network->layers;
    v4_check_head(binder, model->streams.lags ? V4_UNKNOWN_RELEASE : release_of(binder->file));
    read_shape(binder, dialect, head);
    for (uint32_t i = 0; i < head->layer_count; i++) {
        v4_add_head_layer(binder, &head->layers[i]);
        head->layers[i].attends_as_block = true;
    }

    uint32_t first = dialect->has_no_root ? network->layers : NO_LAYER;
    uint32_t last = dialect->has_no_root ? network->paged_layers - 1 : NO_LAYER;
    uint32_t width = network->width;
    bind_matrix(binder, &head->to_context, first, dialect->to_context, head->tap_count * width,
                width);
    bind_floats(binder, &head->context_norm, first, dialect->context_norm, width, 1);
    if (model->streams.lags)
        hyper_bind_even(binder, &model->streams, &head->before_head);
    else
        hyper_bind_last(binder, &model->streams, &head->before_head, last, dialect->before_head);
    bind_floats(binder, &head->norm, last, dialect->norm, width, 1);
    bind_choice(binder, dialect, last, head);
    /* Its windows are made from the deep layers' streams. */
    if (network->deep_reach > 0) network->deep_reach += model->shape.span;
    /* Copies of the model's. */
    bind_ignore(binder, NO_LAYER, "token_embd.weight");
    bind_ignore(binder, NO_LAYER, "output.weight");
}
