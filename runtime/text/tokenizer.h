/* Builds the tokenizer that a GGUF header describes. */
#pragma once

#include "ds4pager/engine.h"
#include "runtime/gguf.h"

/* `gguf` must outlive the tokenizer, which ds4p_tokenizer_close() frees. */
ds4p_status tokenizer_from_gguf(const struct gguf *gguf, ds4p_tokenizer **tokenizer,
                                ds4p_error *error);
