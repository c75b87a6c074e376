// heron as llama-bench.
#include "cli/compat/llama_bench.h"

#include <string.h>

#include "cli/compat/programs.h"
#include "cli/flags/engine_flags.h"
#include "cli/flags/hub_flags.h"
#include "cli/locate.h"

static const char DESCRIPTION[] =
    "This is 'heron bench' with llama-bench's flags and output. It times the forward pass alone.\n"
    "The flags from -m to -ts take comma lists and may be repeated; every combination runs. Numbers may\n"
    "be ranges: 1-4, 0-4096+1024, 1-16*2.";

static const char EXAMPLES[] = "  llama-bench -m model.gguf -p 512 -n 128 -d 0,8192\n"
                               "  llama-bench -m model.gguf -sm layer,tensor -ts 1/1 -o json";

static const Flag FOREIGN_FLAGS[] = {
    IGNORED("-b, --batch-size, -ub, --ubatch-size, -fa, --flash-attn, --cpu-strict, --poll, -nkvo, --no-kv-offload, "
            "-lm, --load-mode, -lzm, --lazy-mode, -mmp, --mmap, -dio, --direct-io, -ot, --override-tensor, -nopo, "
            "--no-op-offload, --no-host, --repack, -fitt, --fit-target, -fitc, --fit-ctx",
            "N"),
    IGNORED("-v, --verbose, --progress, --no-warmup", NULL),
    NOTED("-C, --cpu-mask, --numa, --prio", "N", "choose heron's cores and priority with taskset, numactl and nice"),
    NOTED("--delay", "N", "each test follows the last at once"),
    REFUSED("-embd, --embeddings", "N", "0", "heron times prompts and replies, not embeddings"),
    REFUSED("-rpc, --rpc", "SERVERS", NULL, "heron runs on this machine alone"),
    {0},
};

// heron's flag for each axis, and the value that leaves it to heron.
static const struct {
    const char *flag, *unset;
} AXIS_FLAGS[AXES] = {
    [AXIS_GPU_LAYERS] = {"-ngl", "-1"}, [AXIS_KEY_TYPE] = {"-ctk", ""},       [AXIS_VALUE_TYPE] = {"-ctv", ""},
    [AXIS_MAIN_GPU] = {"-mg", ""},      [AXIS_SPLIT_MODE] = {"-sm", ""},      [AXIS_DEVICES] = {"-dev", "auto"},
    [AXIS_TENSOR_SPLIT] = {"-ts", "0"}, [AXIS_CPU_EXPERTS] = {"-ncmoe", "0"},
};

// Entries that each end in a NUL.
typedef struct {
    Buffer text;
    int count;
} Words;

typedef struct {
    Words models, axes[AXES];
    Words repositories;
    HubOptions hub;
    BenchPlan plan;
    ConfigOverrides overrides;
    LlamaReport report;
} Request;

static const char *word_at(const Words *words, int index) {
    const char *word = words->text.data;
    for (; index; index--)
        word += strlen(word) + 1;
    return word;
}

static bool parse_words(const char *text, void *value, Error *err) {
    Words *words = value;
    do {
        const size_t length = strcspn(text, ",");
        if (!length || words->count++ == MAX_VALUES)
            return FAIL(err, ERROR_INVALID, "expected up to %d values, with one comma between", MAX_VALUES);
        buffer_printf(&words->text, "%.*s%c", (int)length, text, '\0');
        text += length;
    } while (*text++);
    return !words->text.failed || FAIL_MEMORY(err);
}

static bool parse_layers(const char *text, void *words, Error *err) {
    if (strcmp(text, "all") == 0 || strcmp(text, "auto") == 0)
        text = "-1";
    Numbers numbers = {.lowest = -1, .highest = 1 << 20};
    bool ok = bench_parse_numbers(text, &numbers, err);
    for (int i = 0; ok && i < numbers.count; i++) {
        char word[16];
        snprintf(word, sizeof word, "%d", numbers.values[i]);
        ok = parse_words(word, words, err);
    }
    return ok;
}

static bool parse_pair(const char *text, void *value, Error *err) {
    Numbers *pairs = value;
    const int before = pairs->count;
    return bench_parse_numbers(text, pairs, err) &&
           (pairs->count == before + 2 || FAIL(err, ERROR_INVALID, "expected PROMPT,GENERATED, not '%s'", text));
}

static bool parse_format(const char *text, void *value, Error *err) {
    static const char *const NAMES[FORMATS] = {"none", "md", "csv", "json", "jsonl", "sql"};
    for (Format format = 0; format < FORMATS; format++)
        if (strcmp(text, NAMES[format]) == 0) {
            *(Format *)value = format;
            return true;
        }
    return FAIL(err, ERROR_INVALID, "expected md, csv, json, jsonl, sql or none, not '%s'", text);
}

// Through heron's own flags, whose lists have commas where these have slashes. `texts` outlive the plan.
static bool apply_settings(const char *const *settings, BenchPlan *plan, ConfigOverrides *overrides, Buffer *texts,
                           Error *err) {
    const Flag flags[] = {DEVICE_FLAGS(plan->engine), OVERRIDE_FLAGS(*overrides), {0}};
    for (Axis axis = 0; axis < AXES; axis++) {
        if (!settings[axis] || strcmp(settings[axis], AXIS_FLAGS[axis].unset) == 0)
            continue;
        for (const char *at = settings[axis]; *at; at++)
            buffer_append(&texts[axis], *at == '/' || *at == ';' ? "," : at, 1);
        const char *name = AXIS_FLAGS[axis].flag;
        if (!flag_set(flag_find(flags, name, strlen(name)), buffer_string(&texts[axis]), err))
            return FAIL_IN(err, "%s", name);
    }
    return true;
}

