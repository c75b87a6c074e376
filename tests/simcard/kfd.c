// The kernel driver, as the HSA runtime meets it. Preloaded, these functions take the place of the C library's and
// libdrm's. Each device is a file in memory, so no real one is ever opened, and the runtime's own mmap works on it.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <hsa/hsa_ext_amd.h>
#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xf86drm.h>

#include "events.h"
#include "memory.h"
#include "queues.h"
#include "report.h"
#include "settings.h"

#define EXPORTED __attribute__((visibility("default")))
#define REAL_FUNCTION(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

// NOLINTBEGIN(performance-no-int-to-ptr): the driver's ABI passes pointers as integers
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the declarations are other libraries'

// Each card's render node, and then /dev/kfd, whose first pages are the doorbells.
enum { KFD = MOST_CARDS, DOORBELL_BYTES = MOST_QUEUES * sizeof(uint64_t) };
static int devices[KFD + 1];
static uint64_t *doorbells;

static void create_devices(void) {
    for (int device = 0; device <= KFD; device++) {
        devices[device] = memfd_create("simulated card", MFD_CLOEXEC);
        if (devices[device] < 0 || ftruncate(devices[device], 1LL << 46) != 0)
            report("cannot make its devices");
    }
    doorbells = mmap(NULL, DOORBELL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, devices[KFD], 0);
}

static int open_device(int device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_devices);
    return fcntl(devices[device], F_DUPFD_CLOEXEC, 0);
}

static bool is_device(int file, int device) {
    struct stat a, b;
    return doorbells && fstat(file, &a) == 0 && fstat(devices[device], &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

// The files of the driver's topology are simcard.py's.
static const char *redirected(const char *path, char room[PATH_MAX]) {
    if (strstr(path, "/sys/devices/virtual/kfd") != path)
        return path;
    snprintf(room, PATH_MAX, "%s%s", settings()->root, path);
    return room;
}

EXPORTED FILE *fopen(const char *path, const char *mode) {
    char room[PATH_MAX];
    return REAL_FUNCTION(fopen)(redirected(path, room), mode);
}

EXPORTED DIR *opendir(const char *path) {
    char room[PATH_MAX];
    return REAL_FUNCTION(opendir)(redirected(path, room));
}

EXPORTED int drmOpenRender(int minor) {
    if (minor >= FIRST_RENDER_NODE && minor < FIRST_RENDER_NODE + settings()->card_count)
        return open_device(minor - FIRST_RENDER_NODE);
    errno = ENOENT;
    return -1;
}

EXPORTED int open(const char *path, int flags, ...) {
    static const char RENDER_NODE[] = "/dev/dri/renderD";
    if (strcmp(path, "/dev/kfd") == 0)
        return open_device(KFD);
    if (strstr(path, RENDER_NODE) == path)
        return drmOpenRender((int)strtol(path + strlen(RENDER_NODE), NULL, 10));
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return REAL_FUNCTION(open)(path, flags, mode);
}

EXPORTED int drmClose(int file) {
    return close(file);
}

// A handle is the address of the card's entry in `devices`.
EXPORTED int amdgpu_device_initialize(int file, uint32_t *major, uint32_t *minor, amdgpu_device_handle *handle) {
    *major = 3;
    *minor = 59;
    for (int card = 0; card < settings()->card_count; card++) {
        *handle = (amdgpu_device_handle)&devices[card];
        if (is_device(file, card))
            return 0;
    }
    return -ENODEV;
}

EXPORTED int amdgpu_device_deinitialize(amdgpu_device_handle handle) {
    return handle ? 0 : -EINVAL;
}

EXPORTED int amdgpu_device_get_fd(amdgpu_device_handle handle) {
    return open_device((int)((int *)handle - devices));
}

EXPORTED const char *amdgpu_get_marketing_name(amdgpu_device_handle handle) {
    return handle ? "Simulated Radeon" : NULL;
}

EXPORTED int amdgpu_query_gpu_info(amdgpu_device_handle handle, struct amdgpu_gpu_info *info) {
    const Card *card = &settings()->cards[(int *)handle - devices];
    *info = (struct amdgpu_gpu_info){.family_id = card->is_rdna4 ? AMDGPU_FAMILY_GC_12_0_0 : AMDGPU_FAMILY_GC_11_0_0,
                                     .ids_flags = card->is_integrated ? AMDGPU_IDS_FLAGS_FUSION : 0,
                                     .gpu_counter_freq = 1000000}; // kHz
    return 0;
}

// The driver hears only of whole pages. This notes the size that was asked for, so that a byte past it is caught.
EXPORTED hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags,
                                                   void **out) {
    __typeof__(&hsa_amd_memory_pool_allocate) allocate =
        dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW | RTLD_NOLOAD), "hsa_amd_memory_pool_allocate");
    const hsa_status_t status = allocate(pool, size, flags, out);
    pthread_mutex_lock(&memory_lock);
    Region *region = status == HSA_STATUS_SUCCESS ? memory_find((uintptr_t)*out) : NULL;
    if (region && region->owner >= 0)
        region->size = size;
    pthread_mutex_unlock(&memory_lock);
    return status;
}

