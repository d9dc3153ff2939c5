/* A model's template is not run, so the user is told when its built-in format may differ. */
#pragma once

#include "ds4pager/engine.h"

/* Warns unless the tests compare this template with the format that stands in for it. */
void chat_template_review(const ds4p_tokenizer *tokenizer);

/* Warns, once, if thinking is off in a model that has no switch for it. Any thread may call it. */
void chat_template_review_thinking(const ds4p_tokenizer *tokenizer, ds4p_switch think);
