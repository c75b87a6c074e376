#include "device/gpu/variants.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"

const KnobInfo KNOBS[KNOB_COUNT] = {
    // Whether the last block to arrive does the work of the next launch.
    [KNOB_FUSION] = {"fusion", 2, {0, 1}},
    // The most rows in a block of matmul_many.h. With 0, matmul_few.h does everything.
    [KNOB_BLOCK_ROWS] = {"block_rows", 4, {0, 64, 128, 256}},
    // The most rows that matmul_few.h takes through one reading of the weights.
    [KNOB_FEW_ROWS] = {"few_rows", 4, {16, 32, 48, 64}},
    // The fewest waves that a span must give attend_sharing.h for that to take it. With 0, it takes none.
    [KNOB_SHARED_KV] = {"shared_kv", 4, {0, 1, 512, 2048}},
    // The columns of a GDN state that a lane has.
    [KNOB_GDN_COLUMNS] = {"gdn_columns", 3, {1, 2, 4}},
    // Whether launches are replayed as graphs, where the driver can.
    [KNOB_GRAPHS] = {"graphs", 2, {0, 1}},
};

Variants variants_plain(void) {
    Variants variants;
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        variants.of[knob] = KNOBS[knob].values[0];
    return variants;
}

// RDNA3's matrix instruction is slow enough that, from three tiles on, it pays to unpack weights only once.
Variants variants_default(const char *chip) {
    return (Variants){{
        [KNOB_FUSION] = 1,
        [KNOB_BLOCK_ROWS] = 256,
        [KNOB_FEW_ROWS] = strncmp(chip, "gfx11", strlen("gfx11")) == 0 ? 32 : 64,
        [KNOB_SHARED_KV] = 512,
        [KNOB_GDN_COLUMNS] = 4,
        [KNOB_GRAPHS] = 1,
    }};
}

void variants_write(const Variants *variants, Buffer *out) {
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        buffer_printf(out, "%s%s=%d", knob ? "," : "", KNOBS[knob].name, variants->of[knob]);
}

static bool is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && strncmp(text, word, length) == 0;
}

static bool parse_setting(const char *text, size_t length, Variants *variants, Error *err) {
    Buffer known = {0};
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        for (int i = 0; i < KNOBS[knob].count; i++) {
            char setting[32];
            snprintf(setting, sizeof setting, "%s=%d", KNOBS[knob].name, KNOBS[knob].values[i]);
            if (is_word(text, length, setting)) {
                variants->of[knob] = KNOBS[knob].values[i];
                buffer_free(&known);
                return true;
            }
            buffer_printf(&known, i ? "|%s" : ", %s", i ? strchr(setting, '=') + 1 : setting);
        }
    error_set(err, ERROR_INVALID, "unknown variant '%.*s'; there are default, plain%s", (int)length, text,
              buffer_string(&known));
    buffer_free(&known);
    return false;
}

bool variants_parse(const char *text, const char *chip, Variants *variants, Error *err) {
    for (size_t length; *(text += strspn(text, ", ")); text += length) {
        length = strcspn(text, ", ");
        if (is_word(text, length, "plain"))
            *variants = variants_plain();
        else if (is_word(text, length, "default"))
            *variants = variants_default(chip);
        else if (!parse_setting(text, length, variants, err))
            return false;
    }
    return true;
}
