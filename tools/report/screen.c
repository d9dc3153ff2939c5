/* One frame of `stats --watch`. Sections are taken in order of worth while they fit, and the map
 * gets the space that is left: below them, or beside them on a wide terminal. */
#include "platform/program/memory_stream.h"
#include "tools/report/query.h"
#include "tools/report/render.h"
#include "tools/report/rows.h"
#include "tools/report/sections.h"
#include "tools/report/verdict.h"

#include <stdlib.h>
#include <string.h>

enum { GUTTER_COLUMNS = 4, LEAST_MAP_COLUMNS = 66, LEAST_MAP_ROWS = 7 };

/* In the order in which they are shown. */
enum section {
    PROCESS,
    MODEL,
    DEVICE,
    SETTINGS,
    FALLBACKS,
    NOW,
    SPEED,
    TIME,
    TIERS,
    TRAFFIC,
    MEMORY,
    VERDICT,
    SECTIONS,
    MAP = SECTIONS
};

static const enum section by_worth[SECTIONS] = {
    PROCESS, NOW, TIME, TIERS, FALLBACKS, VERDICT, SPEED, TRAFFIC, MODEL, MEMORY, DEVICE, SETTINGS};

/* A blank line sets each of these groups off, if there is room. */
enum { GROUPS = 4, ROOMY_ROWS = 24 };

struct frame {
    const json_t *report, *recent;
    struct view view;
};

static void print_now(const struct frame *frame, FILE *out) {
    const json_t *decode = query(frame->recent, "decode");
    if (query_count(decode, "tokens") > 0)
        print_row(out, "Now", "%s tokens/s; %s",
                  format_rate(query_number(decode, "tokens_per_s")).text,
                  render_sources(frame->report, decode).text);
    else
        print_row(out, "Now", "%s",
                  query_count(frame->recent, "prefill.uses") > 0 ? "reading a prompt"
                  : query_count(decode, "uses") > 0              ? "decoding"
                  : query_count(frame->recent, "bytes_read") > 0 ? "loading experts"
                                                                 : "idle");
}

static void print_section(const struct frame *frame, enum section section, FILE *out) {
    const json_t *report = frame->report;
    static void (*const plain[SECTIONS])(const json_t *, FILE *) = {
        [PROCESS] = print_process,   [MODEL] = print_model,   [DEVICE] = print_device,
        [SETTINGS] = print_settings, [SPEED] = print_speed,   [TIERS] = print_tiers,
        [TRAFFIC] = print_traffic,   [MEMORY] = print_memory, [VERDICT] = verdict_print};
    if (section == MAP)
        map_print(report, frame->view, out);
    else if (section == NOW)
        print_now(frame, out);
    else if (section == TIME)
        print_time(report, frame->view.colour, out);
    else if (section == FALLBACKS && json_array_size(query(report, "fallbacks")) > 0)
        print_fallbacks(report, out);
    else if (plain[section])
        plain[section](report, out);
}

/* For the caller to free. NULL if memory ran out. */
static char *section_text(const struct frame *frame, enum section section) {
    struct memory_stream stream;
    FILE *out = memory_stream_open(&stream);
    if (!out) return NULL;
    print_section(frame, section, out);
    return memory_stream_close(&stream);
}

static int lines_in(const char *text) {
    int lines = 0;
    for (; text && *text; text++) lines += *text == '\n';
    return lines;
}

/* Rows and columns count from 1. Returns the row after the text. */
static int draw(const char *text, int row, int column, int bold_columns, FILE *out) {
    for (const char *end; text && (end = strchr(text, '\n')); text = end + 1) {
        int bold = end - text < bold_columns ? 0 : bold_columns;
        fprintf(out, "\033[%d;%dH\033[K", row++, column);
        if (bold) fprintf(out, "\033[1m%.*s\033[m", bold, text);
        fwrite(text + bold, 1, end - text - bold, out);
    }
    return row;
}

static bool starts_group(enum section section) {
    return section == NOW || section == TIERS || section == TRAFFIC || section == VERDICT;
}

static void keep_lines(char *text, int lines) {
    for (; text && *text && lines > 0; text++) lines -= *text == '\n';
    if (text) *text = '\0';
}

/* Drops the sections that do not fit in `room` rows, and returns the rows to spare. A verdict is
 * still worth having without its last lines. */
static int fit(char *texts[SECTIONS], int room) {
    for (int i = 0; i < SECTIONS; i++) {
        char *text = texts[by_worth[i]];
        if (lines_in(text) > room) keep_lines(text, by_worth[i] == VERDICT && room > 1 ? room : 0);
        room -= lines_in(text);
    }
    return room;
}

void render_screen(const json_t *report, const json_t *recent, struct view view, FILE *out) {
    struct frame frame = {report, recent, view};
    int map_column = PAGE_COLUMNS + GUTTER_COLUMNS + 1;
    bool is_wide = view.columns - map_column >= LEAST_MAP_COLUMNS;
    int map_rows = is_wide ? 0 : view.rows / 3 > LEAST_MAP_ROWS ? view.rows / 3 : LEAST_MAP_ROWS;
    char *texts[SECTIONS];
    for (int section = 0; section < SECTIONS; section++)
        texts[section] = section_text(&frame, section);
    int gaps = view.rows - map_rows >= ROOMY_ROWS ? GROUPS : 0;
    int spare = fit(texts, view.rows - map_rows - gaps) + gaps, row = 1;
    for (int section = 0; section < SECTIONS; section++) {
        if (starts_group(section) && lines_in(texts[section]) > 0 && spare-- > 0)
            row = draw("\n", row, 1, 0, out);
        row = draw(texts[section], row, 1, view.colour ? TITLE_COLUMNS - 1 : 0, out);
        free(texts[section]);
    }
    if (!is_wide && view.rows - row >= LEAST_MAP_ROWS) row = draw("\n", row, 1, 0, out);
    if (row > view.rows && !is_wide) return;
    if (row <= view.rows) fprintf(out, "\033[%d;1H\033[J", row);

    frame.view.columns = is_wide ? view.columns - map_column : view.columns;
    frame.view.rows = is_wide ? view.rows : view.rows - row + 1;
    char *map = section_text(&frame, MAP);
    draw(map, is_wide ? 1 : row, is_wide ? map_column : 1, 0, out);
    free(map);
}
