#include "tools/io/progress.h"

#include "base/clock.h"
#include "base/units.h"
#include "tools/io/console.h"

#include <stdio.h>
#include <string.h>

static const double bar_interval_s = 0.1, line_interval_s = 10;

enum { BAR_CELLS = 20, LINE_BYTES = 200 };

void progress_begin(struct progress *progress, const char *task, enum progress_unit unit,
                    uint64_t done) {
    double now = clock_seconds();
    *progress = (struct progress){task, unit, done, now, now};
}

/* "1.20 GiB of 7.70 GiB, 2.10 GiB/s, 3.1 s left" */
static void describe(const struct progress *progress, uint64_t done, uint64_t total,
                     char text[LINE_BYTES]) {
    double rate =
        ratio((double)done - (double)progress->done_at_start, progress->shown - progress->started);
    bool bytes = progress->unit == PROGRESS_BYTES;
    int length = snprintf(text, LINE_BYTES, "%s of %s%s",
                          (bytes ? format_size(done) : format_count(done)).text,
                          (bytes ? format_size(total) : format_count(total)).text,
                          bytes        ? ""
                          : total == 1 ? " token"
                                       : " tokens");
    if (rate <= 0) return;
    double left = (double)(total - done) / rate;
    snprintf(text + length, LINE_BYTES - length, ", %s/s, %s left",
             (bytes ? format_size(rate) : format_rate(rate)).text,
             format_duration(left < 1 ? 1 : left).text);
}

static void draw_bar(const char *task, double fraction, const char *figures, int columns) {
    /* The bar has what is left beside the longest figures, so that it keeps its width. */
    int cells = columns - (int)strlen(task) - 60;
    cells = cells < 8 ? 8 : cells > BAR_CELLS ? BAR_CELLS : cells;
    char bar[BAR_CELLS + 1] = {0}, line[2 * LINE_BYTES];
    for (int i = 0; i < cells; i++) bar[i] = i < (int)(fraction * cells) ? '#' : '-';
    snprintf(line, sizeof line, "%s [%s] %3d%% %s", task, bar, (int)(100 * fraction), figures);
    /* A line that wrapped could not be redrawn. */
    if ((size_t)columns <= sizeof line) line[columns - 1] = '\0';
    console_status(line);
}

void progress_update(struct progress *progress, uint64_t done, uint64_t total) {
    double now = clock_seconds();
    if (!progress->task || done > total || now - progress->shown < bar_interval_s) return;
    int columns = console_columns();
    if (!columns && now - progress->shown < line_interval_s) return;
    progress->shown = now;

    char figures[LINE_BYTES];
    describe(progress, done, total, figures);
    if (columns)
        draw_bar(progress->task, ratio(done, total), figures, columns);
    else
        console_note("%s: %s", progress->task, figures);
}

void progress_end(struct progress *progress) {
    progress->task = NULL;
    console_status(NULL);
}
