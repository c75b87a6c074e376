// Lays out `heron bench`'s JSON rows as llama-bench would.
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "cli/commands/commands.h"
#include "cli/compat/llama_bench.h"

enum { SAMPLE_FIELDS = 2 }; // the last ones, which only JSON has

// In llama-bench's order. `fixed` is the JSON of its default, for a setting that was not given or that heron lacks.
static const struct {
    const char *name, *fixed;
} FIELDS[] = {
    // clang-format off
    {"build_commit", NULL}, {"build_number", "0"}, {"cpu_info", NULL}, {"gpu_info", NULL}, {"backends", NULL},
    {"model_filename", NULL}, {"model_type", NULL}, {"model_size", NULL}, {"model_n_params", NULL}, {"n_batch", NULL},
    {"n_ubatch", NULL}, {"n_threads", NULL}, {"cpu_mask", "\"0x0\""}, {"cpu_strict", "false"}, {"poll", "50"},
    {"type_k", NULL}, {"type_v", NULL}, {"n_gpu_layers", "-1"}, {"n_cpu_moe", "0"}, {"split_mode", "\"layer\""},
    {"main_gpu", "0"}, {"no_kv_offload", "false"}, {"flash_attn", "-1"}, {"devices", "\"auto\""},
    {"tensor_split", "\"0.00\""}, {"tensor_buft_overrides", "\"none\""}, {"load_mode", "\"auto\""},
    {"lazy_mode", "\"auto\""}, {"embeddings", "false"}, {"no_op_offload", "0"}, {"no_host", "false"},
    {"repack", "true"}, {"fit_target", "0"}, {"fit_min_ctx", "0"}, {"n_prompt", NULL}, {"n_gen", NULL},
    {"n_depth", NULL}, {"test_time", NULL}, {"avg_ns", NULL}, {"stddev_ns", NULL}, {"avg_ts", NULL},
    {"stddev_ts", NULL}, {"samples_ns", NULL}, {"samples_ts", NULL},
    // clang-format on
};

typedef struct {
    const char *field, *title;
    int width; // negative for text at the left
} Column;

static const Column AXIS_COLUMNS[AXES] = {
    [AXIS_GPU_LAYERS] = {"n_gpu_layers", "ngl", 3},    [AXIS_KEY_TYPE] = {"type_k", "type_k", 6},
    [AXIS_VALUE_TYPE] = {"type_v", "type_v", 6},       [AXIS_MAIN_GPU] = {"main_gpu", "main_gpu", 10},
    [AXIS_SPLIT_MODE] = {"split_mode", "sm", 6},       [AXIS_DEVICES] = {"devices", "dev", -12},
    [AXIS_TENSOR_SPLIT] = {"tensor_split", "ts", -12}, [AXIS_CPU_EXPERTS] = {"n_cpu_moe", "n_cpu_moe", 10},
};

// "qwen3 8.2B Q4_K - Medium"
static json_object *describe_model(const Checkpoint *checkpoint) {
    const char *type = checkpoint->type_name, *grade = strstr(type, "_K_");
    const double count = (double)checkpoint->parameters;
    char text[128];
    snprintf(text, sizeof text, "%s %.3g%c %.*s%s", checkpoint->config.architecture,
             count / (count < 999.5e6 ? 1e6 : 1e9), count < 999.5e6 ? 'M' : 'B',
             (int)(grade ? (size_t)(grade + 2 - type) : strlen(type)), type,
             !grade            ? ""
             : grade[3] == 'S' ? " - Small"
             : grade[3] == 'L' ? " - Large"
                               : " - Medium");
    return json_object_new_string(text);
}

static json_object *describe_shares(const char *typed) {
    Buffer shares = {0};
    do {
        buffer_printf(&shares, "%s%.2f", shares.length ? "/" : "", strtod(typed, NULL));
        typed += strcspn(typed, "/;");
    } while (*typed++);
    json_object *text = json_object_new_string(buffer_string(&shares));
    buffer_free(&shares);
    return text;
}

