#include "runtime/network/table_reader.h"

#include "base/error.h"
#include "base/stamp.h"
#include "base/threads.h"
#include "runtime/file/tensor_floats.h"

#include "platform/memory.h"
#include "platform/ring.h"
#include <stdlib.h>
#include <string.h>

enum { DEPTH = 128, BLOCKS_ALIGNMENT = 32 };

struct table_reader {
    const struct model_file *file;
    const struct ngram_table *table;
    size_t row_values, row_bytes, slot_bytes;
    struct ring *ring; /* or NULL */
    char *slots;       /* a row for each read in flight */
    struct thread thread;
    struct table_counters counters;

    /* The thread's while it is busy. */
    uint64_t *rows;
    size_t count;
    float *floats;
    ds4p_error error;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_busy, is_stopping;
};

void ngram_rows(const struct ngram_table *table, const int32_t *text, uint32_t position,
                uint64_t *rows) {
    uint64_t hash = (uint64_t)text[position] * table->multipliers[0];
    bool is_cut = false;
    for (uint32_t back = 1, head = 0; back < table->order; back++) {
        int32_t token = is_cut || back > position ? table->boundary : text[position - back];
        is_cut = token == table->boundary;
        hash ^= (uint64_t)token * table->multipliers[back];
        for (; head < back * table->heads_per_order; head++)
            rows[head] = table->offsets[head] + hash % table->sizes[head];
    }
}

/* ---- The thread ---- */

/* This also names the fault, if a read by the ring has failed. */
static void read_plainly(struct table_reader *reader, size_t index) {
    if (reader->error.status == DS4P_OK)
        tensor_read_floats(reader->file, reader->table->tensor,
                           reader->rows[index] * reader->row_values, reader->row_values,
                           reader->floats + index * reader->row_values, &reader->error);
}

static void read_without_ring(struct table_reader *reader) {
    for (size_t i = 0; i < reader->count + DEPTH; i++) {
        if (i < reader->count)
            tensor_expect_floats(reader->file, reader->table->tensor,
                                 reader->rows[i] * reader->row_values, reader->row_values);
        if (i >= DEPTH) read_plainly(reader, i - DEPTH);
    }
}

