// heron bench's two output formats.
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "cli/commands/bench/bench.h"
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

static double bytes_of(const Tensor *tensor) {
    return (double)weights_size(tensor->type, (size_t)tensor->rows * tensor->columns);
}

// What a decode step reads: all but an embedding that is not also the head, and the experts that no row chooses. For
// several rows, that takes each to choose evenly and by itself.
static double streamed_bytes(const Checkpoint *checkpoint, int rows) {
    const ExpertsConfig *experts = &checkpoint->config.experts;
    const Graph *graph = &checkpoint->graph;
    double unread = graph->head != graph->embedding ? bytes_of(&graph->weights[graph->embedding].tensor) : 0;
    EACH_WEIGHT (weight, graph)
        if (weight_is_experts(weight))
            unread += pow(1 - (double)experts->used / experts->count, rows) * bytes_of(&weight->tensor);
    return (double)checkpoint->weight_bytes - unread;
}

// Of the ceiling that bounds the test; 0 if that is not known.
static double share_reached(const Measurement *test, double rate) {
    if (test->ceilings.bytes_per_second <= 0)
        return 0;
    return test->prompt
               ? (double)checkpoint_prefill_parameters(test->checkpoint) * rate /
                     test->ceilings.multiply_adds_per_second
               : streamed_bytes(test->checkpoint, test->rows) * rate / test->rows / test->ceilings.bytes_per_second;
}

typedef struct {
    char model[64];
    double rates[MAX_REPETITIONS];
    Spread rate;
} Digest;

static Digest digest_of(const Measurement *test) {
    Digest digest = {0};
    snprintf(digest.model, sizeof digest.model, "%s %s", test->checkpoint->config.architecture,
             test->checkpoint->type_name);
    for (int i = 0; i < test->repetitions; i++)
        digest.rates[i] = (test->prompt + test->generated) / test->seconds[i];
    digest.rate = spread_of(digest.rates, test->repetitions);
    return digest;
}

bool report_add_row(BenchReport *report, const Measurement *test, Error *err) {
    (void)err;
    const Digest digest = digest_of(test);
    const Spread rate = digest.rate;
    if (report->rows++ == 0)
        printf(
            "| %-20s | %11s | %9s | %-20s | %7s | %19s | %19s | %9s | %6s | %5s |\n"
            "| -------------------- | ----------: | --------: | -------------------- | ------: | ------------------: "
            "| ------------------: | --------: | -----: | ----: |\n",
            "model", "size", "params", "backend", "threads", "test", "t/s", "ms/step", "GB/s", "share");
    const int tokens = test->prompt + test->generated;
    char name[64], bandwidth[24] = "", share[24] = "";
    int length = snprintf(name, sizeof name, "%s%d", test->prompt ? "pp" : "tg", tokens);
    if (test->generated && test->rows > 1)
        length += snprintf(name + length, sizeof name - (size_t)length, " x%d", test->rows);
    if (test->depth)
        snprintf(name + length, sizeof name - (size_t)length, " @ d%d", test->depth);
    if (test->generated)
        snprintf(bandwidth, sizeof bandwidth, "%.1f",
                 streamed_bytes(test->checkpoint, test->rows) * rate.mean / test->rows / 1e9);
    if (share_reached(test, rate.mean) > 0)
        snprintf(share, sizeof share, "%.0f%%", 100 * share_reached(test, rate.mean));
    const double parameters = (double)test->checkpoint->parameters, bytes = (double)test->checkpoint->weight_bytes;
    const bool billions = parameters >= 1e9, gibibytes = bytes >= 0x1p30;
    const int steps = DIVIDE_UP(tokens, test->rows);
    printf("| %-20s | %7.2f %s | %7.2f %s | %-20s | %7d | %19s | %9.2f ± %7.2f | %9.2f | %6s | %5s |\n", digest.model,
           bytes / (gibibytes ? 0x1p30 : 0x1p20), gibibytes ? "GiB" : "MiB", parameters / (billions ? 1e9 : 1e6),
           billions ? "B" : "M", test->hardware->driver ? test->hardware->driver->info.chip : test->hardware->name,
           test->hardware->threads, name, rate.mean, rate.deviation, 1e3 * tokens / rate.mean / steps, bandwidth,
           share);
    fflush(stdout);
    return true;
}

