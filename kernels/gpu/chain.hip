/* Launches a chain of operations, with as many as can in one launch. In decoding these go
 * together, where each in brackets may be absent:
 *
 *   [store] [norm, or a mix's gate] matmul [route [route]] [experts that end at hidden]
 *   matmul, a mix's merge
 *   matmul, the second stage of experts that do not read its output
 *   combine, a merge of streams
 *   gate, matmul, a blend of streams
 *
 * With several tokens a mix hands on only the writing of its gates, only placed experts take a
 * matmul along, and a blend is launched alone. */
#include "kernels/gpu/fusion.h"

namespace {

/* The operations that are still to be launched. */
struct cursor {
    const op *next, *end;
    v4_mix::partial_sums merged; /* if it has memory, `next` is a mix whose merge is launched */

    /* The next one, if it is of this kind and of decoding. */
    const op *peek(op_kind kind) const {
        return next < end && next->kind == kind && next->arithmetic == ARITHMETIC_DECODE ? next
                                                                                         : nullptr;
    }
};

void take_store(cursor &at, fusion &with) {
    const op *store = at.peek(OP_V4_STORE);
    if (!store) return;
    with.store = store->v4_store;
    at.next++;
}

struct written {
    const float *to;
    uint32_t rows, cols;
};

/* Returns what the operation writes, or nothing if there is none to take. */
written take_input(cursor &at, fusion &with) {
    if (at.merged.memory) {
        with.input = INPUT_MIXED;
        with.mix = at.next++->v4_mix;
        with.sums = std::exchange(at.merged, {});
        return {with.mix.x, with.mix.tokens, with.mix.width};
    }
    const op *norm = at.peek(OP_RMS_NORM);
    if (!norm || norm->rms_norm.out == norm->rms_norm.x ||
        (norm->rms_norm.rows > 1 && norm->rms_norm.out_gap > 0))
        return {};
    with.input = INPUT_NORMED;
    with.norm = at.next++->rms_norm;
    return {with.norm.out, with.norm.rows, with.norm.cols};
}

bool gives(const matmul_op &matmul, const float *values, uint32_t count) {
    return std::any_of(matmul.products, matmul.products + matmul.count, [&](const product &each) {
        return each.out == values && each.weights.rows == count;
    });
}

void take_routes(cursor &at, const batch &work, const matmul_op &matmul, fusion &with) {
    with.router_parts = work.count;
    bool alone = work.inputs == 1;
    if (!alone && !has_only(work, TYPE_F32, TYPE_F16, TYPE_BF16)) return;
    /* Several tokens' input is sent only if it is there already. */
    bool can_move = alone || with.input != INPUT_NORMED;
    for (; with.route_count < FUSED_MAX_ROUTES && at.peek(OP_ROUTE); at.next++) {
        const route_op &route = at.next->route;
        bool moves = route.beside.count > 0 || route.moved;
        bool moves_input = with.route_count == 0 && can_move && route.beside.from == work.x &&
                           route.beside.count == (size_t)work.inputs * work.cols;
        if (route.tokens != work.inputs || route.experts > FUSED_MAX_EXPERTS ||
            !gives(matmul, route.logits, route.experts) || (moves && !moves_input))
            return;
        with.routes[with.route_count++] = route;
    }
}

bool only_stores(const batch &work) {
    return work.finishing == FINISH_STORE && work.scale == 1;
}

void take_hidden(cursor &at, batch &work) {
    batch hidden;
    const op *experts = at.peek(OP_EXPERTS);
    if (!experts || !experts->experts.ends_at_hidden || !only_stores(work) ||
        !as_single_batch(*experts, hidden) || hidden.x != work.x || hidden.cols != work.cols ||
        hidden.inputs != work.inputs || !has_fused_types(hidden))
        return;
    work.parts[work.count++] = hidden.parts[0];
    work.finishing = hidden.finishing;
    work.activating = hidden.activating;
    work.limit = hidden.limit;
    at.next++;
}

void take_merge(cursor &at, const batch &work, fusion &with) {
    const op *next = at.peek(OP_V4_MIX);
    if (!next || with.input != INPUT_READ || work.count != 1 || !only_stores(work)) return;
    const v4_mix_op &mix = next->v4_mix;
    const batch_part &part = work.parts[0];
    if (mix.tokens != 1 || work.inputs != 1 || mix.mixture.top_k > 0 || mix.y != part.out ||
        mix.width != part.rows || mix.width % V4_MIX_SLICE != 0 || part.bias)
        return;
    with.merges = true;
    with.mix = mix;
    with.sums = at.merged = v4_mix::sums_in(*next, V4_MIX_STRIPS);
}

/* Whether the kernel has room for what comes before the products. */
bool fits(const batch &work, const fusion &with) {
    if (work.inputs == 1)
        return with.store.tokens <= 1 && !with.mix.later_pre &&
               (with.input == INPUT_READ || work.cols <= FUSED_MAX_COLS);
    if (with.input == INPUT_MIXED) return with.mix.stage != V4_MIX_LAST;
    return with.input == INPUT_READ ||
           work.inputs * divide_up(work.cols, OCTET_VALUES * WARP) <= FUSED_NORM_WARPS;
}

/* Whether the next operations make a fused launch. `at` is spoilt if they do not. */
bool take_fusion(cursor &at, batch &work, fusion &with) {
    const op *first = at.next;
    take_store(at, with);
    written input = take_input(at, with);
    const op *matmul = at.peek(OP_MATMUL);
    if (!matmul || !as_single_batch(*matmul, work) || work.groups != 1 || !has_fused_types(work))
        return false;
    if (input.to && (input.to != work.x || input.rows != work.inputs || input.cols != work.cols))
        return false;
    if (!fits(work, with)) return false;
    at.next++;
    take_merge(at, work, with);
    take_routes(at, work, matmul->matmul, with);
    take_hidden(at, work);
    return with.merges || at.next > first + 1;
}

/* Whether the next two operations are a combine and the merge of its output. */
bool combines_into_streams(cursor at) {
    const op *combine = at.peek(OP_COMBINE);
    at.next++;
    const op *merge = at.peek(OP_STREAM_MERGE);
    return combine && merge && !combine->combine.accumulate &&
           merge->stream_merge.y == combine->combine.out &&
           merge->stream_merge.tokens == combine->combine.tokens &&
           merge->stream_merge.width == combine->combine.width;
}

/* Whether the next three make a stream gate, whose product is then `work`. */
bool gates_streams(const cursor &at, batch &work) {
    const op *ops = at.next;
    return at.end - ops >= 3 && at.peek(OP_GATE) && ops[1].kind == OP_MATMUL &&
           ops[2].kind == OP_STREAM_BLEND && as_single_batch(ops[1], work) &&
           is_stream_gate(ops[0].gate, work, ops[2].stream_blend);
}

device_fault launch_next(const queue &on, cursor &at) {
    const op &next = *at.next;
    if (next.kind == OP_V4_MIX && !at.merged.memory) {
        at.merged = v4_mix::sums_in(next, 1);
        return v4_mix::launch_merge(on, next.v4_mix, at.merged);
    }
    cursor after = at;
    batch work;
    fusion with = {};
    if (!on.portable_vectors && combines_into_streams(at)) {
        at.next += 2;
        return launch_combined_merge(on, next.combine, at.next[-1].stream_merge);
    }
    if (!on.portable_vectors && gates_streams(at, work)) {
        at.next += 3;
        return launch_stream_gate(on, next.gate, work, at.next[-1].stream_blend);
    }
    if (!on.portable_vectors && on.counters && take_fusion(after, work, with)) {
        at = after;
        if (work.inputs == 1) return multiply_fused(on, work, with);
        if (with.input == INPUT_MIXED) TRY(v4_mix::launch_gate(on, with.mix, with.sums, false));
        return multiply_fused_rows(on, work, with);
    }
    at.next++;
    if (at.merged.memory)
        return v4_mix::launch_gate(on, next.v4_mix, std::exchange(at.merged, {}), true);
    if (at.peek(OP_EXPERTS) && can_join_experts(on, next, *at.next))
        return launch_experts_with(on, *at.next++, next);
    return launch_op(on, next);
}

} // namespace

device_fault launch_chain(const queue &on, const op *chain, uint32_t count) {
    for (cursor at = {chain, chain + count, {}}; at.next < at.end;) TRY(launch_next(on, at));
    return nullptr;
}
