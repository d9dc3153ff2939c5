#include "tests/offload/testing.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void assert_mentions(const char *text, const char *words) {
    if (!text || !strstr(text, words))
        fail_msg("\"%s\" is not in: %s", words, text ? text : "NULL");
}

uint32_t random_below(uint64_t *state, uint32_t bound) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*state >> 32) * bound >> 32);
}

void random_ids(uint64_t *state, uint32_t *ids, uint32_t count, uint32_t bound) {
    for (uint32_t chosen = 0; chosen < count;) {
        ids[chosen] = random_below(state, bound);
        uint32_t same = 0;
        while (ids[same] != ids[chosen]) same++;
        chosen += same == chosen;
    }
}

char *make_folder(void) {
    const char *parent = getenv("TMPDIR");
    char *folder;
    assert_true(asprintf(&folder, "%s/ds4p-test-XXXXXX", parent ? parent : "/tmp") > 0);
    assert_non_null(mkdtemp(folder));
    return folder;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where) {
    (void)status, (void)type, (void)where;
    return remove(path);
}

void remove_folder(char *folder) {
    assert_int_equal(nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
    free(folder);
}

FILE *create_file(const char *path) {
    FILE *file = fopen(path, "wb");
    if (file) return file;
    fail_msg("cannot write %s", path);
    abort(); /* cmocka does not say that a failure never returns */
}

char *write_text(const char *folder, const char *name, const char *text) {
    char *path;
    assert_true(asprintf(&path, "%s/%s", folder, name) > 0);
    FILE *file = create_file(path);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
    return path;
}
