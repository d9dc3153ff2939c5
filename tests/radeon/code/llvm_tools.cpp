#include "tests/radeon/code/llvm_tools.h"

#include "tests/radeon/machine/fault.h"

#include <fcntl.h>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace radeon {
namespace {

using std::filesystem::path;

bool run(const path &program, const char *option, const path &input, const path &output) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(),
                                     O_WRONLY | O_CREAT | O_TRUNC, 0644);
    const char *arguments[] = {program.c_str(), option, input.c_str(), nullptr};
    pid_t child;
    int status = posix_spawn(&child, arguments[0], &actions, nullptr,
                             const_cast<char **>(arguments), environ);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0 && waitpid(child, &status, 0) == child && status == 0;
}

} // namespace

std::string llvm_tools::output(const char *program, const char *option,
                               std::string_view elf) const {
    path saved = cache / (std::to_string(std::hash<std::string_view>()(elf)) + "." + program);
    if (!exists(saved)) {
        create_directories(cache);
        std::string own = saved.string() + "." + std::to_string(getpid());
        path input = own + ".elf";
        std::ofstream(input, std::ios::binary) << elf;
        bool ran = run(programs / program, option, input, own);
        remove(input);
        if (!ran) fail("%s could not read a code object", (programs / program).c_str());
        rename(path(own), saved);
    }
    std::string text(file_size(saved), '\0');
    std::ifstream(saved, std::ios::binary).read(text.data(), (std::streamsize)text.size());
    return text;
}

} // namespace radeon
