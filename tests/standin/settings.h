// The stand-in's variables, read again whenever its runtime is initialised.
//
// STANDIN_CARDS   Cards with spaces between them, each a chip and then options after commas:
//                 "gfx1036,integrated,memory=512 gfx1201,pci=0000:03:00.0 sm_90". Memory is in MiB, 16384 by default.
//                 Each library sees its own vendor's, less those that the *_VISIBLE_DEVICES variables hide.
// STANDIN_FAULTS  With spaces between them, and counted from 1:
//                 allocation=N  the Nth allocation of device memory and all later ones find no room
//                 launch=N      the Nth launch of a kernel or a graph is refused
//                 capture=N, instantiate=N  the Nth capture is invalidated, or finds no memory to become a graph
//                 stale=N       from the Nth on, a graph's launch overtakes the work that was queued before it
//                 wait=N        the device is lost at the Nth wait
//                 wrong=KERNEL  that kernel leaves out its first block; "peer_copy" leaves out its last word
//                 refused=KERNEL  that kernel cannot be launched
//                 init=CODE, load=CODE  initialising, or loading kernels, returns that code
//                 version=N     the version that the runtime reports
// STANDIN_COUNTS  A file that gets the counts below at exit, as a JSON object.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_PRETEND_CARDS = 8 };

typedef struct {
    char chip[16], pci[16];
    uint64_t memory;
    bool integrated;
} PretendCard;

typedef struct {
    uint64_t allocation, launch, capture, instantiate, stale, wait, init, load, version; // 0 for none
    char wrong[64], refused[64];
} Faults;

typedef struct {
    uint64_t launches; // made one by one, outside captures
    uint64_t graph_launches;
    uint64_t graph_kernels; // that those ran
    uint64_t captures, graphs, waits, allocations, bytes_to_host, bytes_to_device;
    uint64_t overlaps; // kernels that a card was given while a later one had work of its own to do
} Counts;

typedef struct {
    PretendCard cards[MOST_PRETEND_CARDS];
    int card_count;
    Faults faults;
} Settings;

// Keeps the cards whose chip starts with `prefix`. A misspelt setting aborts.
void settings_read(Settings *settings, const char *prefix);

// Keeps the cards that `list`, such as "1,0", names before its first invalid entry. NULL keeps all.
void settings_keep_visible(Settings *settings, const char *list);

void counts_write(const Counts *counts);
