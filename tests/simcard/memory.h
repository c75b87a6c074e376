// The memory that cards can reach, and the checks on its use.
//
// Memory that was never written is found by its effects, since kernels rightly load padding that they then drop. The
// card keeps two *worlds*, which differ only in what fresh memory holds: NaN in the real one, and something else in its
// twin. Whatever differs between them depends on fresh memory, and may not decide a branch or an address, nor reach the
// host as a result.
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "isa.h"

enum { REAL, TWIN, WORLDS };

// An allocation, or a workgroup's LDS or scratch.
typedef struct {
    uint64_t start, size;
    uint8_t *bytes[WORLDS];            // the same twice for the host's memory
    uint32_t *last_write, *first_read; // a time (wave.h) for each byte; NULL for the host's memory
    bool was_stored_to;                // by any kernel. Until then, reads are not recorded, which spares the weights.
    int owner;                         // a card, or -1 for the host
    uint32_t mapped_to;                // a bit for each card
    uint64_t reserved;                 // the size in whole pages
    Instruction **program;             // for each word, once it has run as code; or NULL
} Region;

// Held while a queue runs a packet, and around each of the functions below.
extern pthread_mutex_t memory_lock;

// `bytes` is where the host has it, or will. Gives NULL if the owner's pool is full.
Region *memory_add(uint64_t start, uint64_t size, void *bytes, int owner);
void memory_map(Region *region, int card, bool is_mapped);
void memory_remove(Region *region);
uint64_t memory_used(int card);

// NULL if no allocation has the address.
Region *memory_find(uint64_t address);

// Reports a range that does not lie within one allocation that is mapped to the card.
Region *memory_reach(int card, uint64_t address, uint64_t size);
void *memory_real_bytes(int card, uint64_t address, uint64_t size);

void memory_copy(int card, uint64_t to, uint64_t from, uint64_t size);
void memory_fill(int card, uint64_t to, uint32_t word, uint64_t size);

// For bytes that the host has stored straight into a card's memory, as HIP does with a graph's arguments.
void memory_accept_from_host(int card, uint64_t address, uint64_t size);

// The memory that lasts as long as a workgroup, as that finds it. Its addresses start at 0.
typedef enum { LOCAL_LDS, LOCAL_SCRATCH, LOCAL_KINDS } Local;
Region *memory_fresh_local(Local kind, uint32_t size);

// Bytes on their way to the host may be fresh, as the end of a page of keys is, but not computed from fresh ones.
void memory_check_result(const uint8_t *real, const uint8_t *twin, size_t size);

// How many copies the host has made to the cards.
uint64_t memory_uploads(void);

// Whether the card now only counts: see `sample` in simcard.py.
bool memory_is_sampling(void);
