/* Finds a tensor's type and size. Forks of llama.cpp gave types of their own the ids that it later
 * took for others, so for those ids the type is told by the room that the file leaves the tensor.
 */
#include "base/bounds.h"
#include "base/error.h"
#include "base/units.h"
#include "runtime/file/gguf_header.h"

#include <inttypes.h>
#include <stdlib.h>

#define OTHER_QUANTISATION "Choose another quantisation of the model, such as Q4_K_M or Q8_0."

enum { EARLIER_MXFP8_ID = 67, FIRST_FORK_ID = 128, LAST_FORK_ID = 1023 };

/* What an id may mean. llama.cpp's own meaning is the first for each. */
static const struct meaning {
    uint32_t id, block_values, block_bytes;
    enum tensor_type type;
    const char *foreign; /* its name, if we do not read it */
} MEANINGS[] = {
    {TYPE_Q2_0, 64, 18, .type = TYPE_Q2_0},
    {TYPE_Q2_0, 128, 34, .foreign = "PrismML's Q2_0 with groups of 128"},
    {TYPE_Q2_0, 128, 129, .foreign = "F8_E4M3_B128, from early forks for DeepSeek V4"},
    {TYPE_F8_E4M3, 1, 1, .type = TYPE_F8_E4M3},
    {TYPE_F8_E4M3, MXFP8_VALUES, 1 + MXFP8_VALUES, .type = TYPE_MXFP8},
    {EARLIER_MXFP8_ID, MXFP8_VALUES, 1 + MXFP8_VALUES, .type = TYPE_MXFP8},
};
enum { MEANING_COUNT = sizeof MEANINGS / sizeof *MEANINGS };

struct survey {
    const struct gguf_file *file;
    const struct gguf_header *header;
    uint64_t alignment;
    uint64_t *offsets;          /* of all the tensors, rising */
    bool proven[MEANING_COUNT]; /* some tensor fits that meaning and no other */
};

static int compare_offsets(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Up to the next tensor, or to the end of the file. */
static uint64_t extent_of(const struct survey *survey, const struct file_tensor *tensor) {
    size_t low = 0, high = survey->header->tensor_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (survey->offsets[middle] > tensor->offset)
            high = middle;
        else
            low = middle + 1;
    }
    if (low < survey->header->tensor_count) return survey->offsets[low] - tensor->offset;
    return survey->file->bytes > tensor->offset ? survey->file->bytes - tensor->offset : 0;
}

/* False if the rows are not whole blocks, or there could be no such tensor. */
static bool measure(const struct file_tensor *tensor, uint32_t block_values, uint32_t block_bytes,
                    uint64_t *bytes) {
    if (tensor->shape[0] % block_values != 0) return false;
    /* An empty dimension counts as one here, so that no product of dimensions can overflow. */
    int64_t bound = block_bytes;
    for (int i = 0; i < TENSOR_MAX_DIMENSIONS; i++)
        if (__builtin_mul_overflow(bound, tensor->shape[i] ? tensor->shape[i] : 1, &bound))
            return false;
    *bytes = tensor->shape[0] / block_values * block_bytes;
    for (int i = 1; i < TENSOR_MAX_DIMENSIONS; i++) *bytes *= tensor->shape[i];
    return true;
}

/* A bit for each meaning of its id that fills its extent, but for padding. */
static unsigned fitting_meanings(const struct survey *survey, const struct file_tensor *tensor) {
    unsigned fitting = 0;
    for (unsigned i = 0; i < MEANING_COUNT; i++) {
        uint64_t bytes;
        if (MEANINGS[i].id != tensor->type_id ||
            !measure(tensor, MEANINGS[i].block_values, MEANINGS[i].block_bytes, &bytes))
            continue;
        uint64_t extent = extent_of(survey, tensor);
        if (extent >= bytes && extent - bytes < survey->alignment) fitting |= 1u << i;
    }
    return fitting;
}

/* Where the extent does not decide, the file's other tensors do. NULL for an uncontested id. */
static const struct meaning *meaning_of(const struct survey *survey,
                                        const struct file_tensor *tensor) {
    unsigned fitting = fitting_meanings(survey, tensor);
    const struct meaning *best = NULL;
    int best_score = -1;
    for (unsigned i = 0; i < MEANING_COUNT; i++) {
        int score = 2 * (int)(fitting >> i & 1) + survey->proven[i];
        if (MEANINGS[i].id != tensor->type_id || score <= best_score) continue;
        best = &MEANINGS[i];
        best_score = score;
    }
    return best;
}

