#include "tests/radeon/machine/dispatch.h"

#include "tests/radeon/machine/local_data_share.h"

#include <algorithm>
#include <cinttypes>
#include <memory>

namespace radeon {
namespace {

constexpr uint32_t MOST_WAVES = 32, POISON = 0xffffffff;

enum property : uint16_t {
    SCRATCH_BUFFER = 1 << 0,
    DISPATCH_POINTER = 1 << 1,
    ARGUMENT_POINTER = 1 << 3,
    WAVE32 = 1 << 10,
};

/* The start of HSA's dispatch packet. */
struct packet {
    uint16_t header, dimensions, block[3], reserved;
    uint32_t threads[3];
};

uint32_t field(uint32_t word, uint32_t first, uint32_t bits) {
    return word >> first & ((1u << bits) - 1);
}

uint64_t volume(const extent &sides) {
    return (uint64_t)sides[0] * sides[1] * sides[2];
}

extent coordinates(uint64_t index, const extent &sides) {
    return {(uint32_t)(index % sides[0]), (uint32_t)(index / sides[0] % sides[1]),
            (uint32_t)(index / sides[0] / sides[1])};
}

void check_descriptor(const kernel_descriptor &wanted) {
    constexpr uint32_t NEAREST_EVEN_WITH_DENORMALS = 0xf0;
    if (field(wanted.resources1, 12, 8) != NEAREST_EVEN_WITH_DENORMALS)
        fail("the kernel flushes denormals, or does not round to nearest");
    if (wanted.scratch_bytes) fail("the kernel uses scratch memory");
    if (!(wanted.properties & WAVE32)) fail("the kernel wants waves of 64");
    if (wanted.properties & ~(SCRATCH_BUFFER | DISPATCH_POINTER | ARGUMENT_POINTER | WAVE32) ||
        wanted.preloaded_arguments)
        fail("the kernel wants start-up registers that the interpreter does not set");
}

uint64_t hidden_argument(const std::string &kind, const launch &shape) {
    size_t axis = kind.back() - 'x';
    if (kind.starts_with("hidden_block_count_")) return shape.grid.at(axis);
    if (kind.starts_with("hidden_group_size_")) return shape.block.at(axis);
    if (kind.starts_with("hidden_remainder_") || kind.starts_with("hidden_global_offset_"))
        return 0;
    if (kind == "hidden_grid_dims") return 3;
    fail("the kernel wants %s, which the interpreter does not supply", kind.c_str());
}

std::vector<uint8_t> pack_arguments(const kernel &called, const launch &shape) {
    /* The segment is aligned to 16 bytes, and the compiler widens loads accordingly. */
    std::vector<uint8_t> packed((called.descriptor.argument_bytes | 15) + 1, 0xff);
    void *const *given = shape.arguments;
    for (const kernel_argument &argument : called.metadata.arguments) {
        bool hidden = argument.kind.starts_with("hidden_");
        uint64_t value = hidden ? hidden_argument(argument.kind, shape) : 0;
        memcpy(&packed.at(argument.offset), hidden ? &value : *given++, argument.bytes);
    }
    return packed;
}

packet make_packet(const launch &shape) {
    packet made = {0, 3, {}, 0, {}};
    for (size_t axis = 0; axis < 3; axis++) {
        made.block[axis] = (uint16_t)shape.block[axis];
        made.threads[axis] = shape.grid[axis] * shape.block[axis];
    }
    return made;
}

struct workgroup {
    const kernel &called;
    const launch &shape;
    uint64_t packet_address, argument_address;
    wave *waves;
    uint32_t count;
    local_data_share &lds;

    void set_scalars(wave &fresh, const extent &id) const {
        const kernel_descriptor &wanted = called.descriptor;
        std::fill_n(fresh.sgpr, SCALAR_REGISTERS, POISON);
        uint32_t *next = fresh.sgpr + (wanted.properties & SCRATCH_BUFFER ? 4 : 0);
        for (auto [bit, address] : {std::pair{DISPATCH_POINTER, packet_address},
                                    std::pair{ARGUMENT_POINTER, argument_address}}) {
            if (!(wanted.properties & bit)) continue;
            memcpy(next, &address, sizeof address);
            next += 2;
        }
        if (called.hardware == generation::RDNA4) {
            fresh.sgpr[TTMP0 + 9] = id[0];
            fresh.sgpr[TTMP0 + 7] = id[1] | id[2] << 16;
            fresh.sgpr[TTMP0 + 8] = (uint32_t)fresh.index << 25;
            return;
        }
        next = fresh.sgpr + field(wanted.resources2, 1, 5);
        for (uint32_t axis = 0; axis < 3; axis++)
            if (field(wanted.resources2, 7 + axis, 1)) *next++ = id[axis];
    }

