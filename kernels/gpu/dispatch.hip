/* Sends each operation to its launcher. */
#include "kernels/gpu/primitives/launch.h"

device_fault launch_op(const queue &on, const op &work) {
    switch (work.kind) {
    case OP_MATMUL:
        return launch_matmul(on, work);
    case OP_EXPERTS:
        return launch_experts(on, work);
    case OP_ROUTE:
        return launch_route(on, work);
    case OP_COMBINE:
        return launch_combine(on, work);
    case OP_RMS_NORM:
        return launch_rms_norm(on, work);
    case OP_ROPE_STORE:
        return launch_rope_store(on, work);
    case OP_ATTENTION:
        return launch_attention(on, work);
    case OP_GATE:
        return launch_gate(on, work);
    case OP_DELTA_NET:
        return launch_delta_net(on, work);
    case OP_MOVE:
        return launch_move(on, work);
    case OP_PEAK:
        return launch_peak(on, work);
    case OP_DELAY:
        return launch_delay(on, work);
    case OP_STREAM_MERGE:
        return launch_stream_merge(on, work);
    case OP_STREAM_BLEND:
        return launch_stream_blend(on, work);
    case OP_NGRAM_RECALL:
        return launch_ngram_recall(on, work);
    case OP_NGRAM_CONVOLVE:
        return launch_ngram_convolve(on, work);
    case OP_V4_KEY:
        return launch_v4_key(on, work);
    case OP_BLOCK_POOL:
        return launch_block_pool(on, work);
    case OP_V4_MIX:
        return launch_v4_mix(on, work);
    case OP_V4_MEAN:
        return launch_v4_mean(on, work);
    case OP_V4_STORE:
        return launch_v4_store(on, work);
    case OP_V4_INDEX:
        return launch_v4_index(on, work);
    case OP_V4_ATTENTION:
        return launch_v4_attention(on, work);
    }
    return "the GPU backend was given an operation that it does not know";
}
