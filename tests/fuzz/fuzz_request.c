/* Takes the input as a byte that chooses one of the server's protocols, then a request's body.
 * $DS4P_FUZZ_MODEL names a small model. */
#include "tests/fuzz/input.h"
#include "tools/server/api/exchange.h"
#include "tools/server/request/memory.h"

#include <stdlib.h>

static const struct offer *the_offer(void) {
    static struct memory memory;
    static struct offer offer = {.model_id = "m", .context = 4096, .limit = -1, .memory = &memory};
    if (offer.model) return &offer;
    const char *path = getenv("DS4P_FUZZ_MODEL");
    ds4p_model *model;
    if (!path || ds4p_model_open(path, &model, NULL) != DS4P_OK) abort();
    offer.model = model;
    static const struct saves nowhere;
    memory_init(&memory, &nowhere);
    return &offer;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct protocol *const protocols[] = {&chat_protocol, &completions_protocol,
                                                       &responses_protocol, &messages_protocol,
                                                       &llama_protocol};
    if (size < 2) return 0;
    const struct protocol *protocol = protocols[data[0] % 5];
    struct buffer body = {0};
    buffer_add(&body, (const char *)data + 1, size - 1);
    struct exchange *exchange = exchange_open(the_offer(), &body);
    if (!exchange) abort();
    exchange_prepare(exchange, protocol, "/fuzz");
    if (exchange->request.refusal.status) {
        json_t *answer = protocol->error(&exchange->request.refusal);
        if (!answer || exchange->request.refusal.status >= HTTP_FAILED) abort();
        json_decref(answer);
    }
    exchange_close(exchange);
    buffer_free(&body);
    return 0;
}
