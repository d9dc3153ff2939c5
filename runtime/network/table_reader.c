#include "runtime/network/table_reader.h"

#include "base/bounds.h"
#include "base/error.h"
#include "base/stamp.h"
#include "base/threads.h"
#include "kernels/formats/planar.h"
#include "platform/memory.h"
#include "platform/ring.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DEPTH = 128, BLOCKS_ALIGNMENT = 32, SCALE_BIAS = 127 };

struct table_reader {
    const struct model_file *file;
    const struct ngram_tables *tables;
    size_t slot_bytes, most_rows; /* the second of each table, in a pass */
    struct ring *ring;            /* or NULL */
    char *slots;                  /* a row for each read in flight */
    struct thread thread;
    struct table_counters counters;
    /* A pass whose reads are all in flight at once is the engine's own. The thread would have to
     * wait for a core, as the CPU's workers keep theirs between layers. */
    bool is_own_pass;
    size_t unread[MOST_TABLES];

    /* The thread's while it is busy. */
    uint64_t *rows; /* [tables][most_rows] */
    size_t count;   /* of each table's */
    float *floats;
    ds4p_error error;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint32_t tables_left; /* it is busy unless that is 0. A failure leaves none. */
    bool is_stopping;
    /* What it asks the page cache for while it is not busy, a table after the other. */
    struct {
        uint64_t *rows; /* [tables][count] */
        size_t count, next;
        uint64_t asked; /* since a pass last ended */
    } ahead;
};

/* The rows of the token at `position` of a text, one for each head. */
static void ngram_rows(const struct ngram_tables *tables, const struct ngram_table *table,
                       const int32_t *text, uint32_t position, uint64_t *rows) {
    uint64_t hash = 0;
    bool is_cut = false;
    for (uint32_t back = 0, head = 0; back < tables->order; back++) {
        uint64_t token = is_cut || back > position ? (uint64_t)tables->padding
                         : tables->token_map       ? tables->token_map[text[position - back]]
                                                   : (uint64_t)text[position - back];
        is_cut = tables->stops_at_padding && back > 0 && token == (uint64_t)tables->padding;
        hash ^= token * table->multipliers[back];
        for (; head < back * tables->heads_per_order; head++)
            rows[head] = table->offsets[head] + hash % table->sizes[head];
    }
}

/* ---- Reading ---- */

/* One table's share of a pass. */
struct reading {
    struct table_reader *reader;
    const struct file_tensor *tensor;
    size_t row_bytes;
    const uint64_t *rows;
    float *floats;
};

static size_t row_bytes_of(const struct file_tensor *tensor) {
    return tensor->bytes / tensor->shape[1];
}

static struct reading reading_of(struct table_reader *reader, size_t table) {
    const struct file_tensor *tensor = reader->tables->each[table].tensor;
    size_t first = table * reader->most_rows;
    return (struct reading){reader, tensor, row_bytes_of(tensor), reader->rows + first,
                            reader->floats + first * reader->tables->row_values};
}

static char *slot_at(const struct table_reader *reader, size_t slot) {
    return reader->slots + slot * reader->slot_bytes;
}

static void expand(const struct reading *reading, size_t index, const char *row) {
    const struct ngram_tables *tables = reading->reader->tables;
    size_t count = tables->row_values;
    float *floats = reading->floats + index * count;
    bool has_scales = reading->tensor->type == TYPE_I8;
    type_info(has_scales ? TYPE_F8_E4M3 : reading->tensor->type)->dequantise(row, floats, count);
    for (size_t i = 0; has_scales && i < count; i++)
        floats[i] *= ldexpf(1, (uint8_t)row[count + i / MXFP8_VALUES] - SCALE_BIAS);
    for (size_t i = 0; tables->scale != 1 && i < count; i++) floats[i] *= tables->scale;
}

/* This also names the fault, if a read by the ring has failed. */
static void read_plainly(const struct reading *reading, size_t index, size_t slot) {
    struct table_reader *reader = reading->reader;
    if (reader->error.status == DS4P_OK &&
        model_file_read(reader->file, reading->tensor, reading->rows[index] * reading->row_bytes,
                        reading->row_bytes, slot_at(reader, slot), &reader->error) == DS4P_OK)
        expand(reading, index, slot_at(reader, slot));
}

static struct ring_read read_of(const struct reading *reading, size_t index, size_t slot) {
    return (struct ring_read){
        .descriptor = reading->reader->file->files[reading->tensor->file].descriptor,
        .to = slot_at(reading->reader, slot),
        .bytes = reading->row_bytes,
        .offset = reading->tensor->offset + reading->rows[index] * reading->row_bytes,
        .tag = index * DEPTH + slot};
}

static void ask_page_cache(const struct model_file *file, const struct file_tensor *tensor,
                           uint64_t row) {
    size_t bytes = row_bytes_of(tensor);
    posix_fadvise(file->files[tensor->file].descriptor, (off_t)(tensor->offset + row * bytes),
                  (off_t)bytes, POSIX_FADV_WILLNEED);
}

