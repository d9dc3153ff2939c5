/* Pages the experts of a toy Mixture-of-Experts model, and checks the result against the same
 * model held in memory. An expert is a matrix of bytes and a scale for each row. */
#include <ds4pager/pager.h>

#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 4, EXPERTS = 16, TOP_K = 2, WIDTH = 64, TOKENS = 100 };
enum { WEIGHTS, SCALES, PARTS };

static struct model {
    int8_t weights[LAYERS][EXPERTS][WIDTH * WIDTH];
    float scales[LAYERS][EXPERTS][WIDTH];
} model;

static ds4p_error error;

static void check(ds4p_status status) {
    if (status == DS4P_OK) return;
    fprintf(stderr, "toy_moe: %s\n", error.message);
    exit(1);
}

static uint32_t random_below(uint32_t bound) {
    static uint32_t state;
    state = state * 1664525 + 1013904223;
    return (state >> 16) % bound;
}

/* Never overwrites a file. */
static bool write_model(const char *path) {
    for (int layer = 0; layer < LAYERS; layer++)
        for (int id = 0; id < EXPERTS; id++)
            for (int i = 0; i < WIDTH * WIDTH; i++) {
                model.weights[layer][id][i] = (int8_t)((int)random_below(255) - 127);
                model.scales[layer][id][i / WIDTH] = 1.0f / (float)(1 + random_below(99));
            }
    FILE *file = fopen(path, "wbx");
    if (!file) return false;
    bool written = fwrite(&model, sizeof model, 1, file) == 1;
    return fclose(file) == 0 && written;
}

/* Stands for your kernel. */
static void multiply(const int8_t *weights, const float *scales, const int *x, float *y) {
    for (int row = 0; row < WIDTH; row++) {
        int sum = 0;
        for (int i = 0; i < WIDTH; i++) sum += weights[row * WIDTH + i] * x[i];
        y[row] = scales[row] * (float)sum;
    }
}

static ds4p_pager *open_pager(ds4p_device *device, const char *path) {
    ds4p_range ranges[LAYERS * EXPERTS][PARTS];
    for (size_t i = 0; i < (size_t)LAYERS * EXPERTS; i++) {
        size_t weights = sizeof model.weights[0][0], scales = sizeof model.scales[0][0];
        ranges[i][WEIGHTS] = (ds4p_range){.file = 0, .offset = i * weights, .bytes = weights};
        ranges[i][SCALES] = (ds4p_range){
            .file = 0, .offset = offsetof(struct model, scales) + i * scales, .bytes = scales};
    }
    ds4p_layout layout = {
        .size = sizeof layout,
        .paths = &path,
        .file_count = 1,
        .layers = LAYERS,
        .experts = EXPERTS,
        .top_k = TOP_K,
        .parts = PARTS,
        .ranges = &ranges[0][0],
        .bank_of_part = (const uint32_t[]){WEIGHTS, SCALES},
    };
    ds4p_pager_options options = {.size = sizeof options, .vram_slots = 16, .ram_slots = 24};
    ds4p_pager *pager;
    check(ds4p_pager_open(device, &layout, &options, &pager, &error));
    return pager;
}

static void run_layer(ds4p_pager *pager, uint32_t layer, const uint32_t *ids, const int *x,
                      float y[TOP_K][WIDTH]) {
    ds4p_stream stream = NULL; /* on a GPU, the stream that your kernels run on */
    ds4p_request request = {.size = sizeof request, .layer = layer, .ids = ids, .count = TOP_K};
    ds4p_lease *lease;
    check(ds4p_pager_acquire(pager, &request, &lease, &error));
    const ds4p_expert *const *ready;
    uint32_t count;
    do {
        check(ds4p_lease_next(lease, stream, &ready, &count, &error));
        for (uint32_t i = 0; i < count; i++)
            multiply(ready[i]->parts[WEIGHTS], ready[i]->parts[SCALES], x, y[ready[i]->index]);
    } while (count > 0);
    check(ds4p_lease_release(lease, stream, &error));
}

static int count_mistakes(ds4p_pager *pager, uint32_t layer) {
    uint32_t ids[TOP_K] = {random_below(EXPERTS)};
    ids[1] = (ids[0] + 1 + random_below(EXPERTS - 1)) % EXPERTS;
    int x[WIDTH], mistakes = 0;
    for (int i = 0; i < WIDTH; i++) x[i] = (int)random_below(16);
    float paged[TOP_K][WIDTH] = {{0}}, resident[WIDTH];
    run_layer(pager, layer, ids, x, paged);
    for (int k = 0; k < TOP_K; k++) {
        multiply(model.weights[layer][ids[k]], model.scales[layer][ids[k]], x, resident);
        for (int i = 0; i < WIDTH; i++) mistakes += paged[k][i] != resident[i];
    }
    return mistakes;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: toy_moe NEW_FILE >counters.json\n", stderr);
        return 2;
    }
    if (!write_model(argv[1])) {
        perror(argv[1]);
        return 1;
    }
    ds4p_device *device;
    ds4p_device_options options = {.size = sizeof options, .name = "cpu", .threads = 1};
    check(ds4p_device_open(&options, &device, &error));
    ds4p_pager *pager = open_pager(device, argv[1]);

    int mistakes = 0;
    for (int token = 0; token < TOKENS; token++)
        for (uint32_t layer = 0; layer < LAYERS; layer++) mistakes += count_mistakes(pager, layer);
    fprintf(stderr, "%d tokens, %d outputs differ\n", TOKENS, mistakes);

    char *report;
    check(ds4p_pager_report(pager, &report, &error));
    puts(report);
    ds4p_free(report);
    ds4p_pager_close(pager);
    ds4p_device_close(device);
    return mistakes != 0;
}
