// The choices among kernels that give the same bits, and whose speed only the card can tell.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// In the order that they are tuned. Fusion is first, so that the later ones' kernels are tried with it.
typedef enum {
    KNOB_FUSION,
    KNOB_BLOCK_ROWS,
    KNOB_FEW_ROWS,
    KNOB_SHARED_KV,
    KNOB_GDN_COLUMNS,
    KNOB_GRAPHS,
    KNOB_COUNT,
} Knob;

enum { MAX_KNOB_VALUES = 4 };

typedef struct {
    const char *name;
    int count;
    int values[MAX_KNOB_VALUES]; // the first is the plain one, which the others' bits are compared with
} KnobInfo;

extern const KnobInfo KNOBS[KNOB_COUNT];

typedef struct {
    int of[KNOB_COUNT];
} Variants;

Variants variants_plain(void);
// What is estimated to be fastest on a chip.
Variants variants_default(const char *chip);

// As "block_rows=256,few_rows=64,...".
void variants_write(const Variants *variants, Buffer *out);
// Changes `variants` by a list of such settings, among which may be "plain" and "default".
bool variants_parse(const char *text, const char *chip, Variants *variants, Error *err);
