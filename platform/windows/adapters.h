/* AMD's and NVIDIA's cards, as DXGI lists them. */
#pragma once

#define COBJMACROS
#include <dxgi1_4.h>
#include <stdbool.h>

struct pci_place {
    UINT bus, device, function;
};

struct adapter {
    IDXGIAdapter3 *handle;
    DXGI_ADAPTER_DESC1 description;
    bool is_placed;
    struct pci_place place;
};

/* Listed once, and kept. After the last is one without a handle. */
const struct adapter *adapters_list(void);
