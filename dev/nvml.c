/* A stand-in for libnvidia-ml.so.1: cc -shared -fPIC -o libnvidia-ml.so.1 nvml.c
 *
 * NVML_CARDS has a letter for each card: w whole, m MIG, u unified memory, l lost, h hanging.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, GPU_IS_LOST = 15 };
enum { SLICE = 's' };

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory;

static const char *cards(void) { return getenv("NVML_CARDS") ? getenv("NVML_CARDS") : "w"; }

int nvmlInitWithFlags(unsigned flags) { return 0; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = strlen(cards());
    return 0;
}

/* A handle is its card's letter. */
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) {
    *card = cards()[index];
    while (*card == 'h') pause();
    return *card == 'l' ? GPU_IS_LOST : 0;
}

int nvmlDeviceGetMaxMigDeviceCount(long card, unsigned *count) {
    *count = card == 'm' ? 7 : 0;
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(long card, unsigned index, long *slice) {
    *slice = SLICE;
    return index == 2 ? 0 : NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo_v2(long card, Memory *memory) {
    if (card == 'm') return NO_PERMISSION;
    if (card == 'u') return NOT_SUPPORTED;
    memory->total = (card == SLICE ? 10ULL : 24ULL) << 30;
    memory->used = 5ULL << 30;
    memory->reserved = 400ULL << 20;
    memory->free = memory->total - memory->used - memory->reserved;
    return 0;
}

int nvmlDeviceGetUtilizationRates(long card, unsigned gpu_and_memory[2]) {
    gpu_and_memory[0] = gpu_and_memory[1] = 75;
    return card == 'm' ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetTemperature(long card, int sensor, unsigned *celsius) {
    *celsius = 61;
    return 0;
}

int nvmlDeviceGetPowerUsage(long card, unsigned *milliwatts) {
    *milliwatts = 70500;
    return 0;
}
