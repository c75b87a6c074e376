// heron as llama-quantize.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/pool.h"
#include "cli/commands/commands.h"
#include "cli/commands/run/terminal.h"
#include "cli/compat/programs.h"
#include "cli/flags/args.h"

static const char DESCRIPTION[] =
    "This is 'heron quantize' with llama-quantize's arguments. OUT must not exist; by default it is\n"
    "ggml-model-TYPE.gguf beside IN. TYPE, in either case or by llama.cpp's number, is\n" MIX_NAMES ".";

static const char EXAMPLES[] = "  llama-quantize model-BF16.gguf model-Q4_K_M.gguf Q4_K_M\n"
                               "  llama-quantize --imatrix imatrix.gguf --tensor-type attn_v=q8_0 model.gguf Q4_K_S 8";

static const Flag FOREIGN_FLAGS[] = {
    IGNORED("--max-buffer-size", "MIB"),
    NOTED("--keep-split", NULL, "the output is one file"),
    REFUSED("--include-weights, --exclude-weights", "NAME", NULL, "an importance matrix is used whole"),
    REFUSED("--prune-layers", "LIST", NULL, "every layer is written"),
    REFUSED("--override-kv", "KEY", NULL, "a model's metadata is copied as it is"),
    {0},
};

static bool parse_type(const char *text, void *chosen, Error *err) {
    return type_rules_parse_type(slice_of(text), chosen, err);
}

static bool parse_rule(const char *text, void *rules, Error *err) {
    return type_rules_add(rules, slice_of(text), err);
}

static bool parse_rule_file(const char *path, void *rules, Error *err) {
    static const char SPACE[] = " \t\r\n";
    Buffer text = {0};
    bool ok = input_read_file(path, &text, err);
    for (const char *at = buffer_string(&text); ok && at[strspn(at, SPACE)]; at += strcspn(at, SPACE)) {
        at += strspn(at, SPACE);
        ok = type_rules_add(rules, (Slice){at, strcspn(at, SPACE)}, err);
    }
    buffer_free(&text);
    return ok;
}

static bool parse_mix(const char *text, const TypeMix **mix, Error *err) {
    char *end;
    const long number = strtol(text, &end, 10);
    *mix = end != text && !*end ? mix_with_file_type(number) : NULL;
    return *mix || mix_parse(text, mix, err);
}

// IN [OUT] TYPE [THREADS]. `name` holds an OUT that was left out.
static bool read_operands(const char *const *operands, ConvertRequest *request, Buffer *name, Error *err) {
    if (!operands[1])
        return FAIL(err, ERROR_INVALID, "give IN [OUT] TYPE [THREADS]; see 'llama-quantize --help'");
    request->input = operands[0];
    const char *threads = operands[2];
    if (!operands[3] && parse_mix(operands[1], &request->mix, err)) {
        const char *slash = strrchr(request->input, '/');
        buffer_append(name, request->input, slash ? (size_t)(slash + 1 - request->input) : 0);
        buffer_printf(name, "ggml-model-%s.gguf", request->mix->name);
        if (name->failed)
            return FAIL_MEMORY(err);
        request->output = name->data;
    } else {
        // Neither reading fits "model.gguf IQ4_XS 8", and its 8 is no type.
        if (!operands[2] || (!operands[3] && !strpbrk(operands[1], "./") && strspn(operands[2], "0123456789")) ||
            !parse_mix(operands[2], &request->mix, err))
            return false;
        request->output = operands[1];
        threads = operands[3];
    }
    const Flag count = {.kind = FLAG_INT, .value = &request->threads, .minimum = -1, .maximum = MAX_THREADS};
    return !threads || flag_set(&count, threads, err) || FAIL_IN(err, "THREADS");
}

bool llama_quantize(int argc, char **argv, Error *err) {
    const double start = clock_seconds();
    ConvertRequest request = {0};
    TypeRules *rules = &request.rules;
    const Flag flags[] = {
        {"--imatrix", "FILE", "an importance matrix, for less error at the same size", FLAG_TEXT,
         .value = &request.importance},
        {"--allow-requantize", NULL, "take a model that is quantised already, as it always does, with a warning",
         .kind = FLAG_GRANTED},
        {"--pure", NULL, "give every matrix the mix's usual type", FLAG_SWITCH, .value = &rules->pure},
        {"--leave-output-tensor", NULL, "keep output.weight as it is", FLAG_SWITCH, .value = &rules->keeps_output},
        {"--output-tensor-type", "TYPE", "the head's type, such as q8_0", FLAG_CUSTOM, &rules->output,
         .parse = parse_type},
        {"--token-embedding-type", "TYPE", "the embedding's", FLAG_CUSTOM, &rules->embedding, .parse = parse_type},
        {"--tensor-type", "REGEX=TYPE", "the type of the matrices whose names match; may be repeated", FLAG_CUSTOM,
         rules, .parse = parse_rule},
        {"--tensor-type-file", "FILE", "a file of those, with white space between", FLAG_CUSTOM, rules,
         .parse = parse_rule_file},
        {"--dry-run", NULL, "give the size, and write nothing", FLAG_SWITCH, .value = &request.dry_run},
        {0},
    };
    const Command command = {"llama-quantize",
                             "IN [OUT] TYPE [THREADS]",
                             DESCRIPTION,
                             EXAMPLES,
                             flags,
                             FOREIGN_FLAGS,
                             .max_operands = 4,
                             .is_program = true,
                             .print_version = llama_print_version};
    const char *operands[MAX_OPERANDS];
    Buffer name = {0};
    ConvertResult result;
    bool ok = args_parse(&command, argc, argv, operands, err) && read_operands(operands, &request, &name, err);
    const double begun = clock_seconds();
    ok = ok && quantize(request, &result, err);
    if (ok) {
        fprintf(stderr, "%s: quant size  = %8.2f MiB (%.2f BPW)\n", request.output,
                (double)result.tensor_bytes / 0x1p20, 8 * (double)result.tensor_bytes / (double)result.weights);
        printf("\nllama_quantize: quantize time = %8.2f ms\nllama_quantize:    total time = %8.2f ms\n",
               1e3 * (clock_seconds() - begun), 1e3 * (clock_seconds() - start));
    }
    buffer_free(&name);
    type_rules_free(rules);
    return ok;
}
