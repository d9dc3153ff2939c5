/* The GGUF and checkpoint files of one commit of a repository, from the hub or from the cache. */
#pragma once

#include "tools/hub/http.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

struct hub_file {
    char *path; /* relative, and never leads out of a snapshot */
    uint64_t size;
    char hash[SHA256_DIGITS + 1]; /* SHA-256, or git's SHA-1 for a small file; empty if unknown */
};

struct listing {
    char commit[SHA1_DIGITS + 1];
    struct hub_file *files;
    size_t count;
    bool is_checkpoint; /* once chosen: config.json, and the other files of its folder */
};

bool path_is_gguf(const char *path);
bool path_is_safetensors(const char *path);

/* The head of the main branch. On FAILED it fills `problem`, and prints nothing. */
enum outcome listing_from_hub(struct listing *listing, const struct repository *repository,
                              char problem[PROBLEM_BYTES]);

/* What the cache holds of a commit. False if `commit` is not one, or memory ran out. */
bool listing_from_cache(struct listing *listing, const struct repository *repository,
                        const char *commit);

/* Leaves it empty, as it must be before either of those. */
void listing_clear(struct listing *listing);
