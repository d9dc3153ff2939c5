#include "tools/hub/repository.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The hub's own rule. It also keeps the name safe in a path and in a URL. */
static bool is_repository_name(const char *name) {
    const char *slash = strchr(name, '/');
    if (!slash || !isalnum((unsigned char)name[0]) || !slash[1] || slash[1] == '.') return false;
    for (const char *c = name; *c; c++)
        if (c != slash && !isalnum((unsigned char)*c) && !strchr("-_.", *c)) return false;
    return !strstr(name, "..") && !strstr(name, "--");
}

/* `$variable`, or else `name` in the hub's home. A leading ~ is the user's home, as it is to the
 * hub's own tools. */
static bool hub_path(char path[PATH_MAX], const char *variable, const char *name) {
    const char *exact = environment(variable), *folder = exact ? exact : environment("HF_HOME");
    char standard[PATH_MAX];
    if (!folder && !path_in_home(standard, "XDG_CACHE_HOME", ".cache", "huggingface")) return false;
    if (!folder) folder = standard;
    const char *home = strncmp(folder, "~/", 2) == 0 ? environment("HOME") : NULL;
    return snprintf(path, PATH_MAX, "%s%s%s%s", home ? home : "", folder + (home != NULL),
                    exact ? "" : "/", exact ? "" : name) < PATH_MAX;
}

/* Only its first word, so that it cannot add a line to a request. */
static void find_token(char token[TOKEN_BYTES]) {
    char path[PATH_MAX], line[TOKEN_BYTES] = "";
    const char *text = environment("HF_TOKEN");
    FILE *file = !text && hub_path(path, "HF_TOKEN_PATH", "token") ? text_open(path) : NULL;
    if (file) {
        text = fgets(line, sizeof line, file);
        fclose(file);
    }
    if (!text) text = "";
    text += strspn(text, " \t\r\n");
    snprintf(token, TOKEN_BYTES, "%.*s", (int)strcspn(text, " \t\r\n"), text);
}

static bool is_switched_on(const char *variable) {
    const char *value = environment(variable);
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

static enum outcome find_folders(struct repository *repository) {
    char cache[PATH_MAX], folder[PATH_MAX];
    if (!hub_path(cache, "HF_HUB_CACHE", "hub"))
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
        return misused("-hf takes OWNER/NAME or OWNER/NAME:QUANT, not '%s'.", name);
    const char *endpoint = environment("HF_ENDPOINT");
    if (!endpoint) endpoint = "https://huggingface.co";
    TRY(path_format(repository->endpoint, "%.*s",
                    (int)strlen(endpoint) - (endpoint[strlen(endpoint) - 1] == '/'), endpoint));
    repository->offline = is_switched_on("HF_HUB_OFFLINE");
    find_token(repository->token);
    return find_folders(repository);
}
