#include "kernels/fault.h"

#include <stdarg.h>
#include <stdio.h>

device_fault format_fault(const char *format, ...) {
    static _Thread_local char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}
