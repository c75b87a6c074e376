// Runs the kernel that an AQL packet names.
#pragma once

#include <hsa/hsa.h>
#include <stdbool.h>

// Whether it is one of the runtimes' own kernels, which copy and fill.
bool dispatch_is_copy(int card, const hsa_kernel_dispatch_packet_t *packet);

// `is_ordered` is false if the hardware could overlap it with the launch before it.
void dispatch(int card, const hsa_kernel_dispatch_packet_t *packet, bool is_ordered);
