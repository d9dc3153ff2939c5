/* A model's template is not run, so the user is told when its built-in format may differ. */
#pragma once

#include "ds4pager/engine.h"

/* Warns unless the tests compare this template with the format that stands in for it. */
void chat_template_review(const ds4p_tokenizer *tokenizer);