static void queue_read(struct table_reader *reader, size_t index, size_t slot) {
    const struct file_tensor *tensor = reader->table->tensor;
    struct ring_read read = {.descriptor = reader->file->files[tensor->file].descriptor,
                             .to = reader->slots + slot * reader->slot_bytes,
                             .bytes = reader->row_bytes,
                             .offset = tensor->offset + reader->rows[index] * reader->row_bytes,
                             .tag = index * DEPTH + slot};
    reader->ring->queue(reader->ring, read);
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

static void read_by_ring(struct table_reader *reader) {
    const struct file_tensor *tensor = reader->table->tensor;
    size_t queued = 0, done = 0;
    for (; queued < reader->count && queued < DEPTH; queued++) queue_read(reader, queued, queued);
    while (done < queued && wait_on_ring(reader)) {
        uint64_t tag;
        for (int result; reader->ring->take(reader->ring, &tag, &result); done++) {
            size_t index = tag / DEPTH, slot = tag % DEPTH;
            if (result == (int)reader->row_bytes)
                type_info(tensor->type)
                    ->dequantise(reader->slots + slot * reader->slot_bytes,
                                 reader->floats + index * reader->row_values, reader->row_values);
            else
                read_plainly(reader, index);
            if (queued < reader->count && reader->error.status == DS4P_OK)
                queue_read(reader, queued++, slot);
        }
    }
    const struct gguf_file *file = &reader->file->files[tensor->file];
    if (reader->error.status == DS4P_OK)
        stamp_check_unwritten(&file->opened, file->descriptor, file->path, &reader->error);
}

static void *run(void *argument) {
    struct table_reader *reader = argument;
    pthread_mutex_lock(&reader->lock);
    while (!reader->is_stopping) {
        if (!reader->is_busy) {
            pthread_cond_wait(&reader->changed, &reader->lock);
            continue;
        }
        pthread_mutex_unlock(&reader->lock);
        (reader->ring ? read_by_ring : read_without_ring)(reader);
        float scale = reader->table->scale;
        for (size_t i = 0; scale != 1 && i < reader->count * reader->row_values; i++)
            reader->floats[i] *= scale;
        pthread_mutex_lock(&reader->lock);
        reader->is_busy = false;
        pthread_cond_broadcast(&reader->changed);
    }
    pthread_mutex_unlock(&reader->lock);
    return NULL;
}

/* ---- The engine's side ---- */

static void announce(struct table_reader *reader, bool *flag) {
    pthread_mutex_lock(&reader->lock);
    *flag = true;
    pthread_cond_broadcast(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
}

static void await_rows(struct table_reader *reader) {
    pthread_mutex_lock(&reader->lock);
    while (reader->is_busy) pthread_cond_wait(&reader->changed, &reader->lock);
    pthread_mutex_unlock(&reader->lock);
}

ds4p_status table_reader_open(const struct network *network, uint32_t batch, bool by_uring,
                              struct table_reader **opened, ds4p_error *error) {
    const struct file_tensor *tensor = network->table.tensor;
    struct table_reader *reader = *opened = malloc(sizeof *reader);
    if (!reader) return fail_out_of_memory(error);
    size_t row_bytes = tensor->bytes / tensor->shape[1];
    *reader =
        (struct table_reader){.file = network->file,
                              .table = &network->table,
                              .row_values = tensor->shape[0],
                              .row_bytes = row_bytes,
                              .slot_bytes = (row_bytes / BLOCKS_ALIGNMENT + 1) * BLOCKS_ALIGNMENT,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};
    reader->slots = aligned_allocate(BLOCKS_ALIGNMENT, DEPTH * reader->slot_bytes);
    reader->rows = calloc((size_t)batch * network->table.heads, sizeof *reader->rows);
    if (!reader->slots || !reader->rows) return fail_out_of_memory(error);
    int code = by_uring ? ring_open(DEPTH, &reader->ring) : 0;
    if (code)
        return fail(error, DS4P_IO, "io_uring cannot read the n-gram table (%s). Use --io threads.",
                    strerror(code));
    return thread_start(&reader->thread, "ds4p-table", run, reader, error);
}

void table_reader_close(struct table_reader *reader) {
    if (!reader) return;
    announce(reader, &reader->is_stopping);
    thread_join(&reader->thread);
    if (reader->ring) reader->ring->close(reader->ring);
    aligned_free(reader->slots);
    free(reader->rows);
    free(reader);
}

void table_reader_add(struct table_reader *reader, const int32_t *text, struct token_span span) {
    for (uint32_t i = 0; i < span.tokens; i++, reader->count += reader->table->heads)
        ngram_rows(reader->table, text, span.position + i, reader->rows + reader->count);
}

void table_reader_start(struct table_reader *reader, struct step *step, float *shared) {
    step->table_reader = reader;
    step->table_rows = reader->floats = shared;
    reader->error.status = DS4P_OK;
    reader->counters = (struct table_counters){.rows = reader->count};
    announce(reader, &reader->is_busy);
}

struct table_counters table_reader_finish(struct table_reader *reader) {
    await_rows(reader);
    reader->count = 0;
    return reader->counters;
}

void step_take_table_rows(struct step *step, const struct network *network, float *to) {
    struct table_reader *reader = step->table_reader;
    if (reader && step_ok(step)) {
        timeline_charge(step->timeline, TIME_DEVICE);
        await_rows(reader);
        reader->counters.wait_seconds += timeline_charge(step->timeline, TIME_DISK);
        if (reader->error.status != DS4P_OK) step->error = reader->error;
    }
    step_move(step, step->table_rows, to, step->tokens * ngram_floats(&network->table));
}
