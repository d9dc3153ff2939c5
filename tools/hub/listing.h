/* The GGUF and checkpoint files of one commit of a repository, from the hub or from the cache. */
#pragma once

#include "tools/hub/http.h"

#include <jansson.h>

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

/* A checkpoint has one or the other. */
#define SHARD_INDEX "model.safetensors.index.json"
#define ONLY_SHARD "model.safetensors"

struct hub_file {
    char *path; /* relative, and never leads out of a snapshot */
    uint64_t size;
    char hash[SHA256_DIGITS + 1]; /* SHA-256, or git's SHA-1 for a small file; empty if unknown */
    char xet_hash[SHA256_DIGITS + 1]; /* its name in the cache's shared store, or empty */
    bool is_unwanted;                 /* for listing_prune() */
};

struct listing {
    char commit[SHA1_DIGITS + 1];
    struct hub_file *files;
    size_t count;
    bool is_checkpoint;  /* once chosen: config.json, the other settings, and then the weights */
    bool are_heads;      /* all else was passed over, for a drafter */
    bool had_companions; /* GGUF files that are no models were passed over */
};

const char *path_name(const char *path);
/* Q4_K is no word of "x-Q4_K_M.gguf", nor F16 of "x-BF16.gguf". */
bool path_has_word(const char *path, const char *word);
bool path_is_gguf(const char *path);
bool path_is_safetensors(const char *path);
bool path_is_weights(const char *path); /* either */

/* The listing's `commit` if that is set, or else the head of the main branch. On FAILED it fills
 * `trouble`, and prints nothing. */
enum outcome listing_from_hub(struct listing *listing, struct client *client,
                              struct trouble *trouble);

/* What the cache holds of a commit. False if `commit` is not one, or memory ran out. */
bool listing_from_cache(struct listing *listing, const struct repository *repository,
                        const char *commit);

/* False if memory ran out. `copy` is to be cleared even then. */
bool listing_copy(struct listing *copy, const struct listing *listing);

/* Leaves it empty, as it must be before any of those. */
void listing_clear(struct listing *listing);

/* NULL if it is not listed. */
struct hub_file *listing_find(const struct listing *listing, const char *path);

/* Removes the files that are marked as unwanted. */
void listing_prune(struct listing *listing);

/* JSON from the hub, in any encoding that is marked, with jansson's `flags`. NULL if it is not. */
json_t *listing_parse_json(char *bytes, size_t length, size_t flags);
