#include "runtime/tensor_floats.h"

#include "offload/error.h"

#include <fcntl.h>

/* A whole number of any type's blocks, none of which is larger than its floats. */
enum { PIECE_VALUES = 4096 };

ds4p_status tensor_read_floats(const struct gguf *gguf, const struct gguf_tensor *tensor,
                               uint64_t first, size_t count, float *floats, ds4p_error *error) {
    _Alignas(32) char blocks[PIECE_VALUES * sizeof(float)];
    for (size_t done = 0; done < count; done += PIECE_VALUES) {
        size_t values = count - done < PIECE_VALUES ? count - done : PIECE_VALUES;
        TRY(gguf_read(gguf, tensor, type_bytes(tensor->type, first + done),
                      type_bytes(tensor->type, values), blocks, error));
        type_info(tensor->type)->dequantise(blocks, floats + done, values);
    }
    return DS4P_OK;
}

void tensor_expect_floats(const struct gguf *gguf, const struct gguf_tensor *tensor, uint64_t first,
                          size_t count) {
    posix_fadvise(gguf->files[tensor->file].descriptor,
                  (off_t)(tensor->offset + type_bytes(tensor->type, first)),
                  (off_t)type_bytes(tensor->type, count), POSIX_FADV_WILLNEED);
}