// NULL for a field that has its fixed value, or heron's.
static json_object *own_value(const LlamaReport *report, const Measurement *test, const char *field) {
    const Driver *gpu = test->hardware->driver;
    if (strcmp(field, "backends") == 0)
        return json_object_new_string(!gpu ? "CPU" : strncmp(gpu->info.chip, "gfx", 3) == 0 ? "ROCm" : "CUDA");
    if (strcmp(field, "model_type") == 0)
        return describe_model(test->checkpoint);
    for (Axis axis = 0; axis < AXES; axis++) {
        const char *typed = report->settings[axis];
        if (!typed || strcmp(field, AXIS_COLUMNS[axis].field) != 0)
            continue;
        if (axis == AXIS_GPU_LAYERS || axis == AXIS_CPU_EXPERTS || axis == AXIS_MAIN_GPU)
            return json_object_new_int64(strtol(typed, NULL, 10));
        if (axis != AXIS_KEY_TYPE && axis != AXIS_VALUE_TYPE) // for those, the type that was used
            return axis == AXIS_TENSOR_SPLIT ? describe_shares(typed) : json_object_new_string(typed);
    }
    return NULL;
}

static json_object *make_row(const LlamaReport *report, const Measurement *test) {
    json_object *herons = measurement_json(test), *row = json_object_new_object();
    for (size_t i = 0; row && i < COUNT_OF(FIELDS); i++) {
        json_object *value = own_value(report, test, FIELDS[i].name);
        if (!value)
            value =
                FIELDS[i].fixed ? json_literal(FIELDS[i].fixed) : json_object_get(json_member(herons, FIELDS[i].name));
        if (!value || json_object_object_add(row, FIELDS[i].name, value) != 0) {
            json_object_put(value);
            json_object_put(row);
            row = NULL;
        }
    }
    json_object_put(herons);
    return row;
}

typedef struct {
    Column column;
    char text[128];
} Cell;

static Cell field_cell(Column column, json_object *row) {
    Cell cell = {.column = column};
    snprintf(cell.text, sizeof cell.text, "%s", json_object_get_string(json_member(row, column.field)));
    return cell;
}

static Cell amount_cell(const char *title, double amount, double large, const char *unit, const char *large_unit) {
    Cell cell = {.column = {.title = title, .width = 10}};
    const double small = large == 1e9 ? 1e6 : 0x1p20;
    snprintf(cell.text, sizeof cell.text, "%.2f %s", amount / (amount < large ? small : large),
             amount < large ? unit : large_unit);
    return cell;
}

static Cell test_cell(const Measurement *test) {
    Cell cell = {.column = {.title = "test", .width = 15}};
    char prompt[16] = "", generated[16] = "", depth[16] = "";
    if (test->prompt)
        snprintf(prompt, sizeof prompt, "pp%d%s", test->prompt, test->generated ? "+" : "");
    if (test->generated)
        snprintf(generated, sizeof generated, "tg%d", test->generated);
    if (test->depth)
        snprintf(depth, sizeof depth, " @ d%d", test->depth);
    snprintf(cell.text, sizeof cell.text, "%s%s%s", prompt, generated, depth);
    return cell;
}

static void print_markdown(FILE *out, const LlamaReport *report, const Measurement *test, json_object *row) {
    Cell cells[AXES + 7] = {
        field_cell((Column){"model_type", "model", -30}, row),
        amount_cell("size", (double)test->checkpoint->weight_bytes, 0x1p30, "MiB", "GiB"),
        amount_cell("params", (double)test->checkpoint->parameters, 1e9, "M", "B"),
        field_cell((Column){"backends", "backend", -10}, row),
    };
    int count = 4;
    for (Axis axis = 0; axis < AXES; axis++) {
        if (report->settings[axis] || (axis == AXIS_GPU_LAYERS && report->on_gpu))
            cells[count++] = field_cell(AXIS_COLUMNS[axis], row);
        if (axis == AXIS_GPU_LAYERS && (report->shows_threads || !report->on_gpu))
            cells[count++] = field_cell((Column){"n_threads", "threads", 7}, row);
    }
    cells[count++] = test_cell(test);
    Cell *rate = &cells[count++];
    rate->column = (Column){.title = "t/s", .width = 20};
    snprintf(rate->text, sizeof rate->text, "%.2f ± %.2f", json_object_get_double(json_member(row, "avg_ts")),
             json_object_get_double(json_member(row, "stddev_ts")));
    for (int i = 0; !report->report.rows && i < count; i++)
        fprintf(out, "| %*s %s", cells[i].column.width, cells[i].column.title, i + 1 < count ? "" : "|\n");
    for (int i = 0; !report->report.rows && i < count; i++)
        fprintf(out, "| %.*s%c %s", abs(cells[i].column.width) - 1, "------------------------------",
                cells[i].column.width > 0 ? ':' : '-', i + 1 < count ? "" : "|\n");
    for (int i = 0; i < count; i++) // "±" is two bytes wide
        fprintf(out, "| %*s %s", cells[i].column.width + (&cells[i] == rate), cells[i].text,
                i + 1 < count ? "" : "|\n");
}

