// The stand-in as libcuda. A context is its card's address.
#include <stdio.h>
#include <stdlib.h>

#include "calls.h"

void vendor_settings(Settings *settings) {
    settings_read(settings, "sm_");
    settings_keep_visible(settings, getenv("CUDA_VISIBLE_DEVICES"));
}

#define EXPORT_FOR_CUDA(name, parameters, arguments, hip, cuda) EXPORT_CALL(cuda, name, parameters, arguments)
COMMON_CALLS(EXPORT_FOR_CUDA)

EXPORT(int cuDriverGetVersion(int *version)) {
    *version = reported_version(13000);
    return SUCCESS;
}

EXPORT(int cuGetErrorName(int code, const char **name)) {
    *name = code_name(code);
    return *name ? SUCCESS : INVALID_VALUE;
}

EXPORT(int cuDeviceGet(int *device, int ordinal)) {
    *device = ordinal;
    return card_at(ordinal) ? SUCCESS : INVALID_DEVICE;
}

EXPORT(int cuDeviceGetName(char *name, int size, int device)) {
    snprintf(name, size, "Stand-in GeForce");
    return card_at(device) ? SUCCESS : INVALID_DEVICE;
}

EXPORT(int cuDeviceTotalMem_v2(size_t *bytes, int device)) {
    const PretendCard *card = card_at(device);
    if (!card)
        return INVALID_DEVICE;
    *bytes = card->memory;
    return SUCCESS;
}

EXPORT(int cuDeviceGetAttribute(int *value, int attribute, int device)) {
    const PretendCard *card = card_at(device);
    if (!card)
        return INVALID_DEVICE;
    const int capability = (int)strtol(card->chip + 3, NULL, 10);
    *value = attribute == 18 ? card->integrated : attribute == 75 ? capability / 10 : capability % 10;
    return attribute == 18 || attribute == 75 || attribute == 76 ? SUCCESS : INVALID_VALUE;
}

EXPORT(int cuDevicePrimaryCtxSetFlags_v2(int device, unsigned flags)) {
    return set_wait_flags(device, flags);
}

EXPORT(int cuDevicePrimaryCtxRetain(void **context, int device)) {
    *context = (void *)card_at(device);
    return *context ? SUCCESS : INVALID_DEVICE;
}

EXPORT(int cuDevicePrimaryCtxRelease_v2(int device)) {
    return card_at(device) ? SUCCESS : INVALID_DEVICE;
}

static int ordinal_of(const void *context) {
    return context ? (int)((const PretendCard *)context - card_at(0)) : -1;
}

EXPORT(int cuCtxSetCurrent(void *context)) {
    return make_current(ordinal_of(context));
}

EXPORT_CALL(cuCtxEnablePeerAccess, enable_peer, (void *peer, unsigned flags), (ordinal_of(peer), flags))
EXPORT_CALL(cuMemcpyPeerAsync, copy_between,
            (void *to, void *to_context, const void *from, void *from_context, size_t bytes, void *stream),
            (to, ordinal_of(to_context), from, ordinal_of(from_context), bytes, stream))

EXPORT(int cuModuleLoadDataEx(void **out, const void *image, unsigned count, const int *options, void **values)) {
    enum { ERROR_LOG = 5, ERROR_LOG_SIZE = 6 };
    const int code = cuModuleLoadData(out, image);
    if (code && count == 2 && options[0] == ERROR_LOG && options[1] == ERROR_LOG_SIZE)
        snprintf(values[0], (uintptr_t)values[1], "ptxas fatal: a pretend failure\n");
    return code;
}
