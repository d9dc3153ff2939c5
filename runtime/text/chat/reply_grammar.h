/* The grammar of the replies that a conversation's schema and choice of tools allow. */
#pragma once

#include "runtime/text/chat/chat_format.h"
#include "runtime/text/grammar/grammar.h"

/* False if any reply will do. */
bool reply_is_constrained(const struct conversation *conversation);

ds4p_status reply_grammar(const struct chat_format *format, const struct conversation *conversation,
                          struct grammar *grammar, term *start, ds4p_error *error);
