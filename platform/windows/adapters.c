#include "platform/windows/adapters.h"

#include "platform/driver.h"

enum { MOST_ADAPTERS = 16, MOST_BUS = 0xff };

static struct adapter adapters[MOST_ADAPTERS + 1];

/* By name, so that a system without the library still runs models on its CPU. */
static void *find_function(const wchar_t *library, const char *name) {
    HMODULE module = LoadLibraryExW(library, NULL, LOAD_LIBRARY_SEARCH_SYSTEM32);
    return module ? (void *)GetProcAddress(module, name) : NULL;
}

/* The kernel's interface for graphics, whose header MinGW lacks. */
enum { QUERY_ADAPTER_ADDRESS = 6 };

struct kernel_adapter {
    LUID luid;
    UINT handle;
};

struct kernel_query {
    UINT handle, kind;
    void *answer;
    UINT answer_bytes;
};

static bool find_place(LUID luid, struct pci_place *place) {
    typedef LONG WINAPI kernel_call(void *);
    kernel_call *open_adapter = find_function(L"gdi32.dll", "D3DKMTOpenAdapterFromLuid");
    kernel_call *ask = find_function(L"gdi32.dll", "D3DKMTQueryAdapterInfo");
    kernel_call *close_adapter = find_function(L"gdi32.dll", "D3DKMTCloseAdapter");
    struct kernel_adapter adapter = {.luid = luid};
    if (!open_adapter || !ask || !close_adapter || open_adapter(&adapter) != 0) return false;
    LONG status =
        ask(&(struct kernel_query){adapter.handle, QUERY_ADAPTER_ADDRESS, place, sizeof *place});
    close_adapter(&adapter.handle);
    return status == 0 && place->bus <= MOST_BUS;
}

static bool take_adapter(IDXGIAdapter1 *listed, struct adapter *adapter) {
    DXGI_ADAPTER_DESC1 *description = &adapter->description;
    if (FAILED(IDXGIAdapter1_GetDesc1(listed, description)) ||
        (description->VendorId != PCI_VENDOR_AMD && description->VendorId != PCI_VENDOR_NVIDIA))
        return false;
    adapter->is_placed = find_place(description->AdapterLuid, &adapter->place);
    return SUCCEEDED(
        IDXGIAdapter1_QueryInterface(listed, &IID_IDXGIAdapter3, (void **)&adapter->handle));
}

static BOOL WINAPI list_once(INIT_ONCE *once, void *parameter, void **context) {
    (void)once, (void)parameter, (void)context;
    HRESULT(WINAPI * create)(REFIID, void **) = find_function(L"dxgi.dll", "CreateDXGIFactory1");
    IDXGIFactory1 *factory;
    if (!create || FAILED(create(&IID_IDXGIFactory1, (void **)&factory))) return TRUE;
    IDXGIAdapter1 *listed;
    for (UINT index = 0, count = 0;
         count < MOST_ADAPTERS && SUCCEEDED(IDXGIFactory1_EnumAdapters1(factory, index, &listed));
         index++) {
        count += take_adapter(listed, &adapters[count]);
        IDXGIAdapter1_Release(listed);
    }
    IDXGIFactory1_Release(factory);
    return TRUE;
}

const struct adapter *adapters_list(void) {
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    InitOnceExecuteOnce(&once, list_once, NULL, NULL);
    return adapters;
}
