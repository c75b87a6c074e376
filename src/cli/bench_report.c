// heron bench's two output formats.
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "cli/bench.h"
#include "device/device.h"

typedef struct {
    double mean, deviation;
} Spread;

static Spread spread_of(const double *samples, int count) {
    double mean = 0, squares = 0;
    for (int i = 0; i < count; i++)
        mean += samples[i] / count;
    for (int i = 0; i < count; i++)
        squares += (samples[i] - mean) * (samples[i] - mean);
    return (Spread){mean, count > 1 ? sqrt(squares / (count - 1)) : 0};
}

// What a decode step reads: all but an embedding that is not also the head.
static double streamed_bytes(const Checkpoint *checkpoint) {
    const Tensor *embedding = &checkpoint->embedding;
    const size_t unread = weights_size(embedding->type, (size_t)embedding->rows * embedding->columns);
    return (double)(checkpoint->weight_bytes - (checkpoint->head.file ? unread : 0));
}

static void print_row(const Report *report, const Measurement *test, const char *model, Spread rate) {
    if (report->rows == 0)
        printf("| %-20s | %11s | %9s | %-20s | %7s | %15s | %19s | %6s |\n"
               "| -------------------- | ----------: | --------: | -------------------- | ------: | --------------: "
               "| ------------------: | -----: |\n",
               "model", "size", "params", "backend", "threads", "test", "t/s", "GB/s");
    char name[48], bandwidth[24] = "";
    const int length = snprintf(name, sizeof name, "%s%d", test->prompt ? "pp" : "tg", test->prompt + test->generated);
    if (test->depth)
        snprintf(name + length, sizeof name - (size_t)length, " @ d%d", test->depth);
    if (test->generated)
        snprintf(bandwidth, sizeof bandwidth, "%.1f", streamed_bytes(test->checkpoint) * rate.mean / 1e9);
    const double parameters = (double)test->checkpoint->parameters, bytes = (double)test->checkpoint->weight_bytes;
    const bool billions = parameters >= 1e9, gibibytes = bytes >= 0x1p30;
    printf("| %-20s | %7.2f %s | %7.2f %s | CPU %-16s | %7d | %15s | %9.2f ± %7.2f | %6s |\n", model,
           bytes / (gibibytes ? 0x1p30 : 0x1p20), gibibytes ? "GiB" : "MiB", parameters / (billions ? 1e9 : 1e6),
           billions ? "B" : "M", test->kernels, test->threads, name, rate.mean, rate.deviation, bandwidth);
    fflush(stdout);
}

static json_object *processor_name(void) {
    char line[256], name[256] = "";
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "model name : %255[^\n]", name) != 1) {
    }
    if (file)
        fclose(file);
    return json_object_new_string(name);
}

static json_object *time_now(void) {
    char text[32];
    struct tm parts;
    strftime(text, sizeof text, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    return json_object_new_string(text);
}

static json_object *json_row(const Measurement *test, const char *model, const double *rates) {
    const Spread rate = spread_of(rates, test->repetitions), time = spread_of(test->seconds, test->repetitions);
    json_object *row = json_object_new_object();
    json_object *samples_ns = json_object_new_array(), *samples_ts = json_object_new_array();
    for (int i = 0; samples_ns && samples_ts && i < test->repetitions; i++) {
        json_object_array_add(samples_ns, json_object_new_int64(llround(test->seconds[i] * 1e9)));
        json_object_array_add(samples_ts, json_object_new_double(rates[i]));
    }
    const struct {
        const char *key;
        json_object *value;
    } fields[] = {
        {"build_commit", json_object_new_string(HERON_COMMIT)},
        {"cpu_info", processor_name()},
        {"gpu_info", json_object_new_string("")},
        {"backends", json_object_new_string("CPU")},
        {"kernels", json_object_new_string(test->kernels)},
        {"model_filename", json_object_new_string(test->model_path)},
        {"model_type", json_object_new_string(model)},
        {"model_size", json_object_new_uint64(test->checkpoint->weight_bytes)},
        {"model_n_params", json_object_new_uint64(test->checkpoint->parameters)},
        {"n_batch", json_object_new_int(MAX_STEP_ROWS)},
        {"n_ubatch", json_object_new_int(MAX_STEP_ROWS)},
        {"n_threads", json_object_new_int(test->threads)},
        {"type_k", json_object_new_string("f16")},
        {"type_v", json_object_new_string("f16")},
        {"n_gpu_layers", json_object_new_int(0)},
        {"n_prompt", json_object_new_int(test->prompt)},
        {"n_gen", json_object_new_int(test->generated)},
        {"n_depth", json_object_new_int(test->depth)},
        {"test_time", time_now()},
        {"avg_ns", json_object_new_int64(llround(time.mean * 1e9))},
        {"stddev_ns", json_object_new_int64(llround(time.deviation * 1e9))},
        {"avg_ts", json_object_new_double(rate.mean)},
        {"stddev_ts", json_object_new_double(rate.deviation)},
        {"samples_ns", samples_ns},
        {"samples_ts", samples_ts},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!row || json_object_object_add(row, fields[i].key, fields[i].value) != 0)
            json_object_put(fields[i].value);
    return row;
}

bool report_add(Report *report, const Measurement *test, Error *err) {
    char model[64];
    snprintf(model, sizeof model, "%s %s", family_name(test->checkpoint->config.family), test->checkpoint->type_name);
    double rates[MAX_REPETITIONS];
    for (int i = 0; i < test->repetitions; i++)
        rates[i] = (test->prompt + test->generated) / test->seconds[i];
    if (!report->json) {
        print_row(report, test, model, spread_of(rates, test->repetitions));
        report->rows++;
        return true;
    }
    if (!report->array)
        report->array = json_object_new_array();
    json_object *row = json_row(test, model, rates);
    if (row && report->array && json_object_array_add(report->array, row) == 0)
        return true;
    json_object_put(row);
    return FAIL_MEMORY(err);
}

void report_end(Report *report) {
    if (report->array)
        puts(json_object_to_json_string_ext(report->array, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                               JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(report->array);
}
