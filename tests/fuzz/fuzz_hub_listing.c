/* Takes the input as a hub's list of files, a NUL and a QUANT, and chooses a model from it. For a
 * checkpoint, what follows a second NUL is its index. */
#include "tests/fuzz/input.h"
#include "tools/hub/choice.h"

#include <stdlib.h>
#include <string.h>

static const char *page;

/* Stands in for tools/hub/http.c. */
enum outcome http_get(struct client *client, struct http_request *request) {
    (void)client;
    const char *body = strstr(request->target, "/tree/")
                           ? page
                           : "{\"sha\": \"0123456789abcdef0123456789abcdef01234567\"}";
    return request->on_bytes(request->user, 0, body, strlen(body)) ? DONE : FAILED;
}

static void check_paths(const struct listing *listing) {
    for (size_t i = 0; i < listing->count; i++) {
        const char *path = listing->files[i].path;
        if (path[0] == '/' || strncmp(path, "../", 3) == 0 || strstr(path, "/../")) abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = calloc(size + 3, 1);
    if (!text) abort();
    page = memcpy(text, data, size);
    const char *quant = text[strlen(text) + 1] ? text + strlen(text) + 1 : NULL;
    struct listing listing = {0};
    struct trouble trouble;
    static const struct repository repository;
    struct client client = {.repository = &repository};
    if (listing_from_hub(&listing, &client, &trouble) == DONE) {
        check_paths(&listing);
        struct wish wish = {.quant = quant, .drafts_for = "a-Q8_0.gguf"};
        struct listing heads;
        if (listing_copy(&heads, &listing) && !choice_make(&heads, &wish))
            choice_explain(&heads, "owner/name", &wish);
        listing_clear(&heads);
        wish.drafts_for = NULL;
        if (!choice_make(&listing, &wish)) choice_explain(&listing, "owner/name", &wish);
        char *index = text + strlen(text) + 2;
        if (listing.is_checkpoint) choice_keep_shards(&listing, index, strlen(index));
    }
    listing_clear(&listing);
    free(text);
    return 0;
}
