/* Choosing a device and reading limits, on machines made up of files and fake backends. */
#include "machine/devices.h"
#include "machine/inventory.h"
#include "platform/hardware.h"
#include "tests/offload/testing.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define GIB (UINT64_C(1) << 30)

static struct fake_card {
    uint64_t free_gib; /* 0 ends the list */
    bool integrated, refuses;
    uint64_t carve_out_gib; /* of which HIP takes nothing */
} cards[4];

static void put(const char *root, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = create_file(path);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static int set_up(void **state) {
    *state = make_folder();
    put(*state, "proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable:   67108864 kB\n");
    memset(cards, 0, sizeof cards);
    return 0;
}

static int tear_down(void **state) {
    remove_folder(*state);
    return 0;
}

/* ---- A build with a backend for AMD's cards, and none for NVIDIA's ---- */

static const struct backend amd;

static device_fault count_cards(uint32_t *count) {
    for (*count = 0; cards[*count].free_gib;) ++*count;
    return NULL;
}

static device_fault describe_card(uint32_t index, struct device_info *info) {
    *info = (struct device_info){.kind = DEVICE_HIP,
                                 .index = index,
                                 .integrated = cards[index].integrated,
                                 .total_bytes = cards[index].free_gib * GIB,
                                 .carve_out_bytes = cards[index].carve_out_gib * GIB,
                                 .free_bytes = cards[index].free_gib * GIB};
    snprintf(info->id, sizeof info->id, "hip:%u", index);
    return NULL;
}

static device_fault open_card(uint32_t index, const struct device_settings *settings,
                              struct device **device) {
    (void)settings;
    if (cards[index].refuses) return "not built for gfx900";
    *device = malloc(sizeof **device);
    (*device)->backend = &amd;
    return describe_card(index, &(*device)->info);
}

static void close_card(struct device *device) {
    free(device);
}

static const struct backend amd = {
    .count = count_cards, .describe = describe_card, .open = open_card, .close = close_card};

static device_fault load(enum device_kind kind, const struct backend **backend, bool *built) {
    *built = kind != DEVICE_CUDA;
    *backend = kind == DEVICE_HIP ? &amd : cpu_backend();
    return *built ? NULL : "no such module";
}

static ds4p_status open_on(const char *root, const char *name, ds4p_device **device,
                           ds4p_error *error) {
    ds4p_device_options options = {.size = sizeof options, .name = name};
    return device_open_on(&(struct machine){root, load}, &options, device, error);
}

static void assert_auto_chooses(const char *root, const char *id, const char *fallback) {
    ds4p_device *device;
    ds4p_error error;
    assert_ok(open_on(root, NULL, &device, &error));
    const ds4p_device_info *info = ds4p_device_describe(device);
    assert_string_equal(info->id, id);
    if (fallback)
        assert_mentions(info->fallback, fallback);
    else
        assert_null(info->fallback);
    ds4p_device_close(device);
}

static void auto_prefers_the_emptiest_discrete_card_then_an_integrated_one(void **state) {
    assert_auto_chooses(*state, "cpu", NULL);
    cards[0] = (struct fake_card){96, .integrated = true};
    assert_auto_chooses(*state, "hip:0", NULL);
    cards[1] = (struct fake_card){.free_gib = 8};
    cards[2] = (struct fake_card){.free_gib = 24};
    assert_auto_chooses(*state, "hip:2", NULL);
    cards[2].refuses = true;
    assert_auto_chooses(*state, "hip:1", "hip:2 cannot be used (not built for gfx900)");
}

static void auto_says_why_it_passed_over_a_card(void **state) {
    put(*state, "sys/bus/pci/devices/0000:03:00.0/vendor", "0x10de\n");
    put(*state, "sys/bus/pci/devices/0000:03:00.0/class", "0x040300\n"); /* sound */
    assert_auto_chooses(*state, "cpu", NULL);
    put(*state, "sys/bus/pci/devices/0000:03:00.0/class", "0x030200\n");
    assert_auto_chooses(*state, "cpu", "install the CUDA toolkit");
    put(*state, "sys/bus/pci/devices/0000:03:00.0/vendor", "0x1002\n");
    assert_auto_chooses(*state, "cpu", "an AMD card is present, but no AMD card can be used");
}

static void a_named_device_is_opened_or_explained(void **state) {
    cards[0].free_gib = 24;
    const struct {
        const char *name, *words;
        ds4p_status status;
    } refusals[] = {{"hip:1", "the last AMD card is hip:0", DS4P_DEVICE},
                    {"cuda:0", "no backend for NVIDIA", DS4P_UNSUPPORTED},
                    {"hip:", "unknown device", DS4P_INVALID},
                    {"hip:-1", "unknown device", DS4P_INVALID},
                    {"hip:4294967296", "unknown device", DS4P_INVALID},
                    {"gpu", "Use auto, cpu, hip:N or cuda:N", DS4P_INVALID}};
    ds4p_device *device;
    ds4p_error error;
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        assert_int_equal(open_on(*state, refusals[i].name, &device, &error), refusals[i].status);
        assert_mentions(error.message, refusals[i].words);
    }
    assert_ok(open_on(*state, "hip:0", &device, &error));
    assert_true(ds4p_device_describe(device)->is_gpu);
    assert_false(ds4p_device_describe(device)->shares_host_memory);
    ds4p_device_close(device);
}

