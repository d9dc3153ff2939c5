#include "runtime/file/tensor_floats.h"

#include "base/error.h"

#include <fcntl.h>
#include <math.h>

/* A whole number of any type's blocks, none of which is larger than its floats. */
enum { PIECE_VALUES = 4096 };

static float adjusted(enum adjustment adjustment, const float *stored, size_t index) {
    if (adjustment == ADJUST_PLUS_ONE) return stored[index] + 1;
    if (adjustment == ADJUST_NEGATIVE_EXP) return -expf(stored[index]);
    return stored[2 * index + (adjustment == ADJUST_ODD)];
}

ds4p_status tensor_read_floats(const struct model_file *file, const struct file_tensor *tensor,
                               uint64_t first, size_t count, float *floats, ds4p_error *error) {
    _Alignas(32) char blocks[PIECE_VALUES * sizeof(float)];
    float stored[PIECE_VALUES];
    enum adjustment adjustment = tensor->adjustment;
    size_t step = adjustment == ADJUST_EVEN || adjustment == ADJUST_ODD ? 2 : 1;
    for (size_t done = 0, most = PIECE_VALUES / step; done < count; done += most) {
        size_t values = count - done < most ? count - done : most;
        TRY(model_file_read(file, tensor, type_bytes(tensor->type, step * (first + done)),
                            type_bytes(tensor->type, step * values), blocks, error));
        type_info(tensor->type)
            ->dequantise(blocks, adjustment ? stored : floats + done, step * values);
        for (size_t i = 0; adjustment && i < values; i++)
            floats[done + i] = adjusted(adjustment, stored, i);
    }
    return DS4P_OK;
}

void tensor_expect_floats(const struct model_file *file, const struct file_tensor *tensor,
                          uint64_t first, size_t count) {
    posix_fadvise(file->files[tensor->file].descriptor,
                  (off_t)(tensor->offset + type_bytes(tensor->type, first)),
                  (off_t)type_bytes(tensor->type, count), POSIX_FADV_WILLNEED);
}
