/* A chain of operations has the bits of the same operations launched one by one, and on a GPU takes
 * the launches that chain.hip promises. */
#include "tests/kernels/deepseek4_cases.h"

#include <string.h>

static const enum tensor_type FLOAT_TYPES[] = {TYPE_F16, TYPE_BF16, TYPE_F32};
static const enum tensor_type FUSED_TYPES[] = {TYPE_Q8_0, TYPE_F16, TYPE_Q4_K, TYPE_BF16,
                                               TYPE_Q5_K, TYPE_F32, TYPE_Q6_K};

/* Of the chain that is being made. Each case starts with one. */
static uint32_t tokens = 1;

/* These give `count` values for each token. */
static const float *input_rows(size_t count, float size) {
    return random_floats(tokens * count, size);
}

static float *new_floats(size_t count) {
    return new_output(tokens * count * sizeof(float));
}

static float *changed_floats(size_t count) {
    return output_from(input_rows(count, 1), tokens * count * sizeof(float));
}

static struct op matmul_of(const float *x, enum tensor_type type, uint32_t rows, uint32_t cols) {
    return (struct op){
        .kind = OP_MATMUL,
        .matmul = {.x = x,
                   .tokens = tokens,
                   .groups = 1,
                   .scale = 1,
                   .count = 1,
                   .products = {{random_matrix(type, rows, cols, false), new_floats(rows)}}}};
}

static void add_product(struct op *op, enum tensor_type type, uint32_t rows) {
    struct matmul_op *matmul = &op->matmul;
    matmul->biases[matmul->count] = random_floats(rows, 1);
    matmul->products[matmul->count++] = (struct product){
        random_matrix(type, rows, matmul->products[0].weights.cols, false), new_floats(rows)};
}

static struct op norm_of(uint32_t cols, bool weighted) {
    return (struct op){.kind = OP_RMS_NORM,
                       .rms_norm = {input_rows(cols, 3), weighted ? random_floats(cols, 2) : NULL,
                                    new_floats(cols), tokens, cols, V4_TEST_EPSILON, 0}};
}

static struct op mix_of(const float *y, uint32_t width, uint32_t n, enum tensor_type type,
                        enum v4_mix_stage stage) {
    uint32_t rows = stage == V4_MIX_LAST ? n : (2 + n) * n;
    return (struct op){.kind = OP_V4_MIX,
                       .v4_mix = {.y = y,
                                  .streams = changed_floats((size_t)n * width),
                                  .gates = changed_floats((size_t)(1 + n) * n),
                                  .x = new_floats(width),
                                  .fn = random_matrix(type, rows, n * width, false),
                                  .base = random_floats(rows, 2),
                                  .scale = random_floats(stage == V4_MIX_LAST ? 1 : 3, 0.3f),
                                  .norm = random_floats(width, 1),
                                  .tokens = tokens,
                                  .width = width,
                                  .count = n,
                                  .sinkhorn_iterations = 3,
                                  .stage = stage,
                                  .epsilon = V4_TEST_EPSILON,
                                  .gate_epsilon = 1e-3f}};
}

static struct op route_of(const struct product *scores, uint32_t top_k,
                          enum route_scoring scoring) {
    return (struct op){.kind = OP_ROUTE,
                       .route = {.logits = scores->out,
                                 .bias = random_floats(scores->weights.rows, 0.1f),
                                 .ids = new_shared(sizeof(uint32_t) * tokens * top_k),
                                 .weights = new_floats(top_k),
                                 .tokens = tokens,
                                 .experts = scores->weights.rows,
                                 .top_k = top_k,
                                 .scoring = scoring,
                                 .normalise = true,
                                 .scale = 1.5f}};
}

static void send_to_host(struct op *route, const float *x, uint32_t count) {
    size_t values = (size_t)tokens * count;
    route->route.beside = (struct move_op){x, new_shared(values * sizeof *x), values};
    route->route.moved = new_shared(tokens * sizeof(uint32_t));
}

