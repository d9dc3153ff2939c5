/* The ways out that messages give, where they depend on the system. Each is whole sentences. */
#pragma once

extern const struct remedies {
    const char *no_ring;      /* reads cannot go through io_uring */
    const char *no_direct_io; /* the file system will not read past its cache */
    const char *no_binding;   /* memory cannot be put on a NUMA node */
    const char *unknown_node; /* nobody knows which node is near a card */
    const char *little_ram;
    const char *unseen_card; /* NULL if a card without a driver would have been seen */
} remedies;
