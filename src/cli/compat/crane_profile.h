#pragma once

#include "device/profile.h"

// Logs Crane's lines after every `passes` passes of a kind, or as often as Crane does if that is not above 0.
void crane_profile_enable(ProfileSettings *settings, long passes);
