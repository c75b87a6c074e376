// The cards' queues: AQL for kernels, and SDMA for copies. One thread watches their doorbells and runs their packets.
#pragma once

#include <linux/kfd_ioctl.h>
#include <stdint.h>

enum { MOST_QUEUES = 1024 }; // as many as a page of doorbells has

// `doorbells` are those of all cards, by the queue's number. Both hold memory_lock, and give 0 or an errno.
int queue_create(struct kfd_ioctl_create_queue_args *request, uint64_t *doorbells);
int queue_destroy(uint32_t id);

// The clock of the cards and of the host alike.
uint64_t nanoseconds_now(void);
