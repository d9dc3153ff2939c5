#include "runtime/text/tokenizer/encoder.h"
#include "base/error.h"

ds4p_status encoding_append(struct encoding *encoding, ds4p_token token, unsigned char byte,
                            ds4p_error *error) {
    if (token == NO_TOKEN)
        return fail(
            error, DS4P_UNSUPPORTED,
            "the model has no token for the byte 0x%02X, nor one to stand in for it. Remove "
            "that character from the text.",
            byte);
    return list_push(&encoding->tokens, token) ? DS4P_OK : fail_out_of_memory(error);
}