    void set_vectors(wave &fresh) const {
        size_t registers = (size_t)(field(called.descriptor.resources1, 0, 6) + 1) * 8;
        memset((void *)fresh.vgpr, 0xff, registers * sizeof(lanes));
        uint32_t axes = field(called.descriptor.resources2, 11, 2) + 1;
        uint32_t first = fresh.index * LANES;
        auto active = (uint32_t)std::min<uint64_t>(volume(shape.block) - first, LANES);
        fresh.sgpr[EXEC] = ALL_LANES >> (LANES - active);
        for (uint32_t lane = 0; lane < active; lane++) {
            extent thread = axes == 1 ? extent{(first + lane) % shape.block[0]}
                                      : coordinates(first + lane, shape.block);
            if (called.hardware == generation::RDNA2)
                for (uint32_t axis = 0; axis < axes; axis++) fresh.vgpr[axis][lane] = thread[axis];
            else
                fresh.vgpr[0][lane] = thread[0] | thread[1] << 10 | thread[2] << 20;
        }
    }

    void advance(wave &running, const extent &id) const {
        const step *current = nullptr;
        try {
            for (running.state = wave::RUNNING; running.state == wave::RUNNING;) {
                current = running.next++;
                current->reached = true;
                current->execute(running, *current);
            }
        } catch (const fault &found) {
            const program::instruction &at = called.code.instructions[current->instruction];
            fail("%s\n  at %" PRIx64 ": %s\n  in wave %u of workgroup (%u, %u, %u)", found.what(),
                 at.address, at.text.c_str(), running.index, id[0], id[1], id[2]);
        }
    }

    /* Whether any wave has stopped at a barrier. */
    bool run_to_barrier(const extent &id) const {
        const step *barrier = nullptr;
        for (uint32_t turn = 0; turn < count; turn++) {
            wave &running = waves[shape.backwards ? count - 1 - turn : turn];
            if (running.state != wave::ENDED) advance(running, id);
            if (running.state == wave::ENDED) continue;
            if (barrier && barrier != running.next) fail("waves wait at different barriers");
            barrier = running.next;
        }
        return barrier;
    }

    void run(const extent &id) const {
        lds.reset(called.descriptor.lds_bytes);
        for (wave *fresh = waves; fresh < waves + count; fresh++) {
            set_scalars(*fresh, id);
            set_vectors(*fresh);
            fresh->next = called.code.steps.data();
            fresh->state = wave::RUNNING;
            fresh->signalled = false;
        }
        while (run_to_barrier(id)) lds.pass_barrier();
    }
};

} // namespace

bool is_launchable(const kernel &called, const launch &shape) {
    uint64_t threads = volume(shape.block);
    return threads > 0 && threads <= called.metadata.most_threads && volume(shape.grid) > 0 &&
           (uint64_t)shape.grid[0] * shape.block[0] <= UINT32_MAX && shape.grid[1] <= UINT16_MAX &&
           shape.grid[2] <= UINT16_MAX;
}

void dispatch(const kernel &called, const launch &shape, address_space &memory) {
    check_descriptor(called.descriptor);
    std::vector<uint8_t> arguments = pack_arguments(called, shape);
    packet header = make_packet(shape);
    mapped_constants shown_arguments(memory, arguments.data(), arguments.size());
    mapped_constants shown_header(memory, &header, sizeof header);

    static thread_local auto waves = std::make_unique<wave[]>(MOST_WAVES);
    static thread_local auto lds = std::make_unique<local_data_share>();
    auto count = (uint32_t)(volume(shape.block) + LANES - 1) / LANES;
    for (uint32_t i = 0; i < count; i++) {
        waves[i].index = (uint8_t)i;
        waves[i].hardware = called.hardware;
        waves[i].code = &called.code;
        waves[i].memory = &memory;
        waves[i].lds = lds.get();
    }
    workgroup group = {called, shape, shown_header.address, shown_arguments.address, waves.get(),
                       count,  *lds};
    uint64_t groups = volume(shape.grid);
    for (uint64_t turn = 0; turn < groups; turn++)
        group.run(coordinates(shape.backwards ? groups - 1 - turn : turn, shape.grid));
}

} // namespace radeon