/* With `top_k` jobs, of as many uses as there are tokens. */
static struct op experts_of(const float *x, enum tensor_type type, uint32_t width, uint32_t hidden,
                            uint32_t top_k, bool ends_at_hidden) {
    struct op op = {
        .kind = OP_EXPERTS,
        .experts = {.x = x,
                    .out = new_floats((size_t)top_k * (ends_at_hidden ? hidden : width)),
                    .tokens = tokens,
                    .top_k = top_k,
                    .width = width,
                    .hidden = hidden,
                    .gate_type = type,
                    .up_type = type,
                    .down_type = type,
                    .limit = 2,
                    .ends_at_hidden = ends_at_hidden,
                    .job_count = top_k}};
    for (uint32_t k = 0; k < top_k; k++)
        op.experts.jobs[k] = (struct expert_job){
            .gate = random_matrix(type, hidden, width, false).data,
            .up = random_matrix(type, hidden, width, false).data,
            .down = ends_at_hidden ? NULL : random_matrix(type, width, hidden, false).data,
            .first = (top_k - 1 - k) * tokens,
            .count = tokens};
    return op;
}

static struct v4_compressor compressor_of(enum v4_row_format format, uint32_t size) {
    enum { RATIO = 4 };
    size_t channels = (size_t)2 * size;
    struct v4_pool *pools = new_output(channels * sizeof *pools);
    for (size_t i = 0; i < channels; i++)
        pools[i] = (struct v4_pool){random_between(-1, 1), 1.5f, random_between(-1, 1)};
    return (struct v4_compressor){.values = input_rows(channels, 2),
                                  .gates = input_rows(channels, 2),
                                  .bias = random_floats(RATIO * channels, 2),
                                  .norm = random_floats(size, 2),
                                  .pools = pools,
                                  .rows = v4_new_rows(format, size, 32, 5),
                                  .ratio = RATIO,
                                  .overlap = true};
}

static struct op store_of(uint32_t position, uint32_t size, uint32_t compressors, bool rounded) {
    enum v4_row_format keys = rounded ? V4_ROWS_FP8 : V4_ROWS_FLOAT;
    return (struct op){
        .kind = OP_V4_STORE,
        .v4_store = {.kv = input_rows(size, 1),
                     .kv_norm = random_floats(size, 2),
                     .frequencies = v4_test_frequencies(32),
                     .window = v4_new_rows(keys, size, 32, 2 + tokens),
                     .compressors = {compressor_of(keys, size),
                                     compressor_of(rounded ? V4_ROWS_FP4 : V4_ROWS_FLOAT, 64)},
                     .compressor_count = compressors,
                     .tokens = tokens,
                     .position = position,
                     .epsilon = V4_TEST_EPSILON}};
}

static void assert_launches(const struct op *chain, uint32_t count, uint32_t gpu_launches) {
    uint64_t launches = assert_chain_matches_its_operations(chain, count);
    assert_int_equal(launches, tested_device()->info.kind == DEVICE_CPU ? count : gpu_launches);
}

static void assert_chain(const struct op *chain, uint32_t count, uint32_t gpu_launches) {
    tokens = 1;
    assert_launches(chain, count, gpu_launches);
    release_buffers();
}

#define ASSERT_CHAIN(gpu_launches, ...)                                                            \
    assert_chain((struct op[]){__VA_ARGS__}, COUNT_OF(((struct op[]){__VA_ARGS__})), gpu_launches)

static void a_norm_joins_its_products(void **state) {
    (void)state;
    static const uint32_t COLS[] = {96, 4096, 256, 72, 2816, 1000, 1280};
    for (size_t i = 0; i < COUNT_OF(FUSED_TYPES); i++) {
        describe_case("%s", type_info(FUSED_TYPES[i])->name);
        struct op norm = norm_of(COLS[i], i % 3 > 0);
        struct op matmul = matmul_of(norm.rms_norm.out, FUSED_TYPES[i], 37, COLS[i]);
        add_product(&matmul, TYPE_F16, 5);
        matmul.matmul.scale = 0.5f;
        ASSERT_CHAIN(1, norm, matmul);
    }
}