static void the_tightest_v2_ancestor_limits_memory_and_threads(void **state) {
    const char *root = *state;
    put(root, "proc/self/cgroup", "0::/outer/inner\n");
    put(root, "sys/fs/cgroup/outer/inner/memory.max", "max\n");
    put(root, "sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    assert_int_equal(host_available_ram(root), 64 * GIB);
    assert_int_equal(host_cpu_quota(root), UINT32_MAX);
    put(root, "sys/fs/cgroup/outer/memory.max", "8589934592\n");
    put(root, "sys/fs/cgroup/outer/memory.current", "4294967296\n");
    put(root, "sys/fs/cgroup/outer/memory.stat", "inactive_file 1073741824\nactive_file 0\n");
    put(root, "sys/fs/cgroup/cpu.max", "50000 100000\n");
    ds4p_device *device;
    ds4p_error error;
    assert_ok(open_on(root, "cpu", &device, &error));
    assert_int_equal(ds4p_device_describe(device)->free_bytes, 5 * GIB);
    assert_int_equal(ds4p_device_describe(device)->threads, 1);
    ds4p_device_close(device);
    put(root, "sys/fs/cgroup/outer/memory.high", "1073741824\n");
    assert_int_equal(host_available_ram(root), 0);
}

/* The container's own cgroup is mounted at the top, though its path is the host's. */
static void a_v1_container_limits_memory_and_threads(void **state) {
    const char *root = *state;
    put(root, "proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1\n3:memory:/docker/1\n");
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(host_cpu_quota(root), UINT32_MAX);
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "350000\n");
    assert_int_equal(host_cpu_quota(root), 3);
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "4294967296\n");
    put(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", "2147483648\n");
    put(root, "sys/fs/cgroup/memory/memory.stat", "total_active_file 1073741824\n");
    assert_int_equal(host_available_ram(root), 3 * GIB);
}

/* ---- What doctor says of such a machine ---- */

#define ROOT_PORT "sys/devices/pci0000:00/0000:00:01.1"
#define RADEON ROOT_PORT "/0000:03:00.0"

static void put_link(const char *root, const char *name, const char *target) {
    char from[PATH_MAX], to[PATH_MAX];
    put(root, name, "");
    snprintf(from, sizeof from, "%s/%s", root, name);
    snprintf(to, sizeof to, "%s/%s", root, target);
    assert_true(unlink(from) == 0 && symlink(to, from) == 0);
}

/* A card for sixteen lanes of PCIe 4, in a slot with four of PCIe 3. */
static void put_radeon(const char *root) {
    put(root, RADEON "/vendor", "0x1002\n");
    put(root, RADEON "/class", "0x030000\n");
    put(root, RADEON "/numa_node", "-1\n");
    put(root, RADEON "/max_link_speed", "16.0 GT/s PCIe\n");
    put(root, RADEON "/max_link_width", "16\n");
    put(root, ROOT_PORT "/max_link_speed", "8.0 GT/s PCIe\n");
    put(root, ROOT_PORT "/max_link_width", "4\n");
    put(root, ROOT_PORT "/current_link_speed", "2.5 GT/s PCIe\n");
    put(root, ROOT_PORT "/current_link_width", "4\n");
    put_link(root, "sys/bus/pci/devices/0000:03:00.0", RADEON);
}

