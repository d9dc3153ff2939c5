/* Presents a Hugging Face checkpoint with the keys and tensor names of GGUF. Nothing is converted:
 * where the two differ, a tensor says how it is stored. */
#pragma once

#include "runtime/file/model_file.h"

/* Fills an empty `file`, but does not sort its tensors. */
ds4p_status checkpoint_load(struct model_file *file, const char *folder, ds4p_error *error);
