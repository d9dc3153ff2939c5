#pragma once

struct statvfs {
    unsigned long long f_frsize, f_blocks, f_bavail;
};

int statvfs(const char *path, struct statvfs *disk);