static void assert_inventory(const char *root, const char *words, bool wanted) {
    json_t *inventory = inventory_take(&(struct machine){root, load});
    char *text = json_dumps(inventory, 0);
    if (wanted)
        assert_mentions(text, words);
    else
        assert_null(strstr(text, words));
    free(text);
    json_decref(inventory);
}

static void the_inventory_finds_the_narrowest_link_and_a_missing_driver(void **state) {
    const char *root = *state;
    assert_inventory(root, "No GPU was found", true);
    put_radeon(root);
    assert_inventory(root, "\"now\": {\"gt_per_s\": 2.5, \"lanes\": 4}", true);
    assert_inventory(root, "0000:03:00.0 12% of the PCIe speed", true);
    assert_inventory(root, "driven by nothing, and needs amdgpu", true);
    assert_inventory(root, "\"problem\", \"text\": \"an AMD card is present, but", true);
    assert_inventory(root, "there is no /dev/kfd", true);

    put(root, "sys/bus/pci/drivers/amdgpu/module/version", "6.10.5\n");
    put_link(root, RADEON "/driver", "sys/bus/pci/drivers/amdgpu");
    cards[0].free_gib = 24;
    assert_inventory(root, "{\"name\": \"amdgpu\", \"version\": \"6.10.5\"}", true);
    assert_inventory(root, "problem", false);
    assert_inventory(root, "NUMA node", false);
    put(root, "sys/devices/system/node/node0/cpulist", "");
    put(root, "sys/devices/system/node/node1/cpulist", "");
    assert_inventory(root, "which NUMA node", true);
}

static void a_large_carve_out_that_lies_idle_is_pointed_out(void **state) {
    cards[0] = (struct fake_card){48, .integrated = true, .carve_out_gib = 1};
    assert_inventory(*state, "carve-out", false);
    cards[0].carve_out_gib = 32;
    assert_inventory(*state, "sets 32.0 GiB aside for hip:0, and HIP takes the host's RAM", true);
}

static void the_inventory_shows_settings_and_no_secrets(void **state) {
    setenv("HSA_ENABLE_SDMA", "0", 1);
    setenv("DS4P_API_KEY", "hunter2", 1);
    assert_inventory(*state, "HSA_ENABLE_SDMA=0 makes copies", true);
    assert_inventory(*state, "hunter2", false);
    unsetenv("HSA_ENABLE_SDMA");
    unsetenv("DS4P_API_KEY");
}

static void a_user_outside_the_render_group_is_told_to_join_it(void **state) {
    const char *root = *state;
    put_radeon(root);
    put(root, "dev/kfd", "");
    char node[PATH_MAX];
    snprintf(node, sizeof node, "%s/dev/kfd", root);
    assert_int_equal(chmod(node, 0), 0);
    /* access() goes by the real user. */
    bool is_root = getuid() == 0;
    if (is_root && setresuid(65534, 0, 0) != 0) skip();
    assert_auto_chooses(root, "cpu", "usermod -aG render");
    assert_inventory(root, "{\"path\": \"/dev/kfd\", \"usable\": false}", true);
    if (is_root) assert_int_equal(setresuid(0, 0, 0), 0);
}

#define MADE_UP(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        MADE_UP(auto_prefers_the_emptiest_discrete_card_then_an_integrated_one),
        MADE_UP(auto_says_why_it_passed_over_a_card),
        MADE_UP(a_named_device_is_opened_or_explained),
        MADE_UP(the_tightest_v2_ancestor_limits_memory_and_threads),
        MADE_UP(a_v1_container_limits_memory_and_threads),
        MADE_UP(the_inventory_finds_the_narrowest_link_and_a_missing_driver),
        MADE_UP(a_large_carve_out_that_lies_idle_is_pointed_out),
        MADE_UP(the_inventory_shows_settings_and_no_secrets),
        MADE_UP(a_user_outside_the_render_group_is_told_to_join_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
