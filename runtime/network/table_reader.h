/* Reads a pass's rows of the n-gram tables while the first layers run: a prompt's on a thread of
 * its own. The page cache keeps the rows of common n-grams. */
#pragma once

#include "runtime/network/step.h"

struct table_counters {
    uint64_t rows, rows_ahead;
    double wait_seconds;
};

/* For passes of up to `batch` tokens. Close it even if this fails. */
ds4p_status table_reader_open(const struct network *network, uint32_t batch, bool by_uring,
                              struct table_reader **opened, ds4p_error *error);
void table_reader_close(struct table_reader *reader);

/* Adds the pass's next tokens, which are a span of `text`. */
void table_reader_add(struct table_reader *reader, const int32_t *text, struct token_span span);

/* Starts on those, into shared memory that the device has done with. It has room for a whole batch
 * of each table. */
void table_reader_start(struct table_reader *reader, struct step *step, float *shared);

/* Names the tokens of a later pass, or none, in place of any named before. Their rows are brought
 * into the page cache while there is nothing else to read. */
void table_reader_expect(struct table_reader *reader, const int32_t *text, struct token_span span);

/* Ends the pass, even one that failed. */
struct table_counters table_reader_finish(struct table_reader *reader);

/* For architectures: waits for a tile's rows of one table, and queues their move to `to`. */
void step_take_table_rows(struct step *step, const struct network *network, uint32_t table,
                          struct step_tile tile, float *to);
