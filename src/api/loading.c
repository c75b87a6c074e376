#include <stdio.h>
#include <stdlib.h>

#include "api/boundary.h"
#include "api/library.h"
#include "base/pool.h"
#include "base/sizes.h"
#include "base/thread.h"

// Modest, since the process may want memory for other models, and for itself.
enum { DEFAULT_CONTEXT = 4096, DEFAULT_SLOTS = 4 };

static bool check_count(const char *name, int value, int most, Error *err) {
    return (value >= 0 && value <= most) ||
           FAIL(err, value < 0 ? ERROR_INVALID : ERROR_LIMIT, "%s is %d, but must be from 0 to %d", name, value, most);
}

static bool read_options(heron_load_options *own, const heron_load_options *given, Error *err) {
    *own = (heron_load_options){0};
    return (!given || sized_read(own, sizeof *own, given, "heron_load_options", err)) &&
           check_count("context_length", own->context_length, MAX_CONTEXT, err) &&
           check_count("parallel_slots", own->parallel_slots, MAX_PARALLEL, err) &&
           check_count("threads", own->threads, MAX_THREADS, err);
}

static bool open_instance(heron_model *model, const char *path, const heron_load_options *options, const char *gpu,
                          Error *err) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    heron_model_info *info = &model->info;
    ConfigOverrides overrides = {0};
    if (options->pooling && !overrides_set_pooling(&overrides, options->pooling, err))
        return FAIL_IN(err, "pooling");
    if (!inspect_model(path, &overrides, info, err))
        return false;
    const EngineOptions engine_options = {
        .context = options->context_length ?: MIN(info->trained_context, DEFAULT_CONTEXT),
        .parallel = options->parallel_slots ?: DEFAULT_SLOTS,
        .threads = options->threads,
        .device = *gpu ? gpu : NULL,
        .cpu_only = !*gpu,
        .gpu_layers = MAX(options->gpu_layers, 0),
        .cpu_expert_layers = (int)MIN(options->cpu_expert_layers, MAX_LAYERS),
        .speculation.types = SPECULATE_AUTO,
        .cache_folder = options->cache_folder && *options->cache_folder ? options->cache_folder : NULL,
    };
    const locale_t callers = use_plain_locale();
    pthread_mutex_lock(&turn);
    Runtime *runtime = runtime_share(&engine_options, err);
    model->instance = runtime ? instance_open(runtime, path, &overrides, &engine_options, err) : NULL;
    runtime_release(runtime);
    pthread_mutex_unlock(&turn);
    uselocale(callers);
    if (!model->instance)
        return false;

    const EngineInfo *engine = &instance_info(model->instance)->engine;
    snprintf(info->device, sizeof info->device, "%s", engine->device);
    info->context_length = engine->context;
    info->parallel_slots = engine->plan.parallel;
    info->gpu_layers = engine->plan.gpu_layers;
    info->threads = engine->threads;
    info->gpu_bytes = plan_gpu_total(&engine->plan);
    info->host_bytes = plan_total(&engine->plan, MEMORY_HOST);
    return true;
}

heron_status heron_load(const char *path, const heron_load_options *options, heron_model **model, heron_error *error) {
    Error err;
    heron_load_options own;
    if (model)
        *model = NULL;
    if (!REQUIRE(path, &err) || !REQUIRE(model, &err) || !read_options(&own, options, &err))
        return api_fail(&err, error);
    char gpu[GPU_LABEL_SIZE];
    const heron_status status = backend_find(own.backend, gpu, error);
    if (status != HERON_OK)
        return status;
    heron_model *loaded = calloc(1, sizeof *loaded);
    if (!(loaded || FAIL_MEMORY(&err)) || !open_instance(loaded, path, &own, gpu, &err)) {
        free(loaded);
        return api_fail(&err, error);
    }
    *model = loaded;
    return HERON_OK;
}

heron_status heron_get_info(const heron_model *model, heron_model_info *info, heron_error *error) {
    Error err;
    if (!REQUIRE(model, &err) || !sized_check(info, "heron_model_info", &err))
        return api_fail(&err, error);
    sized_write(info, &model->info, sizeof model->info);
    return HERON_OK;
}

void heron_close(heron_model *model) {
    if (model)
        instance_close(model->instance);
    free(model);
}