static int list_apertures(struct kfd_ioctl_get_process_apertures_new_args *request) {
    struct kfd_process_device_apertures *apertures = (void *)request->kfd_process_device_apertures_ptr;
    request->num_of_nodes = settings()->card_count;
    for (int card = 0; card < settings()->card_count; card++)
        apertures[card] = (struct kfd_process_device_apertures){
            .lds_base = 1ULL << 48,
            .lds_limit = (1ULL << 48) + UINT32_MAX,
            .scratch_base = 2ULL << 48,
            .scratch_limit = (2ULL << 48) + UINT32_MAX,
            .gpuvm_base = 1 << 16,
            .gpuvm_limit = (1ULL << 47) - 1,
            .gpu_id = settings()->cards[card].gpu_id,
        };
    return 0;
}

// A handle is a Region. Cards use the host's addresses, and the host can reach all their memory, as with a large BAR.
static int allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *request) {
    static uint64_t next_offset = DOORBELL_BYTES;
    const bool is_users = request->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;
    const bool is_own = request->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
    void *bytes = (void *)(is_users ? request->mmap_offset : request->va_addr);
    request->handle =
        (uintptr_t)memory_add(request->va_addr, request->size, bytes, is_own ? card_with_id(request->gpu_id) : -1);
    request->mmap_offset = next_offset;
    next_offset += is_own || is_users ? 0 : request->size;
    return request->handle ? 0 : ENOMEM;
}

static int map_memory(struct kfd_ioctl_map_memory_to_gpu_args *request, bool is_mapped) {
    const uint32_t *ids = (uint32_t *)request->device_ids_array_ptr;
    for (request->n_success = 0; request->n_success < request->n_devices; request->n_success++)
        memory_map((Region *)request->handle, card_with_id(ids[request->n_success]), is_mapped);
    return 0;
}

static int free_memory(const struct kfd_ioctl_free_memory_of_gpu_args *request) {
    memory_remove((Region *)request->handle);
    return 0;
}

static int tell_available(struct kfd_ioctl_get_available_memory_args *request) {
    const int card = card_with_id(request->gpu_id);
    request->available = settings()->cards[card].pool_bytes - memory_used(card);
    return 0;
}

static int tell_time(struct kfd_ioctl_get_clock_counters_args *request) {
    request->gpu_clock_counter = request->cpu_clock_counter = request->system_clock_counter = nanoseconds_now();
    request->system_clock_freq = 1000000000;
    return 0;
}

// Requests are told apart by number alone, since their sizes have grown between versions. Each gives 0 or an errno.
static int answer_with_lock(unsigned number, void *request) {
    switch (number) {
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU):
        return allocate_memory(request);
    case _IOC_NR(AMDKFD_IOC_FREE_MEMORY_OF_GPU):
        return free_memory(request);
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU):
        return map_memory(request, number == _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU));
    case _IOC_NR(AMDKFD_IOC_AVAILABLE_MEMORY):
        return tell_available(request);
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE):
        return queue_create(request, doorbells);
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE):
        return queue_destroy(*(uint32_t *)request);
    default:
        report("unknown request %#x to the kernel driver", number);
    }
}

static int answer(unsigned number, void *request) {
    enum { DEBUGGER_REQUEST = 0x26 }; // which older headers lack
    switch (number) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION):
        *(struct kfd_ioctl_get_version_args *)request = (struct kfd_ioctl_get_version_args){1, 16};
        return 0;
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
        return list_apertures(request);
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS):
        return tell_time(request);
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT):
        return event_create(request);
    case _IOC_NR(AMDKFD_IOC_DESTROY_EVENT):
        return event_destroy(*(uint32_t *)request);
    case _IOC_NR(AMDKFD_IOC_SET_EVENT):
    case _IOC_NR(AMDKFD_IOC_RESET_EVENT):
        event_set(*(uint32_t *)request, number == _IOC_NR(AMDKFD_IOC_SET_EVENT));
        return 0;
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS):
        return event_wait(request);
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE):
        *(int32_t *)request = 0;
        return 0;
    case _IOC_NR(AMDKFD_IOC_SVM): // the runtime tries these two after a page fault
    case DEBUGGER_REQUEST:
        return EINVAL;
    case _IOC_NR(AMDKFD_IOC_ACQUIRE_VM):
    case _IOC_NR(AMDKFD_IOC_GET_TILE_CONFIG):
    case _IOC_NR(AMDKFD_IOC_SET_MEMORY_POLICY):
    case _IOC_NR(AMDKFD_IOC_SET_SCRATCH_BACKING_VA):
    case _IOC_NR(AMDKFD_IOC_SET_TRAP_HANDLER):
    case _IOC_NR(AMDKFD_IOC_UPDATE_QUEUE):
    case _IOC_NR(AMDKFD_IOC_SET_CU_MASK):
        return 0;
    default:
        pthread_mutex_lock(&memory_lock);
        const int error = answer_with_lock(number, request);
        pthread_mutex_unlock(&memory_lock);
        return error;
    }
}

EXPORTED int ioctl(int file, unsigned long command, ...) {
    va_list arguments;
    va_start(arguments, command);
    void *request = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(command) != AMDKFD_IOCTL_BASE || !is_device(file, KFD))
        return REAL_FUNCTION(ioctl)(file, command, request);
    const int error = answer(_IOC_NR(command), request);
    errno = error;
    return error ? -1 : 0;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// NOLINTEND(performance-no-int-to-ptr)
