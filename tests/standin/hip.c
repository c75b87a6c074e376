// The stand-in as libamdhip64.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"

void vendor_settings(Settings *settings) {
    settings_read(settings, "gfx");
    settings_keep_visible(settings, getenv("ROCR_VISIBLE_DEVICES"));
    settings_keep_visible(settings, getenv("HIP_VISIBLE_DEVICES") ?: getenv("CUDA_VISIBLE_DEVICES"));
}

#define EXPORT_FOR_HIP(name, parameters, arguments, hip, cuda) EXPORT_CALL(hip, name, parameters, arguments)
COMMON_CALLS(EXPORT_FOR_HIP)

EXPORT_CALL(hipDeviceEnablePeerAccess, enable_peer, (int peer, unsigned flags), (peer, flags))
EXPORT_CALL(hipMemcpyPeerAsync, copy_between,
            (void *to, int to_card, const void *from, int from_card, size_t bytes, void *stream),
            (to, to_card, from, from_card, bytes, stream))

EXPORT(int hipRuntimeGetVersion(int *version)) {
    *version = reported_version(71500000);
    return SUCCESS;
}

EXPORT(const char *hipGetErrorName(int code)) {
    static _Thread_local char name[64];
    snprintf(name, sizeof name, "hipError%s", code_name(code) ?: "Unknown");
    return name;
}

EXPORT(int hipSetDevice(int ordinal)) {
    return make_current(ordinal);
}

EXPORT(int hipSetDeviceFlags(unsigned flags)) {
    return set_wait_flags(current_card(), flags);
}

EXPORT(int hipGetDevicePropertiesR0600(void *out, int ordinal)) {
    enum { SIZE = 1472, NAME = 0, MEMORY = 288, INTEGRATED = 396, CHIP = 1160 };
    const PretendCard *card = card_at(ordinal);
    if (!card)
        return INVALID_DEVICE;
    char *properties = memset(out, 0, SIZE);
    snprintf(properties + NAME, 256, "Stand-in Radeon");
    snprintf(properties + CHIP, 256, "%s:xnack-", card->chip);
    memcpy(properties + MEMORY, &card->memory, sizeof card->memory);
    memcpy(properties + INTEGRATED, &(int){card->integrated}, sizeof(int));
    return SUCCESS;
}
