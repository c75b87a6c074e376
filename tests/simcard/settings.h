// The cards and the options of this run. simcard.py sets them, and describes them.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { MOST_CARDS = 8, FIRST_RENDER_NODE = 128 };

typedef struct {
    uint64_t gpu_id, pool_bytes;
    bool is_rdna4, is_integrated;
} Card;

typedef struct {
    const char *root; // stands for / in the paths of the kernel driver's files
    Card cards[MOST_CARDS];
    int card_count;
    uint64_t copy_delay_ns;
    const char *page_fault_file; // or NULL
    FILE *counts;                // or NULL
    uint64_t sample, sample_from_bytes;
    const char *whole_kernels; // with a comma before and after each
} Settings;

const Settings *settings(void);

int card_with_id(uint64_t gpu_id);
