/* HIP's functions, for the module. An import library would tie it to one DLL's name, so each is a
 * jump through a pointer into the version that module_load() has loaded and checked. */
#include "platform/windows/hip_runtime.h"

#include <windows.h>

#define DEFINE_JUMP(name)                                                                          \
    __attribute__((used)) static FARPROC bound_##name;                                             \
    __asm__(".text\n.globl " #name "\n" #name ": jmp *bound_" #name "(%rip)");
HIP_FUNCTIONS(DEFINE_JUMP)

/* Before the constructors that register the kernels. */
__attribute__((constructor(101))) static void bind_hip(void) {
    HMODULE runtime = NULL;
    for (size_t i = 0; !runtime && i < HIP_LIBRARY_COUNT; i++)
        runtime = GetModuleHandleA(HIP_LIBRARIES[i]);
#define BIND(name) bound_##name = GetProcAddress(runtime, #name);
    HIP_FUNCTIONS(BIND)
}