/* Whether it could be misread. One file may hold both F8_E4M3 and MXFP8, so there the other tensors
 * prove nothing. The last tensor, with too little room, is left to be found truncated. */
static bool is_in_doubt(const struct survey *survey, const struct file_tensor *tensor,
                        const struct meaning *meaning) {
    uint64_t bytes;
    if (fitting_meanings(survey, tensor) ||
        !measure(tensor, meaning->block_values, meaning->block_bytes, &bytes))
        return false;
    bool is_last = tensor->offset == survey->offsets[survey->header->tensor_count - 1];
    if (is_last && (survey->header->may_be_cut || extent_of(survey, tensor) < bytes)) return false;
    return meaning->id == TYPE_F8_E4M3 || !survey->proven[meaning - MEANINGS];
}

static ds4p_status give_type(const struct survey *survey, struct file_tensor *tensor,
                             ds4p_error *error) {
    const char *path = survey->file->path;
    const struct meaning *meaning = meaning_of(survey, tensor);
    uint32_t id = tensor->type_id;
    if (meaning && meaning->foreign)
        return fail(error, DS4P_UNSUPPORTED,
                    "%s stores %.99s in %s, which is not supported. " OTHER_QUANTISATION, path,
                    tensor->name, meaning->foreign);
    if (!meaning && (!type_info(id) || id == TYPE_MXFP8))
        return fail(error, DS4P_UNSUPPORTED,
                    "%s stores %.99s in the unknown type %" PRIu32 "%s. " OTHER_QUANTISATION, path,
                    tensor->name, id,
                    id >= FIRST_FORK_ID && id <= LAST_FORK_ID
                        ? ", which belongs to a fork of llama.cpp, such as ik_llama.cpp"
                        : "");
    if (meaning && is_in_doubt(survey, tensor, meaning))
        return fail(error, DS4P_BAD_FILE,
                    "%s gives %.99s another size than its type, %s, takes. It is cut short, or in "
                    "a fork's type of the same id. Check its SHA-256, or choose another file.",
                    path, tensor->name, type_info(meaning->type)->name);
    tensor->type = meaning ? meaning->type : (enum tensor_type)id;
    const struct type_info *type = type_info(tensor->type);
    if (measure(tensor, type->block_values, type->block_bytes, &tensor->bytes)) return DS4P_OK;
    if (tensor->shape[0] % type->block_values != 0)
        return fail_damaged(survey->file, error,
                            "%.99s has rows of %" PRIu64
                            " value%s, but %s comes in blocks of %" PRIu32,
                            tensor->name, tensor->shape[0], plural(tensor->shape[0]), type->name,
                            type->block_values);
    uint64_t largest = 0;
    for (int i = 0; i < TENSOR_MAX_DIMENSIONS; i++) largest = larger(largest, tensor->shape[i]);
    return fail_damaged(survey->file, error, "%.99s has an impossible dimension, %" PRIu64,
                        tensor->name, largest);
}

ds4p_status gguf_give_types(const struct gguf_file *file, struct gguf_header *header,
                            uint64_t alignment, ds4p_error *error) {
    size_t count = header->tensor_count;
    struct survey survey = {file, header, alignment,
                            .offsets = calloc(count + 1, sizeof(uint64_t))};
    if (!survey.offsets) return fail_out_of_memory(error);
    for (size_t i = 0; i < count; i++) survey.offsets[i] = header->tensors[i].offset;
    qsort(survey.offsets, count, sizeof *survey.offsets, compare_offsets);
    for (size_t i = 0; i < count; i++) {
        unsigned fitting = fitting_meanings(&survey, &header->tensors[i]);
        if (__builtin_popcount(fitting) == 1) survey.proven[__builtin_ctz(fitting)] = true;
    }
    ds4p_status status = DS4P_OK;
    for (size_t i = 0; i < count && status == DS4P_OK; i++)
        status = give_type(&survey, &header->tensors[i], error);
    free(survey.offsets);
    return status;
}
