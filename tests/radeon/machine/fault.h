/* What the interpreter throws at a kernel's mistake, or at code that it does not know. */
#pragma once

#include <cstdarg>
#include <cstdio>
#include <stdexcept>

namespace radeon {

struct fault : std::runtime_error {
    using std::runtime_error::runtime_error;
};

[[noreturn]] __attribute__((format(printf, 1, 2), noinline, cold)) inline void
fail(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    throw fault(text);
}

} // namespace radeon
