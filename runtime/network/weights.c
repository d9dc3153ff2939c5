#include "runtime/network/weights.h"

#include "base/bounds.h"
#include "platform/memory.h"
#include "runtime/file/bulk_read.h"
#include "runtime/file/tensor_floats.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A disk needs several reads in flight to reach its speed. */
    LOADERS = 8,
    /* Huge pages keep a direct read in one piece on its way to the disk. */
    HUGE_PAGE_BYTES = 2 << 20,
    STAGING_BYTES = 2 * HUGE_PAGE_BYTES,
    PIECE_BYTES = STAGING_BYTES - 4 * BULK_PADDING,
    /* Kernels may read a little past either end of a tensor. */
    MARGIN_BYTES = 256,
};

/* Loaders take pieces of the weights in turn, each through a staging buffer of its own. */
struct load {
    const struct model_file *file;
    struct device *device;
    const struct progress *progress;
    bool direct;
    pthread_mutex_t lock; /* over the rest */
    const struct weight *weight;
    size_t offset; /* in `weight`, of the next piece */
    uint64_t done, total;
    ds4p_error error; /* the first */
};

struct piece {
    const struct weight *weight;
    size_t offset, bytes;
};

/* Lays out the `index`-th block, from `*next` on, and returns its size. It takes at least one
 * weight, and the last takes all. */
static size_t place_block(const struct weight **next, uint64_t largest, uint32_t index,
                          void *memory) {
    if (!largest || index == MOST_WEIGHT_BLOCKS - 1) largest = UINT64_MAX;
    struct arena arena = {.base = memory};
    arena_take(&arena, MARGIN_BYTES);
    for (const struct weight *first = *next, *weight; (weight = *next); *next = weight->next) {
        if (weight != first && arena.used + arena_rounded(weight->bytes) + MARGIN_BYTES > largest)
            break;
        void *address = arena_take(&arena, weight->bytes);
        if (memory && weight->address) memcpy(weight->address, &address, sizeof address);
    }
    arena_take(&arena, MARGIN_BYTES);
    return arena.used;
}

void weights_place(struct network *network, const struct weight_memory *memory) {
    const struct weight *next = network->weights;
    for (uint32_t i = 0; next; i++) place_block(&next, memory->largest, i, memory->blocks[i]);
}

size_t weights_bytes(const struct network *network) {
    const struct weight *next = network->weights;
    return place_block(&next, 0, 0, NULL);
}

device_fault weights_allocate(const struct network *network, struct device *device,
                              struct weight_memory *memory) {
    const struct weight *next = network->weights;
    device_fault fault = NULL;
    memory->largest = device->info.largest_allocation;
    for (uint32_t i = 0; next && !fault; i++)
        fault = device->backend->alloc(device, place_block(&next, memory->largest, i, NULL),
                                       &memory->blocks[i]);
    return fault;
}

void weights_free(struct device *device, struct weight_memory *memory) {
    for (uint32_t i = 0; i < MOST_WEIGHT_BLOCKS && memory->blocks[i]; i++)
        device->backend->free(device, memory->blocks[i]);
    *memory = (struct weight_memory){0};
}

static bool take_piece(struct load *load, struct piece *piece, uint64_t *done) {
    pthread_mutex_lock(&load->lock);
    while (load->weight && load->offset == load->weight->bytes) {
        load->weight = load->weight->next;
        load->offset = 0;
    }
    bool taken = load->weight && load->error.status == DS4P_OK;
    if (taken) {
        size_t left = load->weight->bytes - load->offset;
        *piece =
            (struct piece){load->weight, load->offset, left < PIECE_BYTES ? left : PIECE_BYTES};
        *done = load->done;
        load->offset += piece->bytes;
        load->done += piece->bytes;
    }
    pthread_mutex_unlock(&load->lock);
    return taken;
}

static ds4p_status gather(const struct model_file *file, const struct piece *piece, char *staging,
                          ds4p_error *error) {
    const struct file_tensor *tensor = piece->weight->tensor;
    const struct row_range *run = piece->weight->runs;
    size_t row_bytes = tensor->bytes / run->of;
    for (size_t skipped = piece->offset, done = 0; done < piece->bytes; run++) {
        size_t run_bytes = run->count * row_bytes,
               bytes = smaller(less(run_bytes, skipped), piece->bytes - done);
        if (bytes > 0)
            TRY(model_file_read(file, tensor, run->first * row_bytes + skipped, bytes,
                                staging + done, error));
        skipped = less(skipped, run_bytes);
        done += bytes;
    }
    return DS4P_OK;
}

static ds4p_status stage_piece(const struct load *load, const struct piece *piece, void *staging,
                               const char **data, ds4p_error *error) {
    const struct weight *weight = piece->weight;
    *data = staging;
    if (weight->form == WEIGHT_GATHERED) return gather(load->file, piece, staging, error);
    if (weight->form == WEIGHT_BLOCKS && load->direct)
        return bulk_read(load->file, weight->tensor, piece->offset, piece->bytes, staging, data,
                         error);
    if (weight->form == WEIGHT_BLOCKS)
        return model_file_read(load->file, weight->tensor, piece->offset, piece->bytes, staging,
                               error);
    void *floats = weight->host ? (char *)weight->host + piece->offset : staging;
    if (weight->form == WEIGHT_FLOATS)
        TRY(tensor_read_floats(load->file, weight->tensor,
                               weight->first + piece->offset / sizeof(float),
                               piece->bytes / sizeof(float), floats, error));
    if (weight->host) memcpy(staging, floats, piece->bytes);
    return DS4P_OK;
}

