/* CUDA's runtime for hollow cards: it counts memory, launches nothing, and reads back zeros. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cards.h"

enum { MOST_BUFFERS = 4096, PAGE = 4096 };
/* A kernel's registers limit its blocks too, and only a card knows of those. More blocks make more
 * partial results, and this is what 128 threads reach with 128 registers each. */
enum { MOST_BLOCKS = 4 };

static __thread int current;
static struct {
    void *address;
    int64_t size;
    int card;
} buffers[MOST_BUFFERS];
/* Streams, events and graphs only have to be other than NULL. */
static char object;

/* Devices */

cudaError_t cudaGetDeviceCount(int *count) {
    *count = card_count();
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int index) {
    current = index;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *index) {
    *index = current;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int index) {
    Card card = card_at(index);
    *properties = (struct cudaDeviceProp){
        .major = card.major,
        .minor = card.minor,
        .totalGlobalMem = card.total - card.driver,
        .multiProcessorCount = card.multiprocessors,
        .warpSize = 32,
        .sharedMemPerBlock = 48 << 10,
        .sharedMemPerBlockOptin = card.shared_memory,
        .sharedMemPerMultiprocessor = card.shared_memory,
        .pciBusID = index,
    };
    strcpy(properties->name, card.name);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int index) {
    switch (attribute) {
    case cudaDevAttrMultiProcessorCount: *value = card_at(index).multiprocessors; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = card_at(index).shared_memory; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = 48 << 10; break;
    case cudaDevAttrMaxGridDimX: *value = INT32_MAX; break;
    default: *value = 1;
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int size, int index) {
    snprintf(id, size, "0000:%02x:00.0", index);
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int from, int to) {
    *can = 1;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "out of memory";
}

/* Memory */

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *total = card_at(current).total - card_at(current).driver;
    *free = free_bytes(current);
    return cudaSuccess;
}

static int buffer_at(void *address) {
    for (int n = 0; n < MOST_BUFFERS; n++)
        if (buffers[n].address == address) return n;
    abort();
}

cudaError_t cudaMalloc(void **address, size_t size) {
    if (!take("buffers", current, size)) return cudaErrorMemoryAllocation;
    int n = buffer_at(NULL);
    *address = buffers[n].address = (void *)new_address(size);
    buffers[n].size = size;
    buffers[n].card = current;
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    if (!address) return cudaSuccess;
    int n = buffer_at(address);
    take("buffers", buffers[n].card, -buffers[n].size);
    buffers[n].address = NULL;
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **address, size_t size) {
    if (posix_memalign(address, PAGE, size)) return cudaErrorMemoryAllocation;
    memset(*address, 0, size); /* pinned pages are resident from the start */
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *address) {
    free(address);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    if (!on_device(to)) memset(to, 0, size);
    return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t rows, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    for (size_t row = 0; row < rows && !on_device(to); row++)
        memset((char *)to + row * to_pitch, 0, width);
    return cudaSuccess;
}

/* Kernels, streams and graphs */

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024};
    /* The kernels are compiled for Hopper, and CUB picks its policy by this. */
    attributes->ptxVersion = attributes->binaryVersion = 90;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
                                                                   int threads, size_t shared,
                                                                   unsigned flags) {
    size_t fitting = shared ? card_at(current).shared_memory / shared : MOST_BLOCKS;
    *blocks = fitting < MOST_BLOCKS ? fitting : MOST_BLOCKS;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    *stream = (void *)&object;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    *event = (void *)&object;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    *graph = (void *)&object;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *instance, cudaGraph_t graph,
                                 unsigned long long flags) {
    *instance = (void *)&object;
    return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    *count = 0;
    return cudaSuccess;
}
