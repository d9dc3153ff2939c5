/* Builds the tokenizer that a GGUF header describes. */
#pragma once

#include "ds4pager/engine.h"
#include "runtime/file/model_file.h"

/* The tokenizer keeps nothing of `file`; ds4p_tokenizer_close() frees it. A file without a
 * vocabulary gives one of no tokens, which refuses text. */
ds4p_status tokenizer_from_file(const struct model_file *file, ds4p_tokenizer **tokenizer,
                                ds4p_error *error);