static void print_names(FILE *out, const char *separator) {
    for (size_t i = 0; i < COUNT_OF(FIELDS) - SAMPLE_FIELDS; i++)
        fprintf(out, "%s%s", i ? separator : "", FIELDS[i].name);
}

// CSV and SQL both double a quote within a value.
static void print_values(FILE *out, json_object *row, char quote, const char *separator) {
    for (size_t i = 0; i < COUNT_OF(FIELDS) - SAMPLE_FIELDS; i++) {
        json_object *value = json_member(row, FIELDS[i].name);
        const char *text = !json_object_is_type(value, json_type_boolean) ? json_object_get_string(value)
                           : json_object_get_boolean(value)               ? "1"
                                                                          : "0";
        fprintf(out, "%s%c", i ? separator : "", quote);
        for (; *text; text++)
            fwrite((char[]){*text, *text}, 1, *text == quote ? 2 : 1, out);
        fputc(quote, out);
    }
}

static void print_schema(FILE *out, json_object *row) {
    fputs("CREATE TABLE IF NOT EXISTS llama_bench (", out);
    for (size_t i = 0; i < COUNT_OF(FIELDS) - SAMPLE_FIELDS; i++) {
        const json_type type = json_object_get_type(json_member(row, FIELDS[i].name));
        fprintf(out, "%s\n  %s %s", i ? "," : "", FIELDS[i].name,
                type == json_type_string   ? "TEXT"
                : type == json_type_double ? "REAL"
                                           : "INTEGER");
    }
    fputs("\n);\n\n", out);
}

static void print_row(FILE *out, Format format, const LlamaReport *report, const Measurement *test, json_object *row) {
    const bool first = !report->report.rows;
    const int style = JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    if (format == FORMAT_MARKDOWN) {
        print_markdown(out, report, test, row);
    } else if (format == FORMAT_JSON) {
        fprintf(out, "%s\n%s", first ? "[" : ",", json_object_to_json_string_ext(row, style | JSON_C_TO_STRING_PRETTY));
    } else if (format == FORMAT_JSONL) {
        fprintf(out, "%s\n", json_object_to_json_string_ext(row, style));
    } else if (format == FORMAT_CSV) {
        if (first) {
            print_names(out, ",");
            fputc('\n', out);
        }
        print_values(out, row, '"', ",");
        fputc('\n', out);
    } else if (format == FORMAT_SQL) {
        if (first)
            print_schema(out, row);
        fputs("INSERT INTO llama_bench (", out);
        print_names(out, ", ");
        fputs(") VALUES (", out);
        print_values(out, row, '\'', ", ");
        fputs(");\n", out);
    }
    fflush(out);
}

bool llama_report_add(BenchReport *base, const Measurement *test, Error *err) {
    LlamaReport *report = (LlamaReport *)base;
    json_object *row = make_row(report, test);
    if (!row)
        return FAIL_MEMORY(err);
    if (!base->rows)
        report->on_gpu = test->hardware->driver;
    print_row(stdout, report->out, report, test, row);
    print_row(stderr, report->aside, report, test, row);
    base->rows++;
    json_object_put(row);
    return true;
}

static void print_end(FILE *out, Format format) {
    if (format == FORMAT_MARKDOWN)
        fprintf(out, "\nbuild: %s (0)\n", build_commit());
    else if (format == FORMAT_JSON)
        fputs("\n]\n", out);
}

void llama_report_end(const LlamaReport *report) {
    if (!report->report.rows)
        return;
    print_end(stdout, report->out);
    print_end(stderr, report->aside);
}
