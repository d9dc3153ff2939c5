/* The readers of the two APIs whose conversations take a file of their own. */
#pragma once

#include "tools/server/request/request.h"

void read_chat_request(struct request *request);
void read_responses_request(struct request *request);

/* A client that stores nothing sends reasoning back in `encrypted_content`. Ours starts with this.
 */
#define PLAIN_REASONING "ds4-pager:"
