#include <pthread.h>
#include <strings.h>
#include <unistd.h>

#include "api/boundary.h"
#include "api/library.h"
#include "base/sizes.h"
#include "base/system_memory.h"

enum { BACKEND_ROCM, BACKEND_CUDA, BACKEND_CPU, BACKENDS };
static const char *const NAMES[] = {[BACKEND_ROCM] = "rocm", [BACKEND_CUDA] = "cuda", [BACKEND_CPU] = "cpu"};

const char *heron_backend_name(size_t index) {
    return index < BACKENDS ? NAMES[index] : NULL;
}

// The first look at the GPUs may set a variable, which must not happen while another thread reads one.
static void look_first(void) {
    char gpu[GPU_LABEL_SIZE];
    Error ignored;
    gpu_find(NULL, gpu, &ignored);
}

heron_status backend_find(const char *backend, char gpu[GPU_LABEL_SIZE], heron_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    Error err;
    int index = 0;
    while (backend && index < BACKENDS && strcasecmp(backend, NAMES[index]) != 0)
        index++;
    if (index == BACKENDS) {
        error_set(&err, ERROR_INVALID, "there is no backend named '%s'; there are rocm, cuda and cpu", backend);
        return api_fail(&err, error);
    }
    gpu[0] = '\0';
    if (index == BACKEND_CPU)
        return HERON_OK;
    pthread_once(&once, look_first);
    return gpu_find(backend, gpu, &err) ? HERON_OK : api_fail_as(HERON_ERROR_UNAVAILABLE, err.message, error);
}

heron_status heron_backend_check(const char *backend, heron_error *error) {
    char gpu[GPU_LABEL_SIZE];
    return backend_find(backend, gpu, error);
}

heron_status heron_backend_memory(const char *backend, heron_memory *memory, heron_error *error) {
    Error err;
    if (!sized_check(memory, "heron_memory", &err))
        return api_fail(&err, error);
    char gpu[GPU_LABEL_SIZE];
    const heron_status status = backend_find(backend, gpu, error);
    if (status != HERON_OK)
        return status;
    heron_memory own = {0};
    if (!*gpu) {
        const char *limited_by;
        const uint64_t available = system_memory_available("", &limited_by);
        own.total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
        own.free_bytes = MIN(available, own.total_bytes);
    } else if (!gpu_memory(gpu, &own.total_bytes, &own.free_bytes, &err)) {
        return api_fail(&err, error);
    }
    sized_write(memory, &own, sizeof own);
    return HERON_OK;
}
