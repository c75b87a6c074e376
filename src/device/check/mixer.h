// What the checks of attention and GDN share: two sequences go through the op whole and alone, then cut up and side by
// side, then the first resumes from its middle, and then both go by rounds of drafts. Every run must give the same
// bits.
#pragma once

#include "device/check/ops.h"

enum { MIXER_ARRAYS = 4, SECOND_ROWS = 13 }; // the second sequence's length

typedef struct {
    const float *values; // or NULL
    int width;
    bool cached; // the pages hold it, so a row before first_new_position must not use it
} MixerArray;

typedef struct {
    const DeviceBuffer *inputs[MIXER_ARRAYS], *constants[MIXER_ARRAYS];
    DeviceBuffer *state, *rotations, *output;
    Journals journals;
} MixerBuffers;

typedef struct {
    MixerRun run;
    DeviceLimits limits; // those that the op itself needs
    const void *config;
    void (*queue)(Rig *rig, const void *config, const MixerBuffers *buffers);
    MixerArray inputs[MIXER_ARRAYS];    // the first sequence's rows, then the second's
    MixerArray constants[MIXER_ARRAYS]; // one row each
    size_t page_bytes, state_bytes;     // one is 0
    int window;                         // if not 0, the op numbers its pages by the window table
    int rotation_floats;                // of a row
    int journal_floats;                 // of an entry; 0 if the op has no journal
    int width;                          // of the output
    const double *want;
    double error;
} Mixer;

// Random inputs and their reference. It names the rig's subject, and keeps `config`.
Mixer random_gdn_mixer(Rig *rig, const GdnConfig *config, MixerRun run);

// The rig's subject names the op.
void check_mixer(Rig *rig, const Mixer *mixer);
