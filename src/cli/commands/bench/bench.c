// heron bench's command line, which has llama-bench's flags.
#include "cli/commands/bench/bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/flags/args.h"
#include "cli/flags/engine_flags.h"
#include "cli/locate.h"
#include "model/random_model.h"

typedef struct {
    ModelShape values[MAX_VALUES];
    int count;
} Shapes;

typedef struct {
    Buffer models; // separated by commas
    Shapes shapes;
    const char *save_path;
    ConfigOverrides overrides;
    BenchPlan plan;
} Request;

static bool read_number(const char **text, long lowest, long highest, long *out) {
    char *end;
    *out = strtol(*text, &end, 10);
    const bool ok = end != *text && *out >= lowest && *out <= highest;
    *text = end;
    return ok;
}

bool bench_parse_numbers(const char *text, void *value, Error *err) {
    Numbers *list = value;
    const char *at = text;
    do {
        long first = 0, last = 0, step = 1, factor = 1;
        bool ok = read_number(&at, list->lowest, list->highest, &first);
        last = first;
        if (ok && *at == '-') {
            at++;
            ok = read_number(&at, first, list->highest, &last);
        }
        if (ok && *at == '+') {
            at++;
            ok = read_number(&at, 1, list->highest, &step);
        } else if (ok && *at == '*') {
            at++;
            step = 0;
            ok = first > 0 && read_number(&at, 2, list->highest, &factor);
        }
        if (!ok || (*at && *at != ','))
            return FAIL(err, ERROR_INVALID, "expected numbers or ranges from %d to %d, not '%s'", list->lowest,
                        list->highest, text);
        for (long number = first; number <= last; number = number * factor + step) {
            if (list->count == MAX_VALUES)
                return FAIL(err, ERROR_LIMIT, "more than %d values", MAX_VALUES);
            list->values[list->count++] = (int)number;
        }
    } while (*at++);
    return true;
}

static bool parse_models(const char *text, void *value, Error *err) {
    Buffer *models = value;
    buffer_printf(models, "%s%s", models->length ? "," : "", text);
    return !models->failed || FAIL_MEMORY(err);
}

static bool parse_shapes(const char *text, void *value, Error *err) {
    Shapes *list = value;
    do {
        const size_t length = strcspn(text, ",");
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)length, text);
        if (list->count == MAX_VALUES)
            return FAIL(err, ERROR_LIMIT, "more than %d values", MAX_VALUES);
        if (!shape_parse(name, &list->values[list->count++], err))
            return false;
        text += length;
    } while (*text++);
    return true;
}

static bool parse_format(const char *text, void *value, Error *err) {
    const bool json = strcmp(text, "json") == 0;
    ((BenchReport *)value)->add = json ? report_add_json : report_add_row;
    return json || strcmp(text, "md") == 0 || FAIL(err, ERROR_INVALID, "expected md or json, not '%s'", text);
}

static void default_to(Numbers *list, int value) {
    if (!list->count)
        list->values[list->count++] = value;
}

void bench_plan_finish(BenchPlan *plan) {
    default_to(&plan->prompts, 512);
    default_to(&plan->generations, 128);
    default_to(&plan->rows, 1);
    default_to(&plan->depths, 0);
    default_to(&plan->threads, 0);
    engine_options_from_environment(&plan->engine);
}

static bool bench_models(Request *request, BenchReport *report, Error *err) {
    bool ok = true;
    for (char *rest = request->models.data; ok && rest;) {
        const char *name = strsep(&rest, ",");
        Buffer path = {0};
        ok = locate_model(name, true, &path, err) &&
             bench_checkpoint(&request->plan, name, checkpoint_open_with(path.data, &request->overrides, err), report,
                              err);
        buffer_free(&path);
    }
    for (int i = 0; ok && i < request->shapes.count; i++) {
        const ModelShape *shape = &request->shapes.values[i];
        char name[64];
        snprintf(name, sizeof name, "%s:%s", shape->size->name, shape->mix->name);
        ok = bench_checkpoint(&request->plan, name, random_model_open(shape, &request->overrides, err), report, err);
    }
    return ok;
}