// Tries each value of this axis and the later ones. Without a model it only checks them.
static bool sweep(Request *request, Axis axis, const char *name, const char *path, Error *err) {
    if (axis < AXES) {
        const Words *values = &request->axes[axis];
        bool ok = true;
        for (int i = 0; ok && i < MAX(1, values->count); i++) {
            request->report.settings[axis] = word_at(values, i);
            ok = sweep(request, axis + 1, name, path, err);
        }
        return ok;
    }
    BenchPlan plan = request->plan;
    ConfigOverrides overrides = request->overrides;
    Buffer texts[AXES] = {0};
    const bool ok = apply_settings(request->report.settings, &plan, &overrides, texts, err) &&
                    (!path || bench_checkpoint(&plan, name, checkpoint_open_with(path, &overrides, err),
                                               &request->report.report, err));
    for (Axis each = 0; each < AXES; each++)
        buffer_free(&texts[each]);
    return ok;
}

static bool bench_model(Request *request, const char *name, Error *err) {
    Buffer path = {0};
    const bool ok = locate_model(name, true, &path, err) && sweep(request, 0, name, path.data, err);
    buffer_free(&path);
    return ok;
}

static bool carry_out(Request *request, Error *err) {
    if (!request->models.count && !request->repositories.count)
        return FAIL(err, ERROR_INVALID, "name a model with -m; see 'llama-bench --help'");
    request->report.shows_threads = request->plan.threads.count;
    bench_plan_finish(&request->plan);
    bool ok = sweep(request, 0, NULL, NULL, err);
    for (int i = 0; ok && i < request->models.count; i++)
        ok = bench_model(request, word_at(&request->models, i), err);
    for (int i = 0; ok && i < request->repositories.count; i++) {
        Buffer name = {0};
        request->hub.repository = word_at(&request->repositories, i);
        ok = hub_flags_model(&request->hub, &name, err) && bench_model(request, name.data, err);
        buffer_free(&name);
    }
    return ok;
}

bool llama_bench(int argc, char **argv, Error *err) {
    Request request = {.plan = BENCH_PLAN_UNSET, .report = {{.add = llama_report_add}, .out = FORMAT_MARKDOWN}};
    BenchPlan *plan = &request.plan;
    Words *axes = request.axes;
    plan->skips_ceilings = true;
    const Flag flags[] = {
        {"-m, --model", "MODEL", "a model to measure", FLAG_CUSTOM, &request.models, .parse = parse_words},
        {"-hf, -hfr, --hf-repo", "OWNER/REPO[:TAG]", "one on the Hugging Face hub", FLAG_CUSTOM, &request.repositories,
         .parse = parse_words},
        BENCH_SIZE_FLAGS(*plan),
        {"-t, --threads", "N", THREADS_HELP, FLAG_CUSTOM, &plan->threads, .parse = bench_parse_numbers},
        {"-ngl, --n-gpu-layers", "N", "layers on the GPU (default: -1, all)", FLAG_CUSTOM, &axes[AXIS_GPU_LAYERS],
         .parse = parse_layers},
        {"-ncmoe, --n-cpu-moe", "N", "first layers whose experts stay on the CPU (default: 0)", FLAG_CUSTOM,
         &axes[AXIS_CPU_EXPERTS], .parse = parse_layers},
        {"-ctk, --cache-type-k", "TYPE", "keep keys as f16 or q8_0 (default: f16)", FLAG_CUSTOM, &axes[AXIS_KEY_TYPE],
         .parse = parse_words},
        {"-ctv, --cache-type-v", "TYPE", "the type of values", FLAG_CUSTOM, &axes[AXIS_VALUE_TYPE],
         .parse = parse_words},
        {"-dev, --device", "NAME/NAME", "the GPUs to use, or none (default: auto)", FLAG_CUSTOM, &axes[AXIS_DEVICES],
         .parse = parse_words},
        {"-sm, --split-mode", "MODE", "how to divide the model among them: none, layer or tensor (default: layer)",
         FLAG_CUSTOM, &axes[AXIS_SPLIT_MODE], .parse = parse_words},
        {"-mg, --main-gpu", "N", "the one with the output head (default: the last)", FLAG_CUSTOM, &axes[AXIS_MAIN_GPU],
         .parse = parse_words},
        {"-ts, --tensor-split", "N/N", "each one's share", FLAG_CUSTOM, &axes[AXIS_TENSOR_SPLIT], .parse = parse_words},
        {"-pg", "PROMPT,GENERATED", "also time a prompt and a generation together; may be repeated", FLAG_CUSTOM,
         &plan->pairs, .parse = parse_pair},
        BENCH_REPETITIONS_FLAG(*plan),
        {"-o, --output", "FORMAT", "md, csv, json, jsonl or sql (default: md)", FLAG_CUSTOM, &request.report.out,
         .parse = parse_format},
        {"-oe, --output-err", "FORMAT", "the same, to standard error (default: none)", FLAG_CUSTOM,
         &request.report.aside, .parse = parse_format},
        HUB_FLAGS(request.hub),
        DEVICE_FLAGS(plan->engine),
        OVERRIDE_FLAGS(request.overrides),
        {0},
    };
    const Command command = {"llama-bench", "-m MODEL",    DESCRIPTION,        EXAMPLES,
                             flags,         FOREIGN_FLAGS, .is_program = true, .print_version = llama_print_version};
    const char *operands[MAX_OPERANDS];
    const bool ok = args_parse(&command, argc, argv, operands, err) && carry_out(&request, err);
    llama_report_end(&request.report);
    buffer_free(&request.models.text);
    buffer_free(&request.repositories.text);
    for (Axis axis = 0; axis < AXES; axis++)
        buffer_free(&axes[axis].text);
    return ok;
}
