#include "tools/hub/choice.h"

#include "base/table_shard.h"
#include "base/units.h"
#include "tools/hub/head_names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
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

static double model_bytes(const struct listing *listing, size_t first) {
    double bytes = 0;
    for (size_t shard = first, end = model_end(listing, first); shard < end; shard++)
        bytes += (double)listing->files[shard].size;
    return bytes;
}

static bool is_table(const char *path) {
    return strcmp(path_name(path), TABLE_SHARD_NAME) == 0;
}

/* Whether `table` lies in the folder of `shard`, or in the one above. */
static bool is_near(const char *table, const char *shard) {
    size_t folder = path_name(table) - table;
    return strncmp(table, shard, folder) == 0 &&
           strchr(shard + folder, '/') == strrchr(shard + folder, '/');
}

/* The file that stands for the last shard of the model at `first`, if only that is missing; or
 * NULL. Like the engine, it prefers one beside the others. */
static struct hub_file *table_for(const struct listing *listing, size_t first) {
    size_t end = model_end(listing, first);
    const char *last = listing->files[end - 1].path;
    struct family family = family_of(last);
    if (family.shards != TABLE_SHARD_NUMBER || end - first != family.shards - 1 ||
        strtoul(last + family.stem_length + 1, NULL, 10) != family.shards - 1)
        return NULL;
    struct hub_file *table = NULL;
    for (struct hub_file *file = listing->files; file < listing->files + listing->count; file++)
        if (is_table(file->path) && is_near(file->path, last) &&
            (!table || strlen(file->path) > strlen(table->path)))
            table = file;
    return table;
}

static bool is_needed_table(const struct listing *listing, const struct hub_file *file) {
    for (size_t i = 0; i < listing->count; i = model_end(listing, i))
        if (table_for(listing, i) == file) return true;
    return false;
}

/* ---- Matching ---- */

enum fit { FIT_NONE, FIT_ANY, FIT_WORD, FIT_NAME, FIT_PATH };

