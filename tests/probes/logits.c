// logits MODEL [options]: reads token ids as text, and writes every position's logits as float32.
// logits --list: names the kernel sets.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/override_flags.h"
#include "engine/devices.h"
#include "model/model.h"
#include "support/kernel_sets.h"

enum { MAX_TOKENS = 8192, PAGES = MAX_TOKENS / PAGE_TOKENS, ROWS = 100 };

static bool find_kernels(const char *name, CpuKernels *kernels, Error *err) {
    for (int i = 0; name && kernel_set(i, kernels); i++)
        if (strcmp(kernels->name, name) == 0)
            return true;
    return cpu_kernels_select(name, kernels, err);
}

static int read_tokens(int32_t *tokens) {
    char word[16];
    int count = 0;
    while (count < ROWS && scanf("%15s", word) == 1)
        tokens[count++] = (int32_t)strtol(word, NULL, 10);
    return count;
}

static bool write_logits(Model *model, int vocabulary, Error *err) {
    int32_t pages[PAGES], tokens[ROWS];
    for (int i = 0; i < PAGES; i++)
        pages[i] = PAGES - 1 - i;
    Cursor cursor = {0, pages, NO_SLOT, .write_slot = 0};
    Step *step = step_new(PAGES);
    bool ok = step || FAIL_MEMORY(err);
    for (int count; ok && (count = read_tokens(tokens)) > 0;) {
        ok = cursor.position + count <= MAX_TOKENS || FAIL(err, ERROR_LIMIT, "too many tokens");
        if (!ok)
            break;
        step_clear(step);
        step_add_span(step, &cursor, tokens, count);
        for (int row = 0; row < count; row++)
            step_pick(step, row);
        model_submit(model, step, (Selecting){0});
        const float *logits = model_collect(model, err);
        ok = logits && fwrite(logits, sizeof(float) * vocabulary, (size_t)count, stdout) == (size_t)count;
    }
    free(step);
    return ok;
}

int main(int argc, char **argv) {
    CpuKernels kernels = {0};
    if (argc < 2 || strcmp(argv[1], "--list") == 0) {
        for (int i = 0; kernel_set(i, &kernels); i++)
            puts(kernels.name);
        return 0;
    }
    Error err = {0};
    ConfigOverrides overrides = {0};
    const char *kernels_name = NULL, *operands[MAX_OPERANDS];
    const Flag flags[] = {
        {"--kernels", "NAME", "the kernel set (default: the best)", FLAG_TEXT, .value = &kernels_name},
        OVERRIDE_FLAGS(overrides),
        {0},
    };
    const Command command = {"logits", "MODEL",          "Writes the logits of tokens.", "  echo 1 2 | logits MODEL",
                             flags,    .max_operands = 1};
    const bool parsed = args_parse(&command, argc, argv, operands, &err) &&
                        (operands[0] || FAIL(&err, ERROR_INVALID, "MODEL is missing"));
    Checkpoint *checkpoint = parsed ? checkpoint_open_with(operands[0], &overrides, &err) : NULL;
    const bool found = checkpoint && find_kernels(kernels_name, &kernels, &err);
    Hardware hardware = {0};
    const bool opened = found && hardware_open(&hardware, &(EngineOptions){0}, &err);
    hardware.kernels = kernels;
    Device *device = opened ? hardware_new_device(&hardware, hardware.driver, &err) : NULL;
    Model *model = device ? model_load(checkpoint, (Placement){.device = device},
                                       &(ModelLimits){MAX_TOKENS, PAGES, 1, .picks = ROWS}, &err)
                          : NULL;
    const bool ok = model && write_logits(model, checkpoint->config.vocabulary, &err);
    model_free(model);
    if (device)
        device->close(device);
    hardware_close(&hardware);
    checkpoint_close(checkpoint);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
