#pragma once

#include "device/device.h"
#include "device/gpu/driver.h"

// A GPU as a device. The driver must outlive it, and may serve several, as long as one thread uses them at a time.
// `threads` pack its weights.
Device *gpu_open(Driver *driver, int threads, Error *err);