static void a_store_goes_beside_products(void **state) {
    (void)state;
    for (uint32_t i = 0; i < 6; i++) {
        describe_case("case %u", i);
        struct op store = store_of(6 + i % 4, i % 2 ? 512 : 96, i < 4 ? 2 : i - 4, i != 1);
        struct op norm = norm_of(64, true), matmul = matmul_of(norm.rms_norm.out, TYPE_Q8_0, 9, 64);
        ASSERT_CHAIN(1, store, norm, matmul);
    }
}

static void a_mix_ends_in_the_products_after_it(void **state) {
    (void)state;
    static const uint32_t SHAPES[][2] = {{4096, 4}, {72, 3}, {1000, 1}};
    for (enum v4_mix_stage stage = V4_MIX_FIRST; stage <= V4_MIX_LAST; stage++) {
        uint32_t width = SHAPES[stage][0];
        describe_case("stage %d", stage);
        struct op mix = mix_of(random_floats(width, 1), width, SHAPES[stage][1], TYPE_F16, stage);
        struct op matmul = matmul_of(mix.v4_mix.x, stage ? TYPE_BF16 : TYPE_Q8_0, 21, width);
        ASSERT_CHAIN(2, mix, matmul);
    }
}

static void a_mix_begins_in_the_product_before_it(void **state) {
    (void)state;
    static const uint32_t SHAPES[][2] = {{128, 2}, {384, 4}, {256, 3}};
    for (enum v4_mix_stage stage = V4_MIX_FIRST; stage <= V4_MIX_LAST; stage++) {
        uint32_t width = SHAPES[stage][0], cols = stage ? 96 : 4352;
        describe_case("stage %d", stage);
        struct op matmul = matmul_of(random_floats(cols, 1),
                                     stage == V4_MIX_LAST ? TYPE_F16 : TYPE_Q8_0, width, cols);
        struct op mix = mix_of(matmul.matmul.products[0].out, width, SHAPES[stage][1],
                               FLOAT_TYPES[stage], stage);
        ASSERT_CHAIN(2, matmul, mix);
    }
}

static void routes_join_their_scores(void **state) {
    (void)state;
    static const uint32_t SHAPES[][2] = {{3, 3}, {200, 6}, {512, 32}, {33, 4}};
    for (uint32_t i = 0; i < COUNT_OF(SHAPES); i++) {
        describe_case("%u experts", SHAPES[i][0]);
        struct op norm = norm_of(136, true);
        struct op scores = matmul_of(norm.rms_norm.out, TYPE_F32, SHAPES[i][0], 136);
        add_product(&scores, TYPE_F16, 40);
        struct op route = route_of(&scores.matmul.products[0], SHAPES[i][1], i % 2);
        struct op guess = route_of(&scores.matmul.products[1], 5, SCORING_SOFTMAX);
        if (i < 2) send_to_host(&route, norm.rms_norm.out, 136);
        if (i == 3) route.route.forced = memcpy(new_shared(16), (uint32_t[]){32, 0, 7, 9}, 16);
        ASSERT_CHAIN(1, norm, scores, route, guess);
    }
}

static void a_router_sends_an_input_that_it_only_reads(void **state) {
    (void)state;
    for (uint32_t cols = 32; cols <= 4128; cols += 4096) {
        describe_case("%u columns", cols);
        struct op scores = matmul_of(random_floats(cols, 1), TYPE_F32, 20, cols);
        struct op route = route_of(&scores.matmul.products[0], 2, SCORING_SOFTMAX);
        send_to_host(&route, scores.matmul.x, cols);
        ASSERT_CHAIN(1, scores, route, experts_of(scores.matmul.x, TYPE_Q8_0, cols, 8, 1, true));
    }
}

static void assert_stream_gate(enum tensor_type type, uint32_t rank, uint32_t count, uint32_t width,
                               uint32_t launches) {
    struct op gate = {.kind = OP_GATE,
                      .gate = {.x = changed_floats(rank),
                               .gates = input_rows(rank, 3),
                               .heads = tokens * rank / 8,
                               .head_size = 8,
                               .gate_stride = 8,
                               .out = new_floats(rank)}};
    struct op up = matmul_of(gate.gate.out, type, count * width, rank);
    struct op blend = {.kind = OP_STREAM_BLEND,
                       .stream_blend = {input_rows((size_t)count * width, 1),
                                        up.matmul.products[0].out, new_floats(width), tokens, count,
                                        width}};
    ASSERT_CHAIN(launches, gate, up, blend);
}

