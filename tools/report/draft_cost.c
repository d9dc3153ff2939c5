#include "tools/report/draft_cost.h"

#include "base/units.h"
#include "tools/report/query.h"

#include <math.h>
#include <string.h>

/* Of a single row's work on the device. */
static const double FURTHER_ROW = 0.25;
/* Of the card's work and the misses, the part of the shorter that staggering does not hide. */
static const double UNHIDDEN = 0.5;

/* A pass that tries only the rows that its drafter is sure of. */
struct pass {
    double rows, kept;
    double misses; /* for each token kept, over plain decoding's */
    double drafter_runs;
};

static const struct pass LOOKUP = {3.9, 3.4, 1.09, 0}, BLOCK_HEAD = {3.1, 2.6, 1.27, 2},
                         TOKEN_BY_TOKEN = {2.3, 2.1, 1.16, 2};

static double device_seconds(double single, double rows) {
    return single * (1 + FURTHER_ROW * (rows - 1));
}

/* Over the model's. A head has few layers, and the model's output matrix, which is like two more.
 */
static double drafter_size(const json_t *report, bool is_head) {
    const json_t *model = query(report, "model");
    return is_head ? ratio(query_number(model, "drafter.layers") + 2, query_number(model, "layers"))
                   : ratio(query_number(model, "drafter.dense_bytes"),
                           query_number(model, "dense_bytes"));
}

bool draft_estimate(const json_t *report, struct token_time plain,
                    struct draft_estimate *estimate) {
    const char *kind = query_text(report, "plan.drafter");
    bool is_head = strcmp(kind, "head") == 0, is_trained = is_head || strcmp(kind, "model") == 0;
    if (!is_trained && strcmp(kind, "lookup") != 0) return false;
    struct pass pass = !is_trained ? LOOKUP
                       : is_head && query_number(report, "model.drafter.layers") > 1
                           ? BLOCK_HEAD
                           : TOKEN_BY_TOKEN;
    double misses = pass.kept * pass.misses * (plain.ram + plain.disk);
    double seconds = device_seconds(plain.device, pass.rows) + misses;
    if (report_is_of_gpu(report) && json_array_size(query(report, "plan.helpers")) == 0) {
        double both = 2 * device_seconds(plain.device, pass.rows / 2);
        seconds = fmin(seconds, fmax(both, misses) + UNHIDDEN * fmin(both, misses));
    }
    seconds += pass.drafter_runs * drafter_size(report, is_head) * plain.device;
    *estimate = (struct draft_estimate){fmin(seconds / pass.kept, token_seconds(plain)),
                                        is_trained ? "mixed" : "copied"};
    return true;
}
