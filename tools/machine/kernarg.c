#include "tools/machine/kernarg.h"

#include "base/text.h"
#include "base/units.h"
#include "ds4pager/engine.h"
#include "tools/io/files.h"
#include "tools/report/query.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SCHEMA = 1 };

static bool is_users, is_unreadable;
static json_t *applied; /* the stored choice, until it has been reviewed */

static bool find_file(char path[PATH_MAX]) {
    return path_in_home(path, "XDG_STATE_HOME", ".local/state", "ds4-pager/kernarg.json");
}

static bool is_sound(const json_t *stored) {
    const char *value = query_text(stored, "value");
    return query_count(stored, "schema") == SCHEMA &&
           (strcmp(value, "0") == 0 || strcmp(value, "1") == 0);
}

void kernarg_set(const char *value) {
    if (value)
        setenv(KERNARG_VARIABLE, value, 1);
    else
        unsetenv(KERNARG_VARIABLE);
}

void kernarg_apply(void) {
    char path[PATH_MAX];
    is_users = getenv(KERNARG_VARIABLE) != NULL;
    if (is_users || !find_file(path) || access(path, F_OK) != 0) return;
    applied = text_parse_json(text_open(path), NULL, &(int){0});
    is_unreadable = !is_sound(applied);
    if (!is_unreadable) kernarg_set(query_text(applied, "value"));
}

bool kernarg_is_users(void) {
    return is_users;
}

ds4p_device *kernarg_card(ds4p_device *device) {
    ds4p_device *card = device;
    for (uint32_t i = 0; card && strncmp(ds4p_device_describe(card)->id, "hip:", 4) != 0; i++)
        card = ds4p_device_helper(device, i);
    return card;
}

json_t *kernarg_describe_card(const ds4p_device *card) {
    const ds4p_device_info *info = ds4p_device_describe(card);
    /* A name that is not UTF-8 is left out. */
    return json_pack("{ss so* ss ss}", "id", info->id, "name", json_string(info->name),
                     "architecture", info->architecture, "runtime", ds4p_device_runtime(card));
}

static int write_choice(const char *path, json_t *card, const char *value) {
    json_t *choice = json_pack("{si ss sO}", "schema", SCHEMA, "value", value, "card", card);
    char *text = json_dumps(choice, 0);
    json_decref(choice);
    int cause = text ? file_make_parents(path) : ENOMEM;
    if (cause == 0) cause = file_replace(path, text);
    free(text);
    return cause;
}

static int remove_choice(const char *path) {
    return unlink(path) == 0 || errno == ENOENT || errno == ENOTDIR ? 0 : errno;
}

void kernarg_store(json_t *card, const char *value) {
    char path[PATH_MAX] = "a home folder";
    int cause = value ? ENOENT : 0;
    if (find_file(path)) cause = value ? write_choice(path, card, value) : remove_choice(path);
    if (cause != 0)
        console_complain("warning: cannot keep the choice of " KERNARG_VARIABLE " in %s: %s. Set "
                         "that variable yourself, or XDG_STATE_HOME to a folder that you can "
                         "write to.",
                         path, strerror(cause));
}

static bool agree_on(const char *key, const json_t *timed, const json_t *found) {
    return strcmp(query_text(timed, key), query_text(found, key)) == 0;
}

static struct label name_card(const json_t *card) {
    return make_label("%.40s (%s, %s)", query_text(card, "name"), query_text(card, "architecture"),
                      query_text(card, "runtime"));
}

static void compare_cards(const json_t *timed, const json_t *found, const char *value) {
    bool same_runtime = agree_on("runtime", timed, found);
    if (same_runtime && agree_on("name", timed, found) && agree_on("architecture", timed, found)) {
        console_note("         " KERNARG_VARIABLE "=%s, as `doctor` chose", value);
        return;
    }
    /* Under another id, the card that was timed may well be there still. */
    bool is_gone = !same_runtime || agree_on("id", timed, found);
    if (is_gone) kernarg_store(NULL, NULL);
    console_complain("warning: this run has " KERNARG_VARIABLE "=%s, which was chosen for %s, and "
                     "not for %s. %sRun `ds4-pager doctor --device %s` to choose again.",
                     value, name_card(timed).text, name_card(found).text,
                     is_gone ? "Later runs will leave it to HIP. " : "", query_text(found, "id"));
}

void kernarg_review(ds4p_device *device) {
    const ds4p_device *card = kernarg_card(device);
    if (!card) return;
    if (is_unreadable) {
        console_complain("warning: the stored choice of " KERNARG_VARIABLE " is damaged, or from "
                         "another version, so it is left to HIP. Run `ds4-pager doctor` to choose "
                         "again.");
    } else if (applied) {
        json_t *found = kernarg_describe_card(card);
        compare_cards(query(applied, "card"), found, query_text(applied, "value"));
        json_decref(found);
    }
    json_decref(applied);
    applied = NULL;
    is_unreadable = false;
}