static void a_stream_gate_is_one_launch(void **state) {
    (void)state;
    static const uint32_t SHAPES[][3] = {{320, 4, 40}, {2048, 1, 32}, {1032, 8, 8}, {8, 2, 48}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        describe_case("rank %u", SHAPES[i][0]);
        assert_stream_gate(i ? FLOAT_TYPES[i - 1] : TYPE_Q8_0, SHAPES[i][0], SHAPES[i][1],
                           SHAPES[i][2], 1);
    }
}

static void a_combine_joins_the_merge_of_its_output(void **state) {
    (void)state;
    enum { TOP_K = 10, COUNT = 4 };
    static const uint32_t SHAPES[][2] = {{1, 200}, {3, 72}, {1, 4104}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        size_t width = SHAPES[i][1];
        describe_case("width %zu", width);
        tokens = SHAPES[i][0];
        struct op combine = {.kind = OP_COMBINE,
                             .combine = {.rows = input_rows(TOP_K * width, 1),
                                         .weights = input_rows(TOP_K, 1),
                                         .shared = input_rows(width, 1),
                                         .out = new_floats(width),
                                         .tokens = tokens,
                                         .top_k = TOP_K,
                                         .width = width,
                                         .scale = 1}};
        struct op merge = {.kind = OP_STREAM_MERGE,
                           .stream_merge = {.streams = changed_floats(COUNT * width),
                                            .y = combine.combine.out,
                                            .gates = input_rows(COUNT, 2),
                                            .norm = random_floats(COUNT * width, 1),
                                            .normed = new_floats(COUNT * width),
                                            .tokens = tokens,
                                            .count = COUNT,
                                            .width = width,
                                            .epsilon = V4_TEST_EPSILON}};
        ASSERT_CHAIN(1, combine, merge);
    }
}

static void a_v4_layer_goes_from_attention_to_experts_in_two_launches(void **state) {
    (void)state;
    enum { WIDTH = 256, COLS = 160 };
    struct op output = matmul_of(random_floats(COLS, 1), TYPE_Q8_0, WIDTH, COLS);
    struct op mix = mix_of(output.matmul.products[0].out, WIDTH, 4, TYPE_F16, V4_MIX_MIDDLE);
    struct op scores = matmul_of(mix.v4_mix.x, TYPE_F16, 64, WIDTH);
    struct op route = route_of(&scores.matmul.products[0], 6, SCORING_SQRT_SOFTPLUS);
    send_to_host(&route, mix.v4_mix.x, WIDTH);
    struct op hidden = experts_of(mix.v4_mix.x, TYPE_Q8_0, WIDTH, 72, 1, true);
    ASSERT_CHAIN(2, output, mix, scores, route, hidden);
}

static void experts_take_a_product_along(void **state) {
    (void)state;
    /* The guest's type, and the experts'. Palette formats have a launch of their own. */
    static const struct {
        enum tensor_type guest, experts;
        uint32_t launches;
    } CASES[] = {{TYPE_Q8_0, TYPE_Q2_K, 2},
                 {TYPE_BF16, TYPE_Q8_0, 2},
                 {TYPE_Q8_0, TYPE_IQ3_S, 3},
                 {TYPE_IQ3_S, TYPE_Q8_0, 3}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        describe_case("case %zu", i);
        struct op guest = matmul_of(random_floats(256, 1), CASES[i].guest, 75, 256);
        struct op experts = experts_of(random_floats(256, 1), CASES[i].experts, 256, 256, 2, false);
        ASSERT_CHAIN(CASES[i].launches, guest, experts);
    }
}

