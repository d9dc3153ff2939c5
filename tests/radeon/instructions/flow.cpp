/* Branches, the mask of active lanes, barriers and waits. */
#include "tests/radeon/instructions/table.h"
#include "tests/radeon/machine/fault.h"

namespace radeon {
namespace {

using enum operand_type;

template <typename Condition>
void define_branch(table &known, std::string_view name, Condition) {
    auto jump = [](wave &own, const step &now) {
        if (Condition{}(own)) own.next = &now + now.offsets[0];
    };
    known.add(name, {.execute = jump, .operands = {B32}, .branches = true});
}

template <typename Combine>
void define_save_exec(table &known, std::string_view names, Combine) {
    auto save = [](wave &own, const step &now) {
        u32 before = own.exec();
        own.sgpr[EXEC] = Combine{}(scalar_word(own, now.operands[1]), before);
        write_scalar(own, now.operands[0], before);
        own.scc = own.exec() != 0;
    };
    known.add(names, {save, {B32, B32}});
}

void get_pc(wave &own, const step &now) {
    u64 next = own.code->instructions[now.instruction].address + 4;
    write_scalar(own, now.operands[0], own.code->load_address + next);
}

void set_pc(wave &own, const step &now) {
    u64 address = read_scalar<u64>(own, now.operands[0]) - own.code->load_address;
    own.next = &own.code->steps[own.code->step_at(address)];
}

void require_workgroup_barrier(const wave &own, const step &now) {
    if ((u16)scalar_word(own, now.operands[0]) != 0xffff) fail("named barriers are not known");
}

void signal_barrier(wave &own, const step &now) {
    require_workgroup_barrier(own, now);
    own.signalled = true;
}

void await_barrier(wave &own, const step &now) {
    require_workgroup_barrier(own, now);
    if (!own.signalled) fail("a wait for a barrier that the wave has not signalled");
    own.signalled = false;
    own.state = wave::AT_BARRIER;
}

} // namespace

void define_flow(table &known) {
    define_branch(known, "s_branch", [](const wave &) { return true; });
    define_branch(known, "s_cbranch_scc0", [](const wave &own) { return !own.scc; });
    define_branch(known, "s_cbranch_scc1", [](const wave &own) { return own.scc; });
    define_branch(known, "s_cbranch_vccz", [](const wave &own) { return own.sgpr[VCC] == 0; });
    define_branch(known, "s_cbranch_vccnz", [](const wave &own) { return own.sgpr[VCC] != 0; });
    define_branch(known, "s_cbranch_execz", [](const wave &own) { return own.exec() == 0; });
    define_branch(known, "s_cbranch_execnz", [](const wave &own) { return own.exec() != 0; });
    known.add("s_getpc_b64", {get_pc, {B64}});
    known.add("s_setpc_b64", {set_pc, {B64}});
    known.add("s_endpgm", {[](wave &own, const step &) { own.state = wave::ENDED; }});

    define_save_exec(known, "s_and_saveexec_b32", [](u32 a, u32 exec) { return a & exec; });
    define_save_exec(known, "s_or_saveexec_b32", [](u32 a, u32 exec) { return a | exec; });
    define_save_exec(known, "s_xor_saveexec_b32", [](u32 a, u32 exec) { return a ^ exec; });
    define_save_exec(known, "s_and_not1_saveexec_b32 s_andn2_saveexec_b32",
                     [](u32 a, u32 exec) { return a & ~exec; });

    known.add("s_barrier", {[](wave &own, const step &) { own.state = wave::AT_BARRIER; }});
    known.add("s_barrier_signal", {signal_barrier, {B32}});
    known.add("s_barrier_wait", {await_barrier, {B32}});

    /* Every instruction finishes before the next begins, and there are no caches. */
    known.add("s_waitcnt s_waitcnt_vscnt s_waitcnt_depctr s_wait_alu s_wait_dscnt s_wait_kmcnt "
              "s_wait_loadcnt s_wait_loadcnt_dscnt s_wait_storecnt s_wait_storecnt_dscnt "
              "s_delay_alu s_clause s_nop v_nop s_sleep s_setprio s_sendmsg s_inst_prefetch "
              "s_set_inst_prefetch_distance buffer_gl0_inv buffer_gl1_inv global_inv global_wb",
              {nullptr});
}

} // namespace radeon