static void read_without_ring(const struct reading *reading) {
    for (size_t i = 0; i < reading->reader->count + DEPTH; i++) {
        if (i < reading->reader->count)
            ask_page_cache(reading->reader->file, reading->tensor, reading->rows[i]);
        if (i >= DEPTH) read_plainly(reading, i - DEPTH, 0);
    }
}

/* What is left in a ring that has failed must not be taken for a later pass's rows. */
static bool wait_on_ring(struct table_reader *reader) {
    int code = reader->ring->await_read(reader->ring);
    if (code == 0) return true;
    error_set(&reader->error, DS4P_IO,
              "io_uring failed on the n-gram table (%s), which is now read without it. Try again.",
              strerror(code));
    reader->ring->close(reader->ring);
    reader->ring = NULL;
    return false;
}

static void take_row(const struct reading *reading, uint64_t tag, int result) {
    size_t index = tag / DEPTH, slot = tag % DEPTH;
    if (result == (int)reading->row_bytes)
        expand(reading, index, slot_at(reading->reader, slot));
    else
        read_plainly(reading, index, slot);
}

static void check_unwritten(const struct reading *reading) {
    struct table_reader *reader = reading->reader;
    const struct gguf_file *file = &reader->file->files[reading->tensor->file];
    if (reader->error.status == DS4P_OK)
        stamp_check_unwritten(&file->opened, file->descriptor, file->path, &reader->error);
}

static void read_by_ring(const struct reading *reading) {
    struct table_reader *reader = reading->reader;
    struct ring *ring = reader->ring;
    size_t queued = 0, done = 0;
    for (; queued < reader->count && queued < DEPTH; queued++)
        ring->queue(ring, read_of(reading, queued, queued));
    while (done < queued && wait_on_ring(reader)) {
        uint64_t tag;
        for (int result; ring->take(ring, &tag, &result); done++) {
            take_row(reading, tag, result);
            if (queued < reader->count && reader->error.status == DS4P_OK)
                ring->queue(ring, read_of(reading, queued++, tag % DEPTH));
        }
    }
    check_unwritten(reading);
}

/* ---- The thread ---- */

/* For one row, so that a pass never waits for more. Gives up the lock meanwhile. */
static void ask_ahead(struct table_reader *reader) {
    size_t index = reader->ahead.next++;
    const struct file_tensor *tensor = reader->tables->each[index / reader->ahead.count].tensor;
    uint64_t row = reader->ahead.rows[index];
    reader->ahead.asked++;
    pthread_mutex_unlock(&reader->lock);
    ask_page_cache(reader->file, tensor, row);
    pthread_mutex_lock(&reader->lock);
}

static void *run(void *argument) {
    struct table_reader *reader = argument;
    pthread_mutex_lock(&reader->lock);
    while (!reader->is_stopping) {
        if (reader->tables_left == 0) {
            if (reader->ahead.next < reader->ahead.count * reader->tables->count)
                ask_ahead(reader);
            else
                pthread_cond_wait(&reader->changed, &reader->lock);
            continue;
        }
        uint32_t table = reader->tables->count - reader->tables_left;
        pthread_mutex_unlock(&reader->lock);
        struct reading reading = reading_of(reader, table);
        (reader->ring ? read_by_ring : read_without_ring)(&reading);
        pthread_mutex_lock(&reader->lock);
        reader->tables_left = reader->error.status == DS4P_OK ? reader->tables_left - 1 : 0;
        pthread_cond_broadcast(&reader->changed);
    }
    pthread_mutex_unlock(&reader->lock);
    return NULL;
}

/* ---- The engine's side ---- */

