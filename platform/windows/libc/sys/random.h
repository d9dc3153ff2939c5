#pragma once

ssize_t getrandom(void *bytes, size_t length, unsigned flags);