/* The chain's result must be that of jobs which name the chosen experts. */
static void assert_experts_follow_their_route(enum tensor_type gate, enum tensor_type up,
                                              uint32_t launches) {
    enum { EXPERTS = 5, TOP_K = 3, WIDTH = 256, HIDDEN = 256 };
    describe_case("%s and %s", type_info(gate)->name, type_info(up)->name);
    struct op scores = matmul_of(random_floats(WIDTH, 1), TYPE_F16, EXPERTS, WIDTH);
    struct op route = route_of(&scores.matmul.products[0], TOP_K, SCORING_SOFTMAX);
    struct expert_place *places = new_addresses(EXPERTS * sizeof *places);
    for (uint32_t id = 0; id < EXPERTS; id++)
        places[id] = (struct expert_place){random_matrix(gate, HIDDEN, WIDTH, false).data,
                                           random_matrix(up, HIDDEN, WIDTH, false).data,
                                           random_matrix(gate, WIDTH, HIDDEN, false).data, id};
    if (up != gate) route.route.forced = memcpy(new_shared(12), (uint32_t[]){4, 0, 3}, 12);
    route.route.places = places;
    route.route.chosen_places = new_addresses(TOP_K * sizeof *places);
    struct op guest = matmul_of(random_floats(HIDDEN, 1), gate, 19, HIDDEN);
    struct op named = experts_of(scores.matmul.x, gate, WIDTH, HIDDEN, TOP_K, false);
    named.experts.up_type = up;
    named.experts.biases = (struct expert_biases){random_floats((size_t)EXPERTS * HIDDEN, 1),
                                                  random_floats((size_t)EXPERTS * HIDDEN, 1),
                                                  random_floats((size_t)EXPERTS * WIDTH, 1)};
    struct op placed = named;
    placed.experts.out = new_floats((size_t)TOP_K * WIDTH);
    placed.experts.places = route.route.chosen_places;
    assert_launches((struct op[]){scores, route, guest, placed}, 4, launches);

    for (struct expert_job *job = named.experts.jobs; job < named.experts.jobs + TOP_K; job++) {
        uint32_t id = route.route.ids[job->first];
        *job = (struct expert_job){.gate = places[id].gate,
                                   .up = places[id].up,
                                   .down = places[id].down,
                                   .first = job->first,
                                   .count = 1,
                                   .expert = id};
    }
    run_reference(&named);
    assert_same_bits(placed.experts.out, named.experts.out, (size_t)TOP_K * WIDTH);
    release_buffers();
}

static void experts_follow_a_route_without_the_host(void **state) {
    (void)state;
    assert_experts_follow_their_route(TYPE_Q8_0, TYPE_Q8_0, 3);
    assert_experts_follow_their_route(TYPE_IQ3_S, TYPE_Q2_K, 4);
}

/* ---- Several tokens ---- */

static void a_store_and_a_norm_join_the_products_of_several_tokens(void **state) {
    (void)state;
    static const uint32_t SHAPES[][2] = {{8, 1024}, {2, 4096}, {5, 256}, {3, 72},
                                         {4, 1280}, {7, 1000}, {6, 512}};
    for (uint32_t i = 0; i < COUNT_OF(FUSED_TYPES); i++) {
        uint32_t cols = SHAPES[i][1];
        tokens = SHAPES[i][0];
        describe_case("%s", type_info(FUSED_TYPES[i])->name);
        struct op store = store_of(3 + i, i % 2 ? 512 : 96, i < 5 ? 2 : i - 5, i != 1);
        struct op norm = norm_of(cols, i % 3 > 0);
        struct op matmul = matmul_of(norm.rms_norm.out, FUSED_TYPES[i], 37, cols);
        add_product(&matmul, TYPE_F16, 5);
        ASSERT_CHAIN(1, store, norm, matmul);
    }
}

static void several_tokens_go_from_a_mix_to_their_experts_in_three_launches(void **state) {
    (void)state;
    enum { WIDTH = 160 };
    static const uint32_t TOKENS[] = {2, 5, 8};
    for (uint32_t i = 0; i < COUNT_OF(TOKENS); i++) {
        tokens = TOKENS[i];
        describe_case("%u tokens", tokens);
        struct op mix = mix_of(input_rows(WIDTH, 1), WIDTH, 4 - i, TYPE_F16, V4_MIX_MIDDLE);
        struct op scores = matmul_of(mix.v4_mix.x, FLOAT_TYPES[i], 45, WIDTH);
        add_product(&scores, TYPE_F16, 9);
        struct op route = route_of(&scores.matmul.products[0], 6, i % 2);
        struct op guess = route_of(&scores.matmul.products[1], 2, SCORING_SOFTMAX);
        if (i > 0) send_to_host(&route, mix.v4_mix.x, WIDTH);
        struct op hidden = experts_of(mix.v4_mix.x, i ? TYPE_Q8_0 : TYPE_BF16, WIDTH, 40, 1, true);
        ASSERT_CHAIN(3, mix, scores, route, guess, hidden);
    }
}