static void announce(struct table_reader *reader, uint32_t tables_left, bool is_stopping) {
    pthread_mutex_lock(&reader->lock);
    reader->tables_left = tables_left;
    reader->is_stopping = is_stopping;
    pthread_cond_broadcast(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
}

/* The tables have the slots in turn. */
static void start_own(struct table_reader *reader) {
    for (size_t table = 0; table < reader->tables->count; table++) {
        struct reading reading = reading_of(reader, table);
        for (size_t i = 0; i < reader->count; i++)
            reader->ring->queue(reader->ring, read_of(&reading, i, table * reader->count + i));
        reader->unread[table] = reader->count;
    }
    reader->ring->submit(reader->ring);
}

static bool collect_own(struct table_reader *reader, uint32_t tables) {
    for (uint32_t table = 0; table < tables; table++)
        while (reader->unread[table] > 0 && reader->ring && wait_on_ring(reader)) {
            uint64_t tag;
            for (int result; reader->ring->take(reader->ring, &tag, &result);) {
                size_t owner = tag % DEPTH / reader->count;
                struct reading reading = reading_of(reader, owner);
                take_row(&reading, tag, result);
                if (--reader->unread[owner] == 0) check_unwritten(&reading);
            }
        }
    return reader->error.status == DS4P_OK;
}

/* For the first so many tables. False if reading has failed. */
static bool await_rows(struct table_reader *reader, uint32_t tables) {
    if (reader->is_own_pass) return collect_own(reader, tables);
    pthread_mutex_lock(&reader->lock);
    while (reader->tables_left > reader->tables->count - tables)
        pthread_cond_wait(&reader->changed, &reader->lock);
    bool is_sound = reader->tables_left > 0 || reader->error.status == DS4P_OK;
    pthread_mutex_unlock(&reader->lock);
    return is_sound;
}

ds4p_status table_reader_open(const struct network *network, uint32_t batch, bool by_uring,
                              struct table_reader **opened, ds4p_error *error) {
    const struct ngram_tables *tables = &network->tables;
    struct table_reader *reader = *opened = malloc(sizeof *reader);
    if (!reader) return fail_out_of_memory(error);
    size_t row_bytes = row_bytes_of(tables->each[0].tensor);
    for (uint32_t i = 1; i < tables->count; i++)
        row_bytes = larger(row_bytes, row_bytes_of(tables->each[i].tensor));
    *reader =
        (struct table_reader){.file = network->file,
                              .tables = tables,
                              .most_rows = (size_t)batch * tables->heads,
                              .slot_bytes = (row_bytes / BLOCKS_ALIGNMENT + 1) * BLOCKS_ALIGNMENT,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};
    reader->slots = aligned_allocate(BLOCKS_ALIGNMENT, DEPTH * reader->slot_bytes);
    reader->rows = calloc(tables->count * reader->most_rows, sizeof *reader->rows);
    reader->ahead.rows = calloc(tables->count * reader->most_rows, sizeof *reader->rows);
    if (!reader->slots || !reader->rows || !reader->ahead.rows) return fail_out_of_memory(error);
    int code = by_uring ? ring_open(DEPTH, &reader->ring) : 0;
    if (code)
        return fail(error, DS4P_IO, "io_uring cannot read the n-gram table (%s). Use --io threads.",
                    strerror(code));
    return thread_start(&reader->thread, "ds4p-table", run, reader, error);
}

void table_reader_close(struct table_reader *reader) {
    if (!reader) return;
    announce(reader, 0, true);
    thread_join(&reader->thread);
    if (reader->ring) reader->ring->close(reader->ring);
    aligned_free(reader->slots);
    free(reader->rows);
    free(reader->ahead.rows);
    free(reader);
}

/* Each table's are `stride` after the last one's. Returns how many each has. */
static size_t list_rows(const struct ngram_tables *tables, const int32_t *text,
                        struct token_span span, uint64_t *rows, size_t stride) {
    for (size_t i = 0; i < span.tokens; i++)
        for (uint32_t table = 0; table < tables->count; table++)
            ngram_rows(tables, &tables->each[table], text, span.position + i,
                       rows + table * stride + i * tables->heads);
    return (size_t)span.tokens * tables->heads;
}

void table_reader_add(struct table_reader *reader, const int32_t *text, struct token_span span) {
    reader->count +=
        list_rows(reader->tables, text, span, reader->rows + reader->count, reader->most_rows);
}

void table_reader_expect(struct table_reader *reader, const int32_t *text, struct token_span span) {
    pthread_mutex_lock(&reader->lock);
    reader->ahead.next = 0;
    reader->ahead.count = list_rows(reader->tables, text, span, reader->ahead.rows,
                                    (size_t)span.tokens * reader->tables->heads);
    pthread_cond_broadcast(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
}

void table_reader_start(struct table_reader *reader, struct step *step, float *shared) {
    step->table_reader = reader;
    step->table_rows = reader->floats = shared;
    step->table_stride = reader->most_rows * reader->tables->row_values;
    reader->error.status = DS4P_OK;
    reader->counters = (struct table_counters){.rows = reader->count * reader->tables->count};
    reader->is_own_pass = reader->ring && reader->counters.rows <= DEPTH;
    if (!reader->is_own_pass) {
        announce(reader, reader->tables->count, false);
        return;
    }
    timeline_charge(step->timeline, TIME_OTHER);
    start_own(reader);
    reader->counters.wait_seconds = timeline_charge(step->timeline, TIME_DISK);
}

struct table_counters table_reader_finish(struct table_reader *reader) {
    await_rows(reader, reader->tables->count);
    reader->count = 0;
    pthread_mutex_lock(&reader->lock);
    reader->counters.rows_ahead = reader->ahead.asked;
    reader->ahead.asked = 0;
    pthread_mutex_unlock(&reader->lock);
    return reader->counters;
}

void step_take_table_rows(struct step *step, const struct network *network, uint32_t table,
                          struct step_tile tile, float *to) {
    struct table_reader *reader = step->table_reader;
    if (reader && step_ok(step)) {
        timeline_charge(step->timeline, TIME_DEVICE);
        if (!await_rows(reader, table + 1)) step->error = reader->error;
        reader->counters.wait_seconds += timeline_charge(step->timeline, TIME_DISK);
    }
    size_t floats = ngram_floats(&network->tables);
    step_move(step,
              step_at((float *)step->table_rows, table * step->table_stride + tile.first * floats),
              to, tile.tokens * floats);
}
