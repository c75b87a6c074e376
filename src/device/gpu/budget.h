#pragma once

#include "device/gpu/survey.h"

// Fills in how much heron may allocate on a card, of which its runtime says `available` bytes are free.
void budget_memory(const Card *card, uint64_t available, GpuInfo *info);