static enum fit fit_of(const char *path, const char *quant) {
    if (is_table(path)) return FIT_NONE;
    if (quant && same_model(path, quant)) return FIT_PATH;
    if (quant && same_model(path_name(path), quant)) return FIT_NAME;
    if (path_has_word(path, quant ? quant : usual_quant)) return FIT_WORD;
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

/* ---- GGUF files that go with a model ---- */

/* The smallest quantisation of a model takes more than this part of the largest. */
enum { COMPANION_SHARE = 16 };
static const double largest_importance_matrix = 2 * 0x1p30;

static bool is_like(const char *pattern, const char *text) {
    return fnmatch(pattern, text, FNM_CASEFOLD) == 0;
}

/* Projectors, draft heads and importance matrices. Models too have imatrix in their names, to say
 * that they were made with one; then the size tells. */
static bool is_companion(const char *path, double bytes, double largest) {
    const char *name = path_name(path);
    bool is_slight = bytes < largest / COMPANION_SHARE;
    if (strcasestr(name, "mmproj") || head_kind_of(path, is_slight) != HEAD_NONE) return true;
    if (!strcasestr(name, "imatrix")) return false;
    bool names_type = is_like("*q[0-9]*", path) || is_like("*f[p13][2468]*", path);
    return is_slight || (!names_type && bytes < largest_importance_matrix);
}

static double largest_model(const struct listing *listing) {
    double largest = 0;
    for (size_t i = 0; i < listing->count; i = model_end(listing, i))
        largest = fmax(largest, model_bytes(listing, i));
    return largest;
}

/* One that is asked for by name stays, and its header will say what it is. */
static void drop_companions(struct listing *listing, const char *quant) {
    double largest = largest_model(listing);
    for (size_t i = 0; i < listing->count;) {
        const char *path = listing->files[i].path;
        bool drops = path_is_gguf(path) && fit_of(path, quant) < FIT_NAME &&
                     is_companion(path, model_bytes(listing, i), largest);
        if (is_table(path)) drops = !is_needed_table(listing, &listing->files[i]);
        listing->had_companions |= drops;
        for (size_t end = model_end(listing, i); i < end; i++)
            listing->files[i].is_unwanted = drops;
    }
    listing_prune(listing);
}

/* ---- Draft heads ---- */

/* Keeps the heads that we run, unless there are none and a smaller model would do. */
static bool keep_heads(struct listing *listing, const struct wish *wish) {
    double slight = largest_model(listing) / COMPANION_SHARE;
    bool keeps = wish->shares_repository;
    for (size_t i = 0; i < listing->count;) {
        const char *path = listing->files[i].path;
        bool is_head =
            path_is_gguf(path) && head_kind_of(path, model_bytes(listing, i) < slight) >= HEAD_MTP;
        keeps |= is_head;
        for (size_t end = model_end(listing, i); i < end; i++)
            listing->files[i].is_unwanted = !is_head;
    }
    if (keeps) listing_prune(listing);
    return listing->are_heads = keeps;
}

/* The one whose name is most like the model's; then the better kind; then the smaller, since its
 * experts take the model's memory. */
static struct matches best_head(const struct listing *listing, const struct wish *wish) {
    struct matches best = {FIT_NONE, 0, 0};
    size_t best_rank = 0;
    for (size_t i = 0; i < listing->count; i = model_end(listing, i)) {
        const char *path = listing->files[i].path;
        size_t likeness = head_likeness(path, wish->drafts_for);
        if (likeness == 0 || fit_of(path, wish->quant) == FIT_NONE) continue;
        size_t rank = likeness * (HEAD_DSPARK + 1) + head_kind_of(path, true);
        if (rank < best_rank ||
            (rank == best_rank && model_bytes(listing, i) >= model_bytes(listing, best.first)))
            continue;
        best = (struct matches){FIT_NAME, 1, i};
        best_rank = rank;
    }
    /* Names that the user has chosen tell nothing, so elsewhere the header is left to judge. */
    return best.count || wish->shares_repository ? best : best_matches(listing, wish->quant);
}

/* ---- Choosing ---- */

static struct matches best_of(const struct listing *listing, const struct wish *wish) {
    return listing->are_heads ? best_head(listing, wish) : best_matches(listing, wish->quant);
}

static int fetching_rank(const char *path) {
    return strcmp(path, "config.json") == 0 ? 0 : path_is_weights(path) ? 2 : 1;
}

/* Weights come last, so that a checkpoint which has them all has its settings too. */
static int compare_for_fetching(const void *a, const void *b) {
    int order = fetching_rank(((const struct hub_file *)a)->path) -
                fetching_rank(((const struct hub_file *)b)->path);
    return order ? order : compare_paths(a, b);
}

/* A repository with any GGUF model is not taken for a checkpoint. */
static bool choose_checkpoint(struct listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        if (path_is_gguf(listing->files[i].path)) return false;
    if (!listing_find(listing, "config.json") ||
        !(listing_find(listing, SHARD_INDEX) || listing_find(listing, ONLY_SHARD)))
        return false;
    qsort(listing->files, listing->count, sizeof *listing->files, compare_for_fetching);
    return listing->is_checkpoint = true;
}

static void keep_gguf(struct listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        listing->files[i].is_unwanted = !path_is_gguf(listing->files[i].path);
    listing_prune(listing);
}

static int compare_shards(const void *a, const void *b) {
    int order =
        is_table(((const struct hub_file *)a)->path) - is_table(((const struct hub_file *)b)->path);
    return order ? order : compare_paths(a, b);
}

bool choice_make(struct listing *listing, const struct wish *wish) {
    const char *quant = wish->quant;
    if (listing->count == 0) return false;
    qsort(listing->files, listing->count, sizeof *listing->files, compare_paths);
    bool is_named = best_matches(listing, quant).fit >= FIT_NAME;
    if (!wish->drafts_for || is_named || !keep_heads(listing, wish))
        drop_companions(listing, quant);
    if (!quant && choose_checkpoint(listing)) return true;
    keep_gguf(listing);
    if (listing->count == 0) return false;
    struct matches best = best_of(listing, wish);
    size_t end = model_end(listing, best.first);
    struct hub_file *table = table_for(listing, best.first);
    size_t shards = end - best.first + (table != NULL);
    if (best.count != 1 || shards != family_of(listing->files[best.first].path).shards)
        return false;
    for (size_t i = 0; i < listing->count; i++)
        listing->files[i].is_unwanted = i < best.first || i >= end;
    if (table) table->is_unwanted = false;
    listing_prune(listing);
    qsort(listing->files, listing->count, sizeof *listing->files, compare_shards);
    return true;
}

/* ---- A checkpoint's shards ---- */

/* A checkpoint runs without the shards that hold only these. */
static bool is_optional(const char *tensor) {
    return is_like("mtp.*", tensor) || is_like("model.visual.*", tensor);
}

bool choice_keep_shards(struct listing *listing, char *index, size_t length) {
    json_t *json = index ? listing_parse_json(index, length, JSON_DECODE_INT_AS_REAL)
                         : json_pack("{s{ss}}", "weight_map", "all", ONLY_SHARD);
    json_t *shards = json_object(), *place; /* whether each is needed, until it is found */
    const char *key;
    json_object_foreach(json_object_get(json, "weight_map"), key, place) {
        const char *shard = json_is_string(place) ? json_string_value(place) : "";
        if (!is_optional(key) || !json_object_get(shards, shard))
            json_object_set_new(shards, shard, json_boolean(!is_optional(key)));
    }
    bool is_whole = json_object_size(shards) > 0 && listing_find(listing, "tokenizer.json");
    for (struct hub_file *file = listing->files; file < listing->files + listing->count; file++)
        file->is_unwanted = path_is_weights(file->path) && json_object_del(shards, file->path) != 0;
    listing_prune(listing);
    json_object_foreach(shards, key, place) is_whole &= json_is_false(place);
    json_decref(shards);
    json_decref(json);
    return is_whole;
}

/* ---- Explaining ---- */

static void print_models(const struct listing *listing, const char *quant, enum fit least) {
    for (size_t i = 0; i < listing->count; i = model_end(listing, i)) {
        const char *path = listing->files[i].path;
        if (is_table(path) || fit_of(path, quant) < least) continue;
        const struct hub_file *table = table_for(listing, i);
        double bytes = model_bytes(listing, i) + (table ? (double)table->size : 0);
        console_note("%12s  %s", format_size(bytes).text, path);
    }
}

enum outcome choice_explain(const struct listing *listing, const char *repository,
                            const struct wish *wish) {
    const char *quant = wish->quant, *option = wish->drafts_for ? "-hfd" : "-hf";
    if (listing->count == 0 && wish->drafts_for && (listing->are_heads || listing->had_companions))
        return failed("%s has no MTP or DSpark head. Leave -hfd out, or name a smaller model, as "
                      "-hfd REPO:FILE.",
                      repository);
    if (listing->count == 0 && listing->had_companions)
        return failed(
            "the GGUF files of %s are draft heads, projectors, tables or importance matrices, "
            "and none is a model. Look for the model that they go with.",
            repository);
    if (listing->count == 0)
        return failed("%s has no GGUF files%s. Look for a conversion of it, often named NAME-GGUF.",
                      repository,
                      quant ? ", and a safetensors checkpoint is named without :QUANT"
                            : ", nor a config.json with model.safetensors or its index");
    struct matches best = best_of(listing, wish);
    const char *path = listing->files[best.first].path;
    if (best.count == 1)
        return failed("%s has only %zu of the %zu shards of %s. Choose another file.", repository,
                      model_end(listing, best.first) - best.first, family_of(path).shards, path);
    if (listing->are_heads && best.count == 0)
        console_complain(
            "no draft head in %s is named for %s%s%s. Name one, as -hfd %s:FILE:", repository,
            path_name(wish->drafts_for), quant ? " and " : "", quant ? quant : "", repository);
    else if (quant)
        console_complain("%s in %s match '%s'. Name one, as %s %s:FILE:",
                         best.count ? "several files" : "no files", repository, quant, option,
                         repository);
    else
        console_complain("name one of the files in %s, as %s %s:FILE:", repository, option,
                         repository);
    print_models(listing, quant, best.fit);
    return FAILED;
}
