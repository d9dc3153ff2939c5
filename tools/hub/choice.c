#include "tools/hub/choice.h"

#include "base/units.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* llama.cpp's choice when none is named. */
static const char usual_quant[] = "Q4_K_M";

/* ---- Shards ---- */

/* What the shards of a model have in common; for a single file, its whole path. */
struct family {
    size_t stem_length;
    size_t shards;
};

static struct family family_of(const char *path) {
    static const char pattern[] = "-#####-of-#####.gguf";
    size_t length = strlen(path), suffix = strlen(pattern);
    struct family single = {length, 1};
    if (length < suffix) return single;
    const char *tail = path + length - suffix;
    for (size_t i = 0; i < suffix; i++)
        if (pattern[i] == '#' ? !isdigit((unsigned char)tail[i]) : tail[i] != pattern[i])
            return single;
    return (struct family){length - suffix, strtoul(strrchr(tail, '-') + 1, NULL, 10)};
}

static bool same_model(const char *a, const char *b) {
    struct family first = family_of(a), second = family_of(b);
    return first.stem_length == second.stem_length && first.shards == second.shards &&
           strncmp(a, b, first.stem_length) == 0;
}

/* The index after the last shard of the model at `first`. Sorted, shards are neighbours. */
static size_t model_end(const struct listing *listing, size_t first) {
    size_t end = first + 1;
    while (end < listing->count && same_model(listing->files[first].path, listing->files[end].path))
        end++;
    return end;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(((const struct hub_file *)a)->path, ((const struct hub_file *)b)->path);
}

/* ---- Matching ---- */

enum fit { FIT_NONE, FIT_ANY, FIT_WORD, FIT_NAME, FIT_PATH };

/* Q4_K is no word of "x-Q4_K_M.gguf", nor F16 of "x-BF16.gguf". */
static bool has_word(const char *path, const char *word) {
    for (const char *at = path; (at = strcasestr(at, word)); at++)
        if ((at == path || strchr("-._/", at[-1])) && strchr("-./", at[strlen(word)])) return true;
    return false;
}

static enum fit fit_of(const char *path, const char *quant) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (quant && same_model(path, quant)) return FIT_PATH;
    if (quant && same_model(name, quant)) return FIT_NAME;
    if (strstr(name, "mmproj")) return FIT_NONE; /* a vision adapter */
    if (has_word(path, quant ? quant : usual_quant)) return FIT_WORD;
    return quant ? FIT_NONE : FIT_ANY;
}

struct matches {
    enum fit fit;
    size_t count, first;
};

static struct matches best_matches(const struct listing *listing, const char *quant) {
    struct matches best = {FIT_NONE, 0, 0};
    for (size_t i = 0; i < listing->count; i = model_end(listing, i)) {
        enum fit fit = fit_of(listing->files[i].path, quant);
        if (fit > best.fit) best = (struct matches){fit, 0, i};
        best.count += fit != FIT_NONE && fit == best.fit;
    }
    return best;
}

/* A repository with any GGUF file is not taken for a checkpoint. */
static bool choose_checkpoint(struct listing *listing) {
    struct hub_file *config = NULL;
    bool has_weights = false;
    for (struct hub_file *file = listing->files; file < listing->files + listing->count; file++) {
        if (path_is_gguf(file->path)) return false;
        if (strcmp(file->path, "config.json") == 0) config = file;
        has_weights |= path_is_safetensors(file->path);
    }
    if (!config || !has_weights) return false;
    struct hub_file first = listing->files[0];
    listing->files[0] = *config;
    *config = first;
    return listing->is_checkpoint = true;
}

static void keep_gguf(struct listing *listing) {
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (path_is_gguf(listing->files[i].path))
            listing->files[kept++] = listing->files[i];
        else
            free(listing->files[i].path);
    listing->count = kept;
}

bool choice_make(struct listing *listing, const char *quant) {
    if (listing->count == 0) return false;
    qsort(listing->files, listing->count, sizeof *listing->files, compare_paths);
    if (!quant && choose_checkpoint(listing)) return true;
    keep_gguf(listing);
    if (listing->count == 0) return false;
    struct matches best = best_matches(listing, quant);
    size_t end = model_end(listing, best.first);
    if (best.count != 1 || end - best.first != family_of(listing->files[best.first].path).shards)
        return false;
    for (size_t i = 0; i < listing->count; i++)
        if (i < best.first || i >= end) free(listing->files[i].path);
    listing->count = end - best.first;
    memmove(listing->files, listing->files + best.first, listing->count * sizeof *listing->files);
    return true;
}

static void print_models(const struct listing *listing, const char *quant, enum fit least) {
    for (size_t i = 0; i < listing->count; i = model_end(listing, i)) {
        if (fit_of(listing->files[i].path, quant) < least) continue;
        double bytes = 0;
        for (size_t shard = i, end = model_end(listing, i); shard < end; shard++)
            bytes += (double)listing->files[shard].size;
        console_note("%12s  %s", format_size(bytes).text, listing->files[i].path);
    }
}

enum outcome choice_explain(const struct listing *listing, const char *repository,
                            const char *quant) {
    if (listing->count == 0)
        return failed("%s has no GGUF files%s. Look for a conversion of it, often named NAME-GGUF.",
                      repository,
                      quant ? ", and a safetensors checkpoint is named without :QUANT"
                            : ", nor model.safetensors with a config.json");
    struct matches best = best_matches(listing, quant);
    const char *path = listing->files[best.first].path;
    if (best.count == 1)
        return failed("%s has only %zu of the %zu shards of %s. Choose another file.", repository,
                      model_end(listing, best.first) - best.first, family_of(path).shards, path);
    if (quant)
        console_complain("%s in %s match '%s'. Name one, as -hf %s:FILE:",
                         best.count ? "several files" : "no files", repository, quant, repository);
    else
        console_complain("name one of the files in %s, as -hf %s:FILE:", repository, repository);
    print_models(listing, quant, best.fit);
    return FAILED;
}
