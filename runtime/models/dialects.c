#include "runtime/models/dialects.h"

#include "base/error.h"

#include <stdio.h>
#include <string.h>

#define EARLY_FORKS                                                                                \
    "the dialect of early forks of llama.cpp",                                                     \
        "Choose a file that current llama.cpp converted, or one of ds4's."

enum { REAP_LAYER_DISABLED = 3 };

/* `architecture` is NULL for any. The sign is the name of a tensor or of a key. */
static const struct dialect {
    const char *architecture, *sign, *name, *way_out;
} DIALECTS[] = {
    {"deepseek4", "blk.0.attn_kv_latent.weight", EARLY_FORKS},
    {"deepseek4", "hc_head_base", EARLY_FORKS},
    {"deepseek41", "blk.1.engram_wkv.weight",
     "the dialect of ISTA's four shards and of early forks",
     "Choose ISTA's six shards, a file that current llama.cpp converted, or one of ds4's."},
    {"glm5-next", "blk.0.ffn_gate.weight_scale_inv", "ds4's FP8 layout",
     "Choose ds4's Q2 or Q4_K file, or one that current llama.cpp converted."},
    {"qwen4exp", "ple_ngram_embd.0.weight", "a fork's dialect, with the n-gram table in pieces",
     "Choose a file that current llama.cpp converted."},
    {NULL, "blk.0.ffn_gate.0.weight", "llama.cpp's old dialect, with tensors for each expert",
     "Choose a file that current llama.cpp converted."},
    {NULL, "prism.hadamard.version", "PrismML's dialect, with Hadamard-rotated weights",
     "Choose another file, or run this one with llama.cpp."},
};

static ds4p_status refuse(const struct model_file *file, const char *dialect, const char *way_out,
                          ds4p_error *error) {
    return fail(error, DS4P_UNSUPPORTED, "%s is in %s, which is not supported. %s",
                model_file_path(file), dialect, way_out);
}

/* Other layouts of ds4's pruning keep experts that the router must not choose. */
static ds4p_status check_pruning(const struct model_file *file, ds4p_error *error) {
    int64_t is_pruned;
    if (!gguf_integer(model_file_value(file, "reap.enabled"), 0, &is_pruned) || !is_pruned)
        return DS4P_OK;
    const char *layout = gguf_string(model_file_value(file, "reap.layout"), 0, NULL);
    if (!layout || strcmp(layout, "ds4-compact-v1") != 0) {
        char name[160];
        snprintf(name, sizeof name, "the REAP layout \"%s\"",
                 gguf_printable(layout ? layout : "").text);
        return refuse(file, name, "Choose a file in the layout ds4-compact-v1.", error);
    }
    int64_t policy;
    for (size_t i = 0; gguf_integer(model_file_value(file, "reap.layer.policy"), i, &policy); i++)
        if (policy == REAP_LAYER_DISABLED)
            return refuse(file, "a REAP layout that switches a layer's experts off",
                          "Choose a pruning that keeps experts in every layer.", error);
    return DS4P_OK;
}

ds4p_status dialect_check(const struct model_file *file, const char *architecture,
                          ds4p_error *error) {
    for (size_t i = 0; i < sizeof DIALECTS / sizeof *DIALECTS; i++) {
        const struct dialect *dialect = &DIALECTS[i];
        if ((!dialect->architecture || strcmp(dialect->architecture, architecture) == 0) &&
            (model_file_tensor(file, dialect->sign) || model_file_value(file, dialect->sign)))
            return refuse(file, dialect->name, dialect->way_out, error);
    }
    return check_pruning(file, error);
}
