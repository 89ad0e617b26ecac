/* cuBLAS for hollow cards. ggml allocates its workspace once for each handle. */

int cublasCreate_v2(void **handle) {
    static char object;
    *handle = &object;
    return 0;
}
