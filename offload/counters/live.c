#include "offload/counters/live.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "platform/process.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A pager that closes sooner than the first of these never has a page. */
static const double FIRST_SECONDS = 0.2, INTERVAL_SECONDS = 0.5;

/* ---- Making a report ---- */

static json_t *make_report(const struct live *live) {
    json_t *report = live->pager.make(live->pager.user);
    if (live->failure.status)
        json_object_set_new(report, "live_error", report_text(live->failure.message));
    if (live->engine.make) report = report_merge(report, live->engine.make(live->engine.user));
    char *text = live->extension ? live->extension(live->user) : NULL;
    json_t *extension = text ? json_loads(text, 0, NULL) : NULL;
    json_object_update_recursive(report, extension);
    json_decref(extension);
    free(text);
    return report;
}

json_t *live_report(struct live *live) {
    pthread_mutex_lock(&live->lock);
    json_t *report = make_report(live);
    pthread_mutex_unlock(&live->lock);
    return report;
}

void live_set_engine(struct live *live, struct report_source engine) {
    pthread_mutex_lock(&live->lock);
    live->engine = engine;
    pthread_mutex_unlock(&live->lock);
}

void live_set_extension(struct live *live, ds4p_report_extension *extension, void *user) {
    pthread_mutex_lock(&live->lock);
    live->extension = extension;
    live->user = user;
    pthread_mutex_unlock(&live->lock);
}

/* ---- Publishing it ---- */

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* False once the pager is closing. */
static bool pause_for(struct live *live, double seconds) {
    return condition_sleep(&live->called, &live->lock, &live->closing, seconds);
}

static int update(struct live *live) {
    int cause = live->page.path ? 0 : live_page_create(&live->page, live->folder);
    if (cause) return cause;
    json_t *report = make_report(live);
    json_object_set_new(report, "live",
                        json_pack("{si so sf sf}", "pid", (int)getpid(), "program",
                                  report_text(process_name()), "uptime_s",
                                  clock_seconds() - live->opened_at, "updated_ms",
                                  seconds_on(CLOCK_REALTIME) * 1000));
    char *text = report ? json_dumps(report, JSON_COMPACT | JSON_REAL_PRECISION(13)) : NULL;
    json_decref(report);
    cause = text ? live_page_write(&live->page, text) : ENOMEM;
    free(text);
    return cause;
}

static void *publish(void *argument) {
    struct live *live = argument;
    pthread_mutex_lock(&live->lock);
    for (double pause = FIRST_SECONDS; pause_for(live, pause); pause = INTERVAL_SECONDS) {
        double start = seconds_on(CLOCK_THREAD_CPUTIME_ID);
        live->failure.status = DS4P_OK;
        int cause = update(live);
        if (cause)
            error_set(&live->failure, DS4P_IO,
                      "cannot write the live page in %s: %s. Set DS4P_LIVE_DIR to a folder that "
                      "you can write to, or to off.",
                      live->folder, strerror(cause));
        live->updates++;
        live->update_seconds += seconds_on(CLOCK_THREAD_CPUTIME_ID) - start;
    }
    pthread_mutex_unlock(&live->lock);
    return NULL;
}

void live_init(struct live *live, struct report_source pager) {
    live->pager = pager;
    condition_init(&live->called);
    pthread_mutex_init(&live->lock, NULL);
    live->opened_at = clock_seconds();
}

ds4p_status live_start(struct live *live, ds4p_error *error) {
    const char *folder = live_page_folder();
    if (!folder) return DS4P_OK;
    if (!(live->folder = strdup(folder))) return fail_out_of_memory(error);
    return thread_start(&live->thread, "ds4p-live", publish, live, error);
}

void live_close(struct live *live) {
    pthread_mutex_lock(&live->lock);
    live->closing = true;
    pthread_cond_signal(&live->called);
    pthread_mutex_unlock(&live->lock);
    thread_join(&live->thread);
    live_page_remove(&live->page);
    free(live->folder);
    pthread_cond_destroy(&live->called);
    pthread_mutex_destroy(&live->lock);
}

/* ---- Reading other processes' pages ---- */

static void collect(void *reports, const char *text, bool stale) {
    json_t *report = json_loads(text, 0, NULL), *live = json_object_get(report, "live");
    double age =
        seconds_on(CLOCK_REALTIME) - json_number_value(json_object_get(live, "updated_ms")) / 1000;
    json_object_del(live, "updated_ms");
    if (!json_object_update_new(
            live, json_pack("{sb sf}", "running", !stale, "age_s", age > 0 ? age : 0)))
        json_array_append(reports, report);
    json_decref(report);
}

ds4p_status ds4p_live_reports(char **json, ds4p_error *error) {
    *json = NULL;
    const char *folder = live_page_folder();
    json_t *reports = json_array();
    int cause = folder ? live_pages_read(folder, collect, reports) : 0;
    if (!cause) return report_print(reports, json, error);
    json_decref(reports);
    return fail(error, DS4P_IO, "cannot look for live pages in %s: %s. Check DS4P_LIVE_DIR.",
                folder, strerror(cause));
}