ProcessorName processor_name(void) {
    ProcessorName name = {""};
    char line[256];
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "model name : %255[^\n]", name.text) != 1) {
    }
    if (file)
        fclose(file);
    return name;
}

static json_object *time_now(void) {
    char text[32];
    struct tm parts;
    strftime(text, sizeof text, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    return json_object_new_string(text);
}

json_object *measurement_json(const Measurement *test) {
    const Digest digest = digest_of(test);
    const Spread rate = digest.rate, time = spread_of(test->seconds, test->repetitions);
    const Driver *gpu = test->hardware->driver;
    json_object *row = json_object_new_object();
    json_object *samples_ns = json_object_new_array(), *samples_ts = json_object_new_array();
    for (int i = 0; samples_ns && samples_ts && i < test->repetitions; i++) {
        json_object_array_add(samples_ns, json_object_new_int64(llround(test->seconds[i] * 1e9)));
        json_object_array_add(samples_ts, json_object_new_double(digest.rates[i]));
    }
    const struct {
        const char *key;
        json_object *value;
    } fields[] = {
        {"build_commit", json_object_new_string(HERON_COMMIT)},
        {"cpu_info", json_object_new_string(processor_name().text)},
        {"gpu_info", json_object_new_string(gpu ? gpu->info.name : "")},
        {"backends", json_object_new_string(gpu ? "GPU" : "CPU")},
        {"kernels", json_object_new_string(gpu ? gpu->info.chip : test->hardware->kernels.name)},
        {"model_filename", json_object_new_string(test->model_path)},
        {"model_type", json_object_new_string(digest.model)},
        {"model_size", json_object_new_uint64(test->checkpoint->weight_bytes)},
        {"model_n_params", json_object_new_uint64(test->checkpoint->parameters)},
        {"n_batch", json_object_new_int(test->most_rows)},
        {"n_ubatch", json_object_new_int(test->most_rows)},
        {"n_threads", json_object_new_int(test->hardware->threads)},
        {"type_k", json_object_new_string(kv_type_name(test->checkpoint->config.attention.key_type))},
        {"type_v", json_object_new_string(kv_type_name(test->checkpoint->config.attention.value_type))},
        {"n_gpu_layers", json_object_new_int(test->gpu_layers)},
        {"n_prompt", json_object_new_int(test->prompt)},
        {"n_gen", json_object_new_int(test->generated)},
        {"n_depth", json_object_new_int(test->depth)},
        {"step_rows", json_object_new_int(test->rows)},
        {"test_time", time_now()},
        {"avg_ns", json_object_new_int64(llround(time.mean * 1e9))},
        {"stddev_ns", json_object_new_int64(llround(time.deviation * 1e9))},
        {"avg_ts", json_object_new_double(rate.mean)},
        {"stddev_ts", json_object_new_double(rate.deviation)},
        {"load_ns", json_object_new_int64(llround(test->load_seconds * 1e9))},
        {"device_bytes_per_second", json_object_new_double(test->ceilings.bytes_per_second)},
        {"device_multiply_adds_per_second", json_object_new_double(test->ceilings.multiply_adds_per_second)},
        {"share", json_object_new_double(share_reached(test, rate.mean))},
        {"samples_ns", samples_ns},
        {"samples_ts", samples_ts},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!row || json_object_object_add(row, fields[i].key, fields[i].value) != 0)
            json_object_put(fields[i].value);
    return row;
}

bool report_add_json(BenchReport *report, const Measurement *test, Error *err) {
    if (!report->array)
        report->array = json_object_new_array();
    json_object *row = measurement_json(test);
    if (row && report->array && json_object_array_add(report->array, row) == 0)
        return true;
    json_object_put(row);
    return FAIL_MEMORY(err);
}

void report_end(BenchReport *report) {
    if (report->array)
        puts(json_object_to_json_string_ext(report->array, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                               JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(report->array);
}