static ds4p_status load_pieces(struct load *load, struct stream *stream, void *staging,
                               bool tells_progress, ds4p_error *error) {
    struct device *device = load->device;
    struct piece piece;
    uint64_t done;
    while (take_piece(load, &piece, &done)) {
        if (tells_progress)
            TRY(progress_tell(load->progress, DS4P_STAGE_WEIGHTS, done, load->total, error));
        const char *data;
        TRY(stage_piece(load, &piece, staging, &data, error));
        char *address;
        memcpy((void *)&address, piece.weight->address, sizeof address);
        TRY(check_device(device->backend->copy(device, stream, COPY_TO_DEVICE,
                                               address + piece.offset, data, piece.bytes),
                         error));
        TRY(check_device(device->backend->stream_sync(device, stream), error));
    }
    return DS4P_OK;
}

static void run_loader(struct load *load, bool tells_progress) {
    struct device *device = load->device;
    struct stream *stream = NULL;
    ds4p_error error;
    device_fault fault = device->backend->stream_create(device, &stream);
    void *staging = aligned_allocate(HUGE_PAGE_BYTES, STAGING_BYTES);
    if (staging) memory_prefer_huge_pages(staging, STAGING_BYTES);
    /* The RAM tier may have taken all that can be pinned, and has then said so. */
    bool pinned = staging && !device->backend->pin(device, staging, STAGING_BYTES);
    if (!staging) fault = "out of host memory while loading the weights. Close other programs";
    if (check_device(fault, &error) != DS4P_OK ||
        load_pieces(load, stream, staging, tells_progress, &error) != DS4P_OK) {
        pthread_mutex_lock(&load->lock);
        if (load->error.status == DS4P_OK) load->error = error;
        pthread_mutex_unlock(&load->lock);
    }
    if (stream) device->backend->stream_destroy(device, stream);
    if (pinned) device->backend->unpin(device, staging);
    aligned_free(staging);
}

static void *loader_thread(void *load) {
    run_loader(load, false);
    return NULL;
}

static ds4p_status read_token_experts(const struct network *network, const struct model_file *file,
                                      const struct weight *weight, ds4p_error *error) {
    const struct file_tensor *tensor = weight->tensor;
    TRY(model_file_read(file, tensor, 0, tensor->bytes, weight->host, error));
    const uint32_t *ids = weight->host, experts = network->moe[weight->layer].count;
    for (size_t i = 0; i < tensor->bytes / sizeof *ids; i++)
        if (ids[i] >= experts)
            return fail(error, DS4P_BAD_FILE,
                        "%s is damaged: %s sends token %zu to expert %u, but a layer has %u. "
                        "Download the file again.",
                        file->files[tensor->file].path, tensor->name, i / network->top_k, ids[i],
                        experts);
    return DS4P_OK;
}

/* Decided once, since the kernel's read-ahead after one cached read would make the next look cached
 * too. */
static bool mostly_uncached(const struct network *network, const struct model_file *file) {
    int64_t balance = 0;
    for (const struct weight *weight = network->weights; weight; weight = weight->next)
        if (weight->form == WEIGHT_BLOCKS && weight->bytes >= PIECE_BYTES)
            balance += bulk_is_uncached(file, weight->tensor) ? 1 : -1;
    return balance > 0;
}

ds4p_status weights_load(struct network *network, const struct model_file *file,
                         struct device *device, const struct weight_memory *memory,
                         const struct progress *progress, ds4p_error *error) {
    weights_place(network, memory);
    struct load load = {.file = file,
                        .device = device,
                        .progress = progress,
                        .direct = mostly_uncached(network, file),
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .weight = network->weights};
    for (const struct weight *weight = network->weights; weight; weight = weight->next) {
        if (weight->form == WEIGHT_TOKEN_EXPERTS)
            TRY(read_token_experts(network, file, weight, error));
        load.total += weight->bytes;
    }

    /* The caller is a loader too, so the load finishes however few threads start. */
    pthread_t threads[LOADERS - 1];
    size_t started = 0;
    while (started < LOADERS - 1 && (started + 1) * PIECE_BYTES < load.total &&
           pthread_create(&threads[started], NULL, loader_thread, &load) == 0)
        started++;
    run_loader(&load, true);
    while (started > 0) pthread_join(threads[--started], NULL);
    if (load.error.status != DS4P_OK) return fail_as(error, &load.error);
    return progress_tell(progress, DS4P_STAGE_WEIGHTS, load.total, load.total, error);
}

/* The kernel takes advice on only so much at a time. */
void weights_read_ahead(const struct network *network) {
    enum { ADVISED_BYTES = 128 << 10 };
    for (const struct weight *weight = network->weights; weight; weight = weight->next) {
        const struct file_tensor *tensor = weight->tensor;
        for (uint64_t at = 0; weight->form == WEIGHT_BLOCKS && at < weight->bytes;
             at += ADVISED_BYTES)
            posix_fadvise(network->file->files[tensor->file].descriptor,
                          (off_t)(tensor->offset + at), ADVISED_BYTES, POSIX_FADV_WILLNEED);
    }
}
