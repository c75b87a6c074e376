#pragma once

#include "base/pool.h"
#include "device/device.h"
#include "device/gpu/driver.h"

// A GPU as a device. The pool packs its weights. The driver and the pool must outlive the device, and may serve
// several, as long as one thread uses them at a time.
Device *gpu_open(Driver *driver, Pool *pool, Error *err);
