/* CUDA's driver for hollow cards. ggml uses it for its scratch pool alone. */
#include <cuda.h>

#include "cards.h"

enum { GRANULARITY = 2 << 20, MOST_POOLS = 256 };

/* A pool is a range of addresses into which one card's memory is mapped. */
static struct {
    CUdeviceptr start;
    int card;
} pools[MOST_POOLS];
static int pool_count;

static int pool_at(CUdeviceptr address) {
    int pool = pool_count - 1;
    while (pools[pool].start > address) pool--;
    return pool;
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    if (pool_count == MOST_POOLS) return CUDA_ERROR_NOT_SUPPORTED;
    *start = pools[pool_count++].start = new_address(size);
    return CUDA_SUCCESS;
}

/* A handle is the index of its card. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    *handle = properties->location.id;
    return take("pool", *handle, size) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    pools[pool_at(address)].card = handle;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    take("pool", pools[pool_at(address)].card, -(int64_t)size);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags flags) {
    *bytes = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index) {
    *device = index;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    *value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "operation not supported";
    return CUDA_SUCCESS;
}
