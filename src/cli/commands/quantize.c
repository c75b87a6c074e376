// heron quantize: write a model as a GGUF of another type.
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/pool.h"
#include "base/system_cores.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/flags/args.h"
#include "cli/flags/engine_flags.h"
#include "cli/locate.h"
#include "cli/progress.h"

typedef struct {
    Progress progress;
    const char *name;
} Watcher;

static void observe(void *context, uint64_t done, uint64_t total) {
    Watcher *watcher = context;
    progress_show(&watcher->progress, watcher->name, done, total);
}

static bool convert_watched(ConvertRequest request, ConvertResult *result, Error *err) {
    Watcher watcher = {progress_start("writing "), request.output};
    request.observer = observe;
    request.context = &watcher;
    prepare_for_writing();
    const bool ok = convert_model(&request, result, err);
    progress_end_line(&watcher.progress);
    return ok;
}

bool quantize(ConvertRequest request, ConvertResult *result, Error *err) {
    Buffer input = {0}, target = {0};
    bool ok = locate_model(request.input, true, &input, err) &&
              (!request.target || locate_model(request.target, true, &target, err));
    request.input = input.data;
    request.target = target.data;
    request.threads = request.threads > 0 ? request.threads : usable_core_count();
    ok = ok && convert_watched(request, result, err);
    buffer_free(&input);
    buffer_free(&target);
    return ok;
}

bool command_quantize(int argc, char **argv, Error *err) {
    ConvertRequest request = {0};
    const Flag flags[] = {
        {"--imatrix", "FILE", "an importance matrix from llama-imatrix, for less error at the same size", FLAG_TEXT,
         .value = &request.importance},
        {"--target, --target-model-dir", "MODEL", "for a DFlash drafter's folder: the model that it drafts for",
         FLAG_TEXT, .value = &request.target},
        {"-t, --threads", "N", THREADS_HELP, FLAG_INT, &request.threads, -1, MAX_THREADS, NULL},
        {0},
    };
    const Command command = {
        .name = "quantize",
        .operands = "IN OUT TYPE",
        .description =
            "Writes a model, with its MTP head, or a drafter as a GGUF that llama.cpp reads too. IN is a GGUF, a\n"
            "Hugging Face folder or a Hugging Face name. OUT must not exist, and appears whole or not at all.\n"
            "\n"
            "TYPE is " MIX_NAMES ".",
        .examples = "  heron quantize HuggingFaceTB/SmolLM2-1.7B-Instruct smollm2-Q4_K_M.gguf Q4_K_M\n"
                    "  heron quantize model-BF16.gguf model-Q4_K_S.gguf Q4_K_S --imatrix imatrix.gguf\n"
                    "  heron quantize ./dflash dflash-Q8_0.gguf Q8_0 --target model-Q4_K_S.gguf",
        .flags = flags,
        .max_operands = 3,
    };
    const char *operands[MAX_OPERANDS];
    if (!args_parse(&command, argc, argv, operands, err))
        return false;
    if (!operands[2])
        return FAIL(err, ERROR_INVALID, "give IN, OUT and TYPE; see 'heron quantize --help'");
    request.input = operands[0];
    request.output = operands[1];
    ConvertResult result;
    const double start = clock_seconds();
    if (!mix_parse(operands[2], &request.mix, err) || !quantize(request, &result, err))
        return false;
    printf("%s: %s, %s, %.2f bits a weight, in %.1f s\n", request.output, request.mix->name,
           size_text(result.bytes).text, 8 * (double)result.bytes / (double)result.weights, clock_seconds() - start);
    return true;
}
