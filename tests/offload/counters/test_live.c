/* The live page: its two copies, its lock, and a pager that publishes on it. */
#include "offload/counters/live_page.h"
#include "tests/offload/rig.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONG_TEXT = 50000, UPDATES = 300 };

struct seen {
    int pages, stale;
    char text[LONG_TEXT + 1];
};

static void see(void *user, const char *text, bool stale) {
    struct seen *seen = user;
    seen->pages++;
    seen->stale += stale;
    snprintf(seen->text, sizeof seen->text, "%s", text);
}

static struct seen look(const char *folder) {
    struct seen seen = {0};
    assert_int_equal(live_pages_read(folder, see, &seen), 0);
    return seen;
}

static struct live_page page_with(const char *folder, const char *text) {
    struct live_page page;
    assert_int_equal(live_page_create(&page, folder), 0);
    assert_int_equal(live_page_write(&page, text), 0);
    return page;
}

/* What the kernel does for a process that is killed. */
static void abandon(struct live_page *page) {
    close(page->file);
    free(page->path);
}

static void only_the_owner_can_open_a_page_and_closing_removes_it(void **state) {
    const char *folder = ((struct rig *)*state)->folder;
    mode_t mask = umask(0);
    struct live_page page = page_with(folder, "one");
    umask(mask);
    struct stat status;
    assert_int_equal(stat(page.path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(look(folder).pages, 1);
    live_page_remove(&page);
    assert_int_equal(look(folder).pages, 0);
}

static void a_writer_that_dies_at_any_byte_leaves_the_update_before(void **state) {
    const char *folder = ((struct rig *)*state)->folder;
    struct live_page page = page_with(folder, "the first text");
    char old[64] = {0}, new[sizeof old] = {0};
    assert_int_equal(live_page_write(&page, "the second"), 0);
    assert_int_equal(pread(page.file, old, sizeof old, 0), sizeof old);
    assert_int_equal(live_page_write(&page, "the third, which is longer"), 0);
    assert_int_equal(pread(page.file, new, sizeof new, 0), sizeof new);
    for (size_t written = 0; written <= sizeof new; written++) {
        char torn[sizeof new];
        memcpy(torn, old, sizeof torn);
        memcpy(torn, new, written);
        assert_int_equal(pwrite(page.file, torn, sizeof torn, 0), sizeof torn);
        struct seen seen = look(folder);
        assert_string_equal(
            seen.text, memcmp(torn, new, sizeof new) ? "the second" : "the third, which is longer");
    }
    live_page_remove(&page);
}

static void a_stale_page_is_marked_until_the_next_writer_removes_it(void **state) {
    const char *folder = ((struct rig *)*state)->folder;
    struct live_page living = page_with(folder, "living"), dead = page_with(folder, "dead");
    assert_int_equal(look(folder).stale, 0);
    abandon(&dead);
    assert_int_equal(look(folder).pages, 2);
    assert_int_equal(look(folder).stale, 1);
    struct live_page next = page_with(folder, "next");
    assert_int_equal(look(folder).pages, 2);
    assert_int_equal(look(folder).stale, 0);
    live_page_remove(&living);
    live_page_remove(&next);
}

static void *keep_writing(void *page) {
    char text[LONG_TEXT + 1] = "";
    for (int i = 0; i < UPDATES; i++) live_page_write(page, memset(text, 'a' + i % 26, LONG_TEXT));
    return NULL;
}

static void a_reader_never_sees_a_mixture(void **state) {
    const char *folder = ((struct rig *)*state)->folder;
    struct live_page page = page_with(folder, "a");
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, keep_writing, &page), 0);
    for (int i = 0; i < UPDATES / 2; i++) {
        struct seen seen = look(folder);
        assert_int_equal(strspn(seen.text, (char[]){seen.text[0], 0}), strlen(seen.text));
    }
    pthread_join(writer, NULL);
    live_page_remove(&page);
}

static char *describe_program(void *text) {
    return strdup(text);
}

static char *live_reports(void) {
    char *json;
    ds4p_error error;
    assert_ok(ds4p_live_reports(&json, &error));
    return json;
}

static void a_pager_publishes_itself_and_what_its_program_adds(void **state) {
    struct rig *rig = *state;
    setenv("DS4P_LIVE_DIR", rig->folder, 1);
    rig_open(rig, SLOTS(6, 12));
    ds4p_pager_extend_report(rig->pager, describe_program, "{\"decode\": {\"tokens\": 7}}");
    rig_decode(rig, 7);
    for (bool found = false; !found; usleep(10000)) {
        char *json = live_reports();
        found = strstr(json, "\"uses\": 84,") && strstr(json, "\"tokens\": 7") &&
                strstr(json, "\"running\": true");
        ds4p_free(json);
    }
    rig_close(rig);
    assert_int_equal(look(rig->folder).pages, 0);
}

static void a_page_that_cannot_be_written_is_reported(void **state) {
    struct rig *rig = *state;
    setenv("DS4P_LIVE_DIR", rig->paths[0], 1);
    rig_open(rig, SLOTS(6, 12));
    while (rig_number(rig, "counting.updates") == 0) usleep(10000);
    rig_assert_reports(rig, "cannot write the live page");
    rig_decode(rig, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(only_the_owner_can_open_a_page_and_closing_removes_it),
        RIGGED(a_writer_that_dies_at_any_byte_leaves_the_update_before),
        RIGGED(a_stale_page_is_marked_until_the_next_writer_removes_it),
        RIGGED(a_reader_never_sees_a_mixture),
        RIGGED(a_pager_publishes_itself_and_what_its_program_adds),
        RIGGED(a_page_that_cannot_be_written_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