/* The chain's result must be that of the reference, which takes each use by itself. */
static void several_tokens_experts_follow_their_route(void **state) {
    (void)state;
    enum { WIDTH = 256, HIDDEN = 256 };
    static const struct {
        uint32_t tokens, experts, top_k;
        enum tensor_type gate, up, down, guest;
        uint32_t launches;
    } CASES[] = {{8, 10, 8, TYPE_IQ2_XXS, TYPE_IQ2_XXS, TYPE_Q2_K, TYPE_Q8_0, 3},
                 {3, 7, 2, TYPE_IQ3_S, TYPE_Q4_K, TYPE_IQ4_XS, TYPE_Q8_0, 5},
                 {5, 3, 1, TYPE_Q8_0, TYPE_Q8_0, TYPE_F16, TYPE_BF16, 3}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        uint32_t count = CASES[i].experts, top_k = CASES[i].top_k, uses = CASES[i].tokens * top_k;
        tokens = CASES[i].tokens;
        describe_case("case %zu", i);
        struct op scores = matmul_of(input_rows(WIDTH, 1), TYPE_F16, count, WIDTH);
        struct op route = route_of(&scores.matmul.products[0], top_k, SCORING_SOFTMAX);
        struct expert_place *places = new_addresses(count * sizeof *places);
        for (uint32_t id = 0; id < count; id++)
            places[id] =
                (struct expert_place){random_matrix(CASES[i].gate, HIDDEN, WIDTH, false).data,
                                      random_matrix(CASES[i].up, HIDDEN, WIDTH, false).data,
                                      random_matrix(CASES[i].down, WIDTH, HIDDEN, false).data, id};
        route.route.places = places;
        route.route.chosen_places = new_addresses(uses * sizeof *places);
        struct op guest = matmul_of(input_rows(HIDDEN, 1), CASES[i].guest, 19, HIDDEN);
        struct op placed = {.kind = OP_EXPERTS,
                            .experts = {.x = scores.matmul.x,
                                        .out = new_floats((size_t)top_k * WIDTH),
                                        .tokens = tokens,
                                        .top_k = top_k,
                                        .width = WIDTH,
                                        .hidden = HIDDEN,
                                        .gate_type = CASES[i].gate,
                                        .up_type = CASES[i].up,
                                        .down_type = CASES[i].down,
                                        .limit = 2,
                                        .biases = {random_floats((size_t)count * HIDDEN, 1), NULL,
                                                   random_floats((size_t)count * WIDTH, 1)},
                                        .places = route.route.chosen_places}};
        struct op reference = placed;
        reference.experts.out = new_floats((size_t)top_k * WIDTH);
        tokens = 1;
        assert_launches((struct op[]){scores, route, guest, placed}, 4, CASES[i].launches);

        struct expert_place *chosen = new_addresses(uses * sizeof *chosen);
        for (uint32_t use = 0; use < uses; use++) chosen[use] = places[route.route.ids[use]];
        reference.experts.places = chosen;
        run_reference(&reference);
        assert_same_bits(placed.experts.out, reference.experts.out, (size_t)uses * WIDTH);
        release_buffers();
    }
}

/* ---- Limits ---- */

