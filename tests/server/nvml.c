/* A stand-in for NVML with two cards. The second, like a MIG parent, hides its memory. */

int nvmlInitWithFlags(unsigned flags) { return 0; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 2;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    *handle = index + 1;
    return 0;
}

int nvmlDeviceGetMemoryInfo(long handle, unsigned long long total_free_used[3]) {
    if (handle == 2) return 4; /* NVML_ERROR_NO_PERMISSION */
    total_free_used[0] = 24ULL << 30;
    total_free_used[1] = 19ULL << 30;
    total_free_used[2] = 5ULL << 30;
    return 0;
}
