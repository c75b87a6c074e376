// Every GPU that the system or a runtime knows of, and what stands in the way of each.
#pragma once

#include "device/gpu/discovery/topology.h"
#include "device/gpu/driver.h"
#include "device/gpu/runtimes/runtime.h"

typedef struct {
    const Runtime *runtime; // NULL if none lists it
    char label[16];         // "ROCm0"; empty likewise
    DeviceFacts facts;
    const AmdNode *node; // or NULL
    const char *image;   // NULL if this build has no kernels for it
    bool hidden;         // by a variable, which `problem` names
    Error problem;       // ERROR_NONE if it is usable
} Card;

typedef struct {
    bool loaded;
    Runtime runtime;
    Buffer attempts; // a line for each place that failed
    Error problem;   // of loading or starting it
} RuntimeSearch;

typedef struct {
    RuntimeSearch hip, cuda;
    AmdNode nodes[MOST_GPUS];
    int node_count;
    Card cards[MOST_GPUS];
    int card_count;
} Survey;

// Opens a runtime only if there is a sign of its GPUs, and may then set variables. NULL if out of memory.
Survey *survey_take(void);
void survey_free(Survey *survey);

// An integrated GPU of a laptop or a desktop, which any other GPU would outrun.
bool card_is_small(const Card *card);

// Appends "ROCm0 (AMD Radeon AI PRO R9700, gfx1201, 32.0 GiB)", or as much of that as is known.
void card_describe(const Card *card, Buffer *out);

// Opens a card, which must be usable. The driver does not need the survey afterwards.
Driver *card_open(const Card *from, Error *err);

// A usable card's memory. It loads no kernels, and where Linux keeps count it does not open the card.
bool card_memory(const Card *from, uint64_t *total, uint64_t *available, Error *err);
