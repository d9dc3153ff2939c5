/* Takes the input as a live page if it begins as one, and otherwise as a saved report to show. */
#include "offload/counters/live_page.h"
#include "tests/fuzz/input.h"
#include "tools/report/render.h"
#include "tools/report/store.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[] = "/tmp/ds4p-fuzz-XXXXXX";
static struct live_page page;

static void clean_up(void) {
    live_page_remove(&page);
    rmdir(folder);
}

static void visit(void *user, const char *text, bool stale) {
    (void)user;
    if (stale || strlen(text) > 8 << 20) abort();
}

/* The input overwrites the start of a sound page. */
static void read_as_page(const uint8_t *data, size_t size) {
    if (!page.path && (!mkdtemp(folder) || live_page_create(&page, folder) || atexit(clean_up)))
        abort();
    if (ftruncate(page.file, 0) || live_page_write(&page, "{}") ||
        pwrite(page.file, data, size, 0) < 0)
        abort();
    live_pages_read(folder, visit, NULL);
}

static void show_as_report(const uint8_t *data, size_t size) {
    json_t *report;
    if (report_load(input_as_file(data, size, 0), &report) != DONE) return;
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out) abort();
    render_page(report, (struct view){.columns = 80}, out);
    render_svg(report, false, out);
    render_prometheus(report, out);
    if (fclose(out) != 0 || memchr(text, '\033', length)) abort();
    free(text);
    json_decref(report);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    (size >= 4 && memcmp(data, "ds4p", 4) == 0 ? read_as_page : show_as_report)(data, size);
    return 0;
}
