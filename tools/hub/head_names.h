/* What the name of a GGUF file tells of the draft head in it. */
#pragma once

#include <stdbool.h>

/* Of those that we run, the better last. */
enum head_kind { HEAD_NONE, HEAD_FOREIGN, HEAD_MTP, HEAD_DSPARK };

/* A model too may have MTP in its name, to say that it holds one; then only its size tells. */
enum head_kind head_kind_of(const char *path, bool is_slight);

/* How many words of its name are those of the model's, or 0 if it was made for another. */
unsigned head_likeness(const char *head_path, const char *model_path);
