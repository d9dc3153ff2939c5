#include "tools/hub/listing.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/text.h"
#include "tools/hub/patience.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LARGEST_PAGE_BYTES = 64 << 20, MOST_PAGES = 200 };

/* Names and hashes from a server become paths here, so each is checked. */

static bool is_hex(const char *text, size_t digits) {
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static bool is_safe_path(const char *path) {
    for (const char *c = path; *c; c++) {
        bool starts_part = c == path || c[-1] == '/';
        if ((unsigned char)*c < ' ' || *c == '\\') return false;
        if (starts_part && (*c == '/' || strncmp(c, "./", 2) == 0 || strncmp(c, "../", 3) == 0))
            return false;
    }
    return true;
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_has_word(const char *path, const char *word) {
    for (const char *at = path; (at = strcasestr(at, word)); at++)
        if ((at == path || strchr("-._/", at[-1])) && strchr("-./", at[strlen(word)])) return true;
    return false;
}

bool path_is_gguf(const char *path) {
    return fnmatch("*.gguf", path, 0) == 0;
}

/* Those in folders are the same weights for other programs. */
bool path_is_safetensors(const char *path) {
    return fnmatch("*.safetensors", path, FNM_PATHNAME) == 0;
}

bool path_is_weights(const char *path) {
    return path_is_gguf(path) || path_is_safetensors(path);
}

static bool is_wanted(const char *path) {
    return path_is_weights(path) || names_checkpoint_settings(path);
}

static bool add_file(struct listing *listing, const char *path, uint64_t size, const char *hash) {
    struct hub_file *files = reallocarray(listing->files, listing->count + 1, sizeof *files);
    if (!files) return false;
    listing->files = files;
    struct hub_file *file = &files[listing->count];
    *file = (struct hub_file){.path = strdup(path), .size = size};
    if (is_hex(hash, SHA256_DIGITS) || is_hex(hash, SHA1_DIGITS))
        snprintf(file->hash, sizeof file->hash, "%s", hash);
    listing->count += file->path != NULL;
    return file->path != NULL;
}

struct hub_file *listing_find(const struct listing *listing, const char *path) {
    for (size_t i = 0; i < listing->count; i++)
        if (strcmp(listing->files[i].path, path) == 0) return &listing->files[i];
    return NULL;
}

void listing_prune(struct listing *listing) {
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->files[i].is_unwanted)
            free(listing->files[i].path);
        else
            listing->files[kept++] = listing->files[i];
    listing->count = kept;
}

bool listing_copy(struct listing *copy, const struct listing *listing) {
    *copy = *listing;
    copy->count = 0;
    if (!(copy->files = calloc(listing->count + 1, sizeof *copy->files))) return false;
    for (; copy->count < listing->count; copy->count++) {
        struct hub_file *file = &copy->files[copy->count];
        *file = listing->files[copy->count];
        if (!(file->path = strdup(file->path))) return false;
    }
    return true;
}

void listing_clear(struct listing *listing) {
    for (size_t i = 0; i < listing->count; i++) free(listing->files[i].path);
    free(listing->files);
    *listing = (struct listing){0};
}

/* ---- From the hub ---- */

struct inquiry {
    struct client *client;
    struct http_request request; /* its `trouble` serves for ours too */
    char target[2 * PATH_MAX];
};

#define give_up(inquiry, way_out, ...)                                                             \
    ((inquiry)->request.trouble.advice = (way_out),                                                \
     snprintf((inquiry)->request.trouble.cause, CAUSE_BYTES, __VA_ARGS__), FAILED)

static enum outcome give_up_on_answer(struct inquiry *inquiry) {
    return give_up(inquiry, "Check HF_ENDPOINT and any proxy.",
                   "%.200s did not answer as a hub does", inquiry->client->repository->endpoint);
}

static enum outcome give_up_on_memory(struct inquiry *inquiry) {
    return give_up(inquiry, "Close other programs.", "out of memory");
}

static bool collect(void *user, uint64_t offset, const char *bytes, size_t length) {
    struct buffer *page = user;
    if (offset >= LARGEST_PAGE_BYTES) return false;
    buffer_add(page, bytes, length);
    return !page->is_out_of_memory;
}

json_t *listing_parse_json(char *bytes, size_t length, size_t flags) {
    struct utf8_text text;
    if (text_decode("the answer", bytes, length, &text, NULL) != DS4P_OK) return NULL;
    json_t *json = json_loadb(text.bytes, text.length, flags, NULL);
    free(text.converted);
    return json;
}

static enum outcome try_json(struct inquiry *inquiry, json_t **json) {
    struct buffer page = {0};
    inquiry->request.user = &page;
    enum outcome outcome = http_get(inquiry->client, &inquiry->request);
    *json = outcome == DONE && page.bytes ? listing_parse_json(page.bytes, page.length, 0) : NULL;
    buffer_free(&page);
    return outcome;
}

static enum outcome get_json(struct inquiry *inquiry, json_t **json) {
    struct patience patience = {0};
    for (;;) {
        enum outcome outcome = try_json(inquiry, json);
        if (outcome != FAILED) return outcome;
        TRY(patience_wait(&patience, inquiry->client, "Cannot list the files",
                          &inquiry->request.trouble));
    }
}

static enum outcome find_commit(struct inquiry *inquiry, struct listing *listing) {
    snprintf(inquiry->target, sizeof inquiry->target, "/api/models/%s/revision/main",
             inquiry->client->repository->name);
    json_t *json;
    TRY(get_json(inquiry, &json));
    const char *commit = json_string_value(json_object_get(json, "sha"));
    if (is_hex(commit, SHA1_DIGITS)) memcpy(listing->commit, commit, sizeof listing->commit);
    json_decref(json);
    return listing->commit[0] ? DONE : give_up_on_answer(inquiry);
}

static enum outcome add_entry(struct inquiry *inquiry, struct listing *listing, json_t *entry) {
    const char *type, *path;
    json_int_t size = 0;
    json_t *large = NULL;
    if (json_unpack(entry, "{ss ss s?I s?o}", "type", &type, "path", &path, "size", &size, "lfs",
                    &large) != 0 ||
        size < 0)
        return give_up_on_answer(inquiry);
    if (strcmp(type, "file") != 0 || !is_wanted(path)) return DONE;
    if (!is_safe_path(path))
        return give_up(inquiry, "Choose another repository.",
                       "it lists a file with an unsafe name, '%.200s'", path);
    json_t *hash = json_object_get(json_is_object(large) ? large : entry, "oid");
    if (!add_file(listing, path, size, json_string_value(hash))) return give_up_on_memory(inquiry);
    const char *xet_hash = json_string_value(json_object_get(entry, "xetHash"));
    if (is_hex(xet_hash, SHA256_DIGITS))
        memcpy(listing->files[listing->count - 1].xet_hash, xet_hash, SHA256_DIGITS);
    return DONE;
}

static enum outcome add_page(struct inquiry *inquiry, struct listing *listing, const char *query) {
    snprintf(inquiry->target, sizeof inquiry->target, "/api/models/%s/tree/%s?%s",
             inquiry->client->repository->name, listing->commit, query);
    json_t *page;
    TRY(get_json(inquiry, &page));
    enum outcome outcome = json_is_array(page) ? DONE : give_up_on_answer(inquiry);
    for (size_t i = 0; outcome == DONE && i < json_array_size(page); i++)
        outcome = add_entry(inquiry, listing, json_array_get(page, i));
    json_decref(page);
    return outcome;
}

static enum outcome list_files(struct inquiry *inquiry, struct listing *listing) {
    if (!listing->commit[0]) TRY(find_commit(inquiry, listing));
    TRY(add_page(inquiry, listing, "recursive=true"));
    for (int pages = 1; inquiry->request.next_query[0]; pages++) {
        if (pages == MOST_PAGES) return give_up_on_answer(inquiry);
        TRY(add_page(inquiry, listing, inquiry->request.next_query));
    }
    return DONE;
}

enum outcome listing_from_hub(struct listing *listing, struct client *client,
                              struct trouble *trouble) {
    struct inquiry inquiry = {.client = client};
    inquiry.request = (struct http_request){
        .target = inquiry.target,
        .deadline = client->is_hurried ? clock_seconds() + client->repository->hurry : 0,
        .on_bytes = collect};
    enum outcome outcome = list_files(&inquiry, listing);
    *trouble = inquiry.request.trouble;
    return outcome;
}

/* ---- From the cache ---- */

/* Links are followed, so each folder on the way is remembered. */
struct trail {
    const struct trail *parent;
    struct stat folder;
};

static bool is_on(const struct trail *trail, const struct stat *folder) {
    while (trail &&
           (trail->folder.st_dev != folder->st_dev || trail->folder.st_ino != folder->st_ino))
        trail = trail->parent;
    return trail != NULL;
}

/* Adds the file at `path`, or those under it. Their names start at the byte `name`. */
static bool add_cached(struct listing *listing, char path[PATH_MAX], size_t name,
                       const struct trail *trail) {
    struct stat status;
    if (stat(path, &status) != 0 || is_on(trail, &status)) return true;
    if (S_ISREG(status.st_mode) && trail)
        return !is_wanted(path + name) || add_file(listing, path + name, status.st_size, NULL);
    DIR *folder = opendir(path);
    if (!folder) return true;
    size_t length = strlen(path);
    bool sound = true;
    for (const struct dirent *entry; sound && (entry = readdir(folder));)
        if (strcmp(entry->d_name, "..") != 0 &&
            length + snprintf(path + length, PATH_MAX - length, "/%s", entry->d_name) < PATH_MAX)
            sound = add_cached(listing, path, name, &(struct trail){trail, status});
    closedir(folder);
    return sound;
}

bool listing_from_cache(struct listing *listing, const struct repository *repository,
                        const char *commit) {
    char snapshot[PATH_MAX];
    int length = snprintf(snapshot, sizeof snapshot, "%s/snapshots/%s", repository->folder, commit);
    if (!is_hex(commit, SHA1_DIGITS) || length >= PATH_MAX) return false;
    memcpy(listing->commit, commit, sizeof listing->commit);
    return add_cached(listing, snapshot, length + 1, NULL);
}
