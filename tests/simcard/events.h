// The kernel driver's events, through which the runtime sleeps until a signal changes or a card faults.
#pragma once

#include <linux/kfd_ioctl.h>
#include <stdbool.h>
#include <stdint.h>

// Creating, destroying and waiting for events each give 0 or an errno.
int event_create(struct kfd_ioctl_create_event_args *request);
int event_destroy(uint32_t id);
int event_wait(struct kfd_ioctl_wait_events_args *request);

void event_set(uint32_t id, bool is_set);
void event_raise_page_fault(uint64_t gpu_id, uint64_t address);
