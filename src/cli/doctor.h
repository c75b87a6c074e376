#pragma once

#include "device/check/check.h"
#include "engine/devices.h"

// The GPU if one was chosen, or else the CPU. It keeps `hardware`.
CheckTarget doctor_target(Hardware *hardware);