static bool carry_out(Request *request, BenchReport *report, Error *err) {
    if (request->save_path) {
        prepare_for_writing();
        return request->shapes.count == 1 && !request->models.length
                   ? random_model_save(&request->shapes.values[0], request->save_path, err)
                   : FAIL(err, ERROR_INVALID, "--save needs one --shape, and no other model");
    }
    if (!request->models.length && !request->shapes.count)
        return FAIL(err, ERROR_INVALID, "name a model or a --shape; see 'heron bench --help'");
    bench_plan_finish(&request->plan);
    return bench_models(request, report, err);
}

bool command_bench(int argc, char **argv, Error *err) {
    if (argc > 1 && strcmp(argv[1], "gdn") == 0)
        return bench_gdn(argc - 1, argv + 1, err);
    if (argc > 1 && strcmp(argv[1], "topk") == 0)
        return bench_topk(argc - 1, argv + 1, err);
    Request request = {.plan = BENCH_PLAN_UNSET};
    BenchPlan *plan = &request.plan;
    BenchReport report = {.add = report_add_row};
    const Flag flags[] = {
        {"-m, --model", "MODEL", "a model to measure", FLAG_CUSTOM, &request.models, .parse = parse_models},
        {"--shape", "SIZE:TYPE", "measure random weights of a released size, such as qwen3.8-27b:Q4_K_M", FLAG_CUSTOM,
         &request.shapes, .parse = parse_shapes},
        {"--save", "FILE", "write that model as a GGUF, and time nothing", FLAG_TEXT, .value = &request.save_path},
        BENCH_SIZE_FLAGS(*plan),
        {"--rows", "N", "rows in each step of a generation, all with logits (default: 1)", FLAG_CUSTOM, &plan->rows,
         .parse = bench_parse_numbers},
        {"--apart", NULL, "give each of those rows its own sequence, as several users would", FLAG_SWITCH,
         .value = &plan->apart},
        {"-t, --threads", "N", THREADS_HELP, FLAG_CUSTOM, &plan->threads, .parse = bench_parse_numbers},
        BENCH_REPETITIONS_FLAG(*plan),
        {"-o, --output", "md|json", "a Markdown table, or JSON with llama-bench's field names (default: md)",
         FLAG_CUSTOM, &report, .parse = parse_format},
        DEVICE_FLAGS(plan->engine),
        OVERRIDE_FLAGS(request.overrides),
        {0},
    };
    const Command command = {
        .name = "bench",
        .operands = "MODEL",
        .description = "Measures prefill (pp) and decode (tg) in tokens a second, as llama-bench does: the forward\n"
                       "pass alone, without tokenising or sampling. It also gives the share reached of the device's\n"
                       "measured bandwidth (tg) or int8 rate (pp).\n\n"
                       "-m, --shape, -p, -n, --rows, -d and -t take comma lists and may be repeated; every\n"
                       "combination runs. Numbers may be ranges: 1-4, 0-4096+1024, 1-16*2. HERON_KERNELS=avx2 picks a\n"
                       "lower kernel set, and HERON_PROF=1 gives the time by op.\n\n"
                       "'heron bench gdn' and 'heron bench topk' time single ops, and have their own --help.",
        .examples = "  heron bench model.gguf\n"
                    "  heron bench -m a.gguf,b.gguf -p 0 -n 64 -d 0,8192 -o json\n"
                    "  heron bench --shape qwen3.8-27b:Q4_K_M --rows 1,8,16",
        .flags = flags,
        .max_operands = 1,
    };
    const char *operands[MAX_OPERANDS];
    const bool ok = args_parse(&command, argc, argv, operands, err) &&
                    (!operands[0] || parse_models(operands[0], &request.models, err)) &&
                    carry_out(&request, &report, err);
    report_end(&report);
    buffer_free(&request.models);
    return ok;
}
