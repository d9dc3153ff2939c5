/* The grammar of the replies that a conversation's schema and choice of tools allow. */
#pragma once

#include "runtime/text/chat/chat_format.h"
#include "runtime/text/grammar/grammar.h"

/* `start` is NEVER, and the grammar left zeroed, if any reply will do. */
ds4p_status reply_grammar(const struct chat_format *format, const struct conversation *conversation,
                          struct grammar *grammar, node_id *start, ds4p_error *error);