static void what_cannot_be_fused_is_launched_apart(void **state) {
    (void)state;
    describe_case("a norm that is too wide");
    struct op norm = norm_of(4128, true), matmul = matmul_of(norm.rms_norm.out, TYPE_Q8_0, 3, 4128);
    ASSERT_CHAIN(2, norm, matmul);

    describe_case("a norm of something else");
    norm = norm_of(64, true), matmul = matmul_of(random_floats(64, 1), TYPE_Q8_0, 3, 64);
    ASSERT_CHAIN(2, norm, matmul);

    describe_case("a norm in place");
    norm = norm_of(64, true);
    norm.rms_norm.x = norm.rms_norm.out = changed_floats(64);
    matmul = matmul_of(norm.rms_norm.out, TYPE_Q8_0, 70, 64);
    ASSERT_CHAIN(2, norm, matmul);

    describe_case("a type without fused loops");
    norm = norm_of(256, true), matmul = matmul_of(norm.rms_norm.out, TYPE_Q3_K, 3, 256);
    ASSERT_CHAIN(2, norm, matmul);

    describe_case("too many experts");
    matmul = matmul_of(random_floats(8, 1), TYPE_F32, 520, 8);
    struct op route = route_of(&matmul.matmul.products[0], 2, SCORING_SOFTMAX);
    ASSERT_CHAIN(2, matmul, route);

    describe_case("a move of something else");
    matmul = matmul_of(random_floats(8, 1), TYPE_F32, 20, 8);
    route = route_of(&matmul.matmul.products[0], 2, SCORING_SOFTMAX);
    send_to_host(&route, random_floats(8, 1), 8);
    ASSERT_CHAIN(2, matmul, route);

    describe_case("streams that a block cannot share evenly");
    assert_stream_gate(TYPE_Q8_0, 32, 3, 24, 3);
    assert_stream_gate(TYPE_Q8_0, 32, 2, 24, 3);

    describe_case("a stream gate of several tokens, and one in another type");
    tokens = 2;
    assert_stream_gate(TYPE_Q8_0, 32, 4, 24, 3);
    assert_stream_gate(TYPE_Q5_0, 32, 4, 24, 3);

    describe_case("streams that end within a slice");
    matmul = matmul_of(random_floats(32, 1), TYPE_Q8_0, 72, 32);
    struct op mix = mix_of(matmul.matmul.products[0].out, 72, 4, TYPE_F16, V4_MIX_MIDDLE);
    ASSERT_CHAIN(3, matmul, mix);

    describe_case("a norm of too many tokens for its width");
    tokens = 7;
    norm = norm_of(1056, true), matmul = matmul_of(norm.rms_norm.out, TYPE_Q8_0, 3, 1056);
    ASSERT_CHAIN(2, norm, matmul);

    describe_case("a quantised router of several tokens");
    tokens = 2;
    matmul = matmul_of(input_rows(32, 1), TYPE_Q8_0, 20, 32);
    route = route_of(&matmul.matmul.products[0], 2, SCORING_SOFTMAX);
    ASSERT_CHAIN(2, matmul, route);

    describe_case("experts that read the product");
    matmul = matmul_of(random_floats(64, 1), TYPE_Q8_0, 64, 64);
    struct op experts = experts_of(matmul.matmul.products[0].out, TYPE_Q8_0, 64, 64, 2, false);
    ASSERT_CHAIN(3, matmul, experts);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(a_norm_joins_its_products),
        KERNEL_TEST(a_store_goes_beside_products),
        KERNEL_TEST(a_mix_ends_in_the_products_after_it),
        KERNEL_TEST(a_mix_begins_in_the_product_before_it),
        KERNEL_TEST(routes_join_their_scores),
        KERNEL_TEST(a_router_sends_an_input_that_it_only_reads),
        KERNEL_TEST(a_stream_gate_is_one_launch),
        KERNEL_TEST(a_combine_joins_the_merge_of_its_output),
        KERNEL_TEST(a_v4_layer_goes_from_attention_to_experts_in_two_launches),
        KERNEL_TEST(experts_take_a_product_along),
        KERNEL_TEST(experts_follow_a_route_without_the_host),
        KERNEL_TEST(a_store_and_a_norm_join_the_products_of_several_tokens),
        KERNEL_TEST(several_tokens_go_from_a_mix_to_their_experts_in_three_launches),
        KERNEL_TEST(several_tokens_experts_follow_their_route),
        KERNEL_TEST(what_cannot_be_fused_is_launched_apart),
    };
    return RUN_KERNEL_TESTS(tests);
}
