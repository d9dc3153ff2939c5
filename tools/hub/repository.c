#include "tools/hub/repository.h"

#include "base/text.h"
#include "platform/paths.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 600, STALL_SECONDS = 60, HURRY_SECONDS = 10, DAY_SECONDS = 86400 };

/* The hub's own rule. It also keeps the name safe in a path and in a URL. */
static bool is_repository_name(const char *name) {
    const char *slash = strchr(name, '/');
    if (!slash || !isalnum((unsigned char)name[0]) || !slash[1] || slash[1] == '.') return false;
    for (const char *c = name; *c; c++)
        if (c != slash && !isalnum((unsigned char)*c) && !strchr("-_.", *c)) return false;
    return !strstr(name, "..") && !strstr(name, "--");
}

/* ---- Paths, which the hub's own tools expand as Python does ---- */

static const char *either(const char *variable, const char *older_name) {
    return environment(variable) ? environment(variable) : environment(older_name);
}

/* These two take ~ or ~USER, and $NAME or ${NAME}, at `text`. NULL if it stands for nothing. */
static const char *home_at(const char *text, size_t *length) {
    char name[NAME_MAX];
    *length = strcspn(text, "/\\");
    snprintf(name, sizeof name, "%.*s", (int)*length - 1, text + 1);
    return folder_of_user(*name ? name : NULL);
}

static const char *variable_at(const char *text, size_t *length) {
    bool is_braced = text[1] == '{';
    const char *start = text + 1 + is_braced, *end = start;
    while (isalnum((unsigned char)*end) || *end == '_') end++;
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    *length = end + is_braced - text;
    return is_braced && *end != '}' ? NULL : getenv(name);
}

static bool expand_path(char path[PATH_MAX], const char *text) {
    size_t used = 0, length;
    for (const char *at = text; *at && used < PATH_MAX; at += length) {
        const char *value = *at == '$'                 ? variable_at(at, &length)
                            : *at == '~' && at == text ? home_at(at, &length)
                                                       : NULL;
        if (!value) length = 1;
        used += snprintf(path + used, PATH_MAX - used, "%.*s", value ? PATH_MAX : 1,
                         value ? value : at);
    }
    return used < PATH_MAX;
}

/* `given`, or else `name` in the hub's home. */
static bool hub_path(char path[PATH_MAX], const char *given, const char *name) {
    if (given) return expand_path(path, given);
    char standard[PATH_MAX], joined[PATH_MAX];
    const char *home = environment("HF_HOME");
    if (!home && !path_in_home(standard, "XDG_CACHE_HOME", ".cache", "huggingface")) return false;
    return snprintf(joined, PATH_MAX, "%s/%s", home ? home : standard, name) < PATH_MAX &&
           expand_path(path, joined);
}

/* ---- Settings ---- */

/* Only its first word, so that it cannot add a line to a request. */
static void find_token(char token[TOKEN_BYTES]) {
    char path[PATH_MAX], line[TOKEN_BYTES] = "";
    const char *text = either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (!text && hub_path(path, environment("HF_TOKEN_PATH"), "token"))
        text_read_first_line(path, line, sizeof line);
    if (!text) text = line;
    text += strspn(text, " \t\r\n");
    snprintf(token, TOKEN_BYTES, "%.*s", (int)strcspn(text, " \t\r\n"), text);
}

static bool is_switched_on(const char *variable) {
    const char *value = environment(variable);
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

/* Leaves `seconds` as it is if the variable is not set. */
static enum outcome read_seconds(const char *variable, double *seconds) {
    const char *text = environment(variable);
    if (!text) return DONE;
    char *end;
    double value = strtod(text, &end);
    if (end == text || end[strspn(end, " \t\r\n")] || !(value >= 0))
        return misused("%s takes a number of seconds, not '%s'.", variable, text);
    *seconds = fmin(value, DAY_SECONDS);
    return DONE;
}

static enum outcome find_waits(struct repository *repository) {
    double stall = 0, hurry = 0; /* to the hub's own tools, zero is the default */
    repository->patience = PATIENCE_SECONDS;
    TRY(read_seconds("DS4P_HUB_PATIENCE", &repository->patience));
    TRY(read_seconds("HF_HUB_DOWNLOAD_TIMEOUT", &stall));
    TRY(read_seconds("HF_HUB_ETAG_TIMEOUT", &hurry));
    repository->stall = stall > 0 ? stall : STALL_SECONDS;
    repository->hurry = hurry > 0 ? fmin(hurry, HURRY_SECONDS) : HURRY_SECONDS;
    return DONE;
}

static enum outcome find_folders(struct repository *repository) {
    char *cache = repository->cache, folder[PATH_MAX];
    if (!hub_path(cache, either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub"))
        return failed("there is no folder to download to. Set HF_HOME.");
    int owner = (int)strcspn(repository->name, "/");
    TRY(path_format(folder, "models--%.*s--%s", owner, repository->name,
                    repository->name + owner + 1));
    TRY(path_format(repository->folder, "%s/%s", cache, folder));
    return path_format(repository->locks, "%s/.locks/%s", cache, folder);
}

enum outcome repository_locate(struct repository *repository, const char *name, size_t length) {
    snprintf(repository->name, sizeof repository->name, "%.*s", (int)length, name);
    if (length >= sizeof repository->name || !is_repository_name(repository->name))
        return misused("-hf and -hfd take OWNER/NAME or OWNER/NAME:QUANT, not '%s'.", name);
    const char *endpoint = environment("HF_ENDPOINT");
    if (!endpoint) endpoint = "https://huggingface.co";
    int kept = (int)strlen(endpoint);
    while (kept > 0 && endpoint[kept - 1] == '/') kept--;
    TRY(path_format(repository->endpoint, "%.*s", kept, endpoint));
    const char *offline = environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    repository->offline = is_switched_on(offline) ? offline : NULL;
    repository->avoids_symlinks = is_switched_on("HF_HUB_DISABLE_SYMLINKS");
    find_token(repository->token);
    TRY(find_waits(repository));
    return find_folders(repository);
}
