#include "engine/devices.h"

#include <stdio.h>

#include "base/log.h"
#include "base/thread.h"
#include "device/cpu/cpu.h"
#include "device/gpu/choose.h"
#include "device/gpu/gpu.h"
#include "device/profile.h"

// Naming a GPU is an error only on a machine that has others: one command line may serve many machines.
static bool choose_gpu(Hardware *hardware, const EngineOptions *options, Error *err) {
    Buffer reason = {0};
    bool ok = gpu_choose(options->device, &hardware->driver, &reason, err);
    if (!ok && options->device) {
        Driver *other = NULL;
        Error ignored;
        ok = gpu_choose(NULL, &other, &reason, &ignored) && !other;
        if (other)
            other->close(other);
    }
    snprintf(hardware->reason, sizeof hardware->reason, "%s", buffer_string(&reason));
    buffer_free(&reason);
    if (ok && !hardware->driver && (options->device || options->gpu_layers))
        log_line(LOG_WARNING, "there is no GPU, so %s is ignored and the CPU runs",
                 options->device ? "--device" : "--n-gpu-layers");
    return ok;
}

bool hardware_open(Hardware *hardware, const EngineOptions *options, Error *err) {
    *hardware = (Hardware){.threads = options->threads > 0 ? options->threads : physical_core_count(),
                           .profile = options->profile,
                           .unfused_gdn = options->unfused_gdn};
    if (!cpu_kernels_select(options->kernels, &hardware->kernels, err) ||
        (!options->cpu_only && !choose_gpu(hardware, options, err)))
        return false;
    if (hardware->driver)
        snprintf(hardware->name, sizeof hardware->name, "%s", hardware->driver->info.name);
    else
        snprintf(hardware->name, sizeof hardware->name, "CPU %s", hardware->kernels.name);
    return true;
}

void hardware_close(Hardware *hardware) {
    if (hardware->driver)
        hardware->driver->close(hardware->driver);
    hardware->driver = NULL;
}

Device *hardware_new_device(const Hardware *hardware, bool on_gpu, Error *err) {
    Device *device = on_gpu ? gpu_open(hardware->driver, hardware->threads, err)
                            : cpu_open(&hardware->kernels, hardware->threads, err);
    if (!device)
        return NULL;
    device->unfused_gdn = hardware->unfused_gdn;
    return profile_wrap(device, hardware->profile);
}
