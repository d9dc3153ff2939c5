/* Takes the input as a trace of routing. */
#include "ds4pager/pager.h"
#include "tests/fuzz/input.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = input_as_file(data, size, 0);
    ds4p_trace *trace;
    ds4p_error error;
    if (ds4p_trace_open((const char *[]){path, path}, 2, &trace, &error) != DS4P_OK) return 0;
    const ds4p_trace_info *info = ds4p_trace_describe(trace);
    for (size_t i = 0; i < info->tokens * info->layers * info->top_k; i++)
        if (info->routing[i] >= info->experts) abort();
    if (info->phases[info->tokens - 1] > DS4P_PHASE_PREFILL) abort();
    ds4p_trace_close(trace);
    return 0;
}
