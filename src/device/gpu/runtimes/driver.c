// A Driver over either runtime.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sizes.h"
#include "base/units.h"
#include "device/gpu/discovery/budget.h"
#include "device/gpu/discovery/errata.h"

enum { NON_BLOCKING_STREAM = 1, CAPTURE_ON_ANY_THREAD = 2, UNTIMED_EVENT = 2, PORTABLE_AND_MAPPED = 3 };

typedef struct {
    Driver base;
    Runtime runtime;
    int handle;
    void *context, *stream, *module;
} OpenCard;

static OpenCard *card_of(Driver *driver) {
    return (OpenCard *)driver;
}

// The current device belongs to a thread, and a thread may use several, so every call starts with this.
static int enter(const OpenCard *card) {
    return card->runtime.vendor->make_current(&card->runtime, card->handle, card->context);
}

#define CALL(card, call, ...) (enter(card) ?: (card)->runtime.call(__VA_ARGS__))

static bool check(const OpenCard *card, int code, const char *what, Error *err) {
    return runtime_check(&card->runtime, code, what, err);
}

static void *checked_allocation(const OpenCard *card, int code, void *memory, size_t bytes, const char *kind,
                                Error *err) {
    if (code == 0)
        return memory;
    char what[64];
    snprintf(what, sizeof what, "allocating %s of %s memory", size_text(bytes).text, kind);
    check(card, code, what, err);
    return NULL;
}

// Asked for no bytes, one runtime fails and the other gives NULL.
static void *allocate(Driver *driver, size_t bytes, Error *err) {
    void *memory = NULL;
    const int code = CALL(card_of(driver), allocate, &memory, MAX(bytes, 1));
    return checked_allocation(card_of(driver), code, memory, bytes, "GPU", err);
}

static void *allocate_pinned(Driver *driver, size_t bytes, Error *err) {
    void *memory = NULL;
    const int code = CALL(card_of(driver), allocate_pinned, &memory, MAX(bytes, 1), PORTABLE_AND_MAPPED);
    return checked_allocation(card_of(driver), code, memory, bytes, "pinned", err);
}

static void release(Driver *driver, void *memory) {
    if (memory)
        (void)CALL(card_of(driver), release, memory);
}

static void release_pinned(Driver *driver, void *memory) {
    if (memory)
        (void)CALL(card_of(driver), release_pinned, memory);
}

static void *find_kernel(Driver *driver, const char *name, Error *err) {
    const OpenCard *card = card_of(driver);
    void *kernel = NULL;
    char what[96];
    snprintf(what, sizeof what, "finding the kernel %s", name);
    return check(card, CALL(card, find_kernel, &kernel, card->module, name), what, err) ? kernel : NULL;
}

static bool copy(Driver *driver, CopyKind kind, void *to, const void *from, size_t bytes, Error *err) {
    const OpenCard *card = card_of(driver);
    if (bytes == 0)
        return true;
    if (kind == COPY_TO_GPU)
        return check(card, CALL(card, copy_to_gpu, to, from, bytes, card->stream), "copying to the GPU", err);
    if (kind == COPY_FROM_GPU)
        return check(card, CALL(card, copy_to_host, to, from, bytes, card->stream), "copying from the GPU", err);
    return check(card, CALL(card, copy_within, to, from, bytes, card->stream), "copying within the GPU", err);
}

static bool launch(Driver *driver, void *kernel, const unsigned blocks[3], unsigned threads, const void *arguments,
                   Error *err) {
    const OpenCard *card = card_of(driver);
    void *parameters[] = {(void *)arguments};
    const int code =
        CALL(card, launch, kernel, blocks[0], blocks[1], blocks[2], threads, 1, 1, 0, card->stream, parameters, NULL);
    return check(card, code, "launching a kernel", err);
}

static bool launch_graph(Driver *driver, void *graph, Error *err) {
    const OpenCard *card = card_of(driver);
    return check(card, CALL(card, launch_graph, graph, card->stream), "launching a graph", err);
}

static void *new_event(Driver *driver, Error *err) {
    const OpenCard *card = card_of(driver);
    void *event = NULL;
    return check(card, CALL(card, create_event, &event, UNTIMED_EVENT), "creating an event", err) ? event : NULL;
}

static void free_event(Driver *driver, void *event) {
    if (event)
        (void)CALL(card_of(driver), destroy_event, event);
}

static bool signal_event(Driver *driver, void *event, Error *err) {
    const OpenCard *card = card_of(driver);
    return check(card, CALL(card, record_event, event, card->stream), "signalling to another GPU", err);
}

static bool await_event(Driver *driver, void *event, Error *err) {
    const OpenCard *card = card_of(driver);
    return check(card, CALL(card, await_event, card->stream, event, 0), "waiting for another GPU", err);
}

static bool add_peer(Driver *driver, Driver *peer, Error *err) {
    const OpenCard *card = card_of(driver), *other = card_of(peer);
    const Runtime *runtime = &card->runtime;
    int possible = 0;
    if (!check(card, CALL(card, can_reach_peer, &possible, card->handle, other->handle), "asking about peers", err))
        return false;
    if (!possible)
        return FAIL(err, ERROR_UNSUPPORTED, "%s cannot reach the memory of %s", driver->info.label, peer->info.label);
    const int code = runtime->vendor->enable_peer(runtime, other->handle, other->context);
    driver->has_peers = code == 0 || code == RUNTIME_ALREADY_PEERS;
    return driver->has_peers || check(card, code, "enabling peer access", err);
}

static bool copy_from_peer(Driver *driver, void *to, Driver *peer, const void *from, size_t bytes, Error *err) {
    const OpenCard *card = card_of(driver), *other = card_of(peer);
    const Remote destination = {to, card->handle, card->context},
                 source = {(void *)from, other->handle, other->context};
    const int code =
        enter(card) ?: card->runtime.vendor->copy_between(&card->runtime, destination, source, bytes, card->stream);
    return check(card, code, "copying from another GPU", err);
}

static bool begin_capture(Driver *driver, Error *err) {
    const OpenCard *card = card_of(driver);
    return check(card, CALL(card, begin_capture, card->stream, CAPTURE_ON_ANY_THREAD), "starting a graph", err);
}

static void *end_capture(Driver *driver, Error *err) {
    const OpenCard *card = card_of(driver);
    void *recording = NULL, *graph = NULL;
    if (!check(card, CALL(card, end_capture, card->stream, &recording), "capturing a graph", err))
        return NULL;
    const int code = card->runtime.instantiate(&graph, recording, 0);
    card->runtime.destroy_recording(recording);
    return check(card, code, "instantiating a graph", err) ? graph : NULL;
}

static void free_graph(Driver *driver, void *graph) {
    if (graph)
        (void)CALL(card_of(driver), destroy_graph, graph);
}

static bool wait_for_queue(Driver *driver, Error *err) {
    const OpenCard *card = card_of(driver);
    const int code = enter(card) ?: card->runtime.vendor->wait(&card->runtime, card->stream);
    return check(card, code, "waiting for the GPU", err);
}

static void close_card(Driver *driver) {
    OpenCard *card = card_of(driver);
    if (card->stream) {
        Error ignored;
        wait_for_queue(driver, &ignored); // queued kernels need their module
        (void)CALL(card, destroy_stream, card->stream);
    }
    if (card->module)
        (void)CALL(card, unload_module, card->module);
    if (card->runtime.vendor->close_context)
        card->runtime.vendor->close_context(&card->runtime, card->handle);
    free(card);
}

static const Driver FUNCTIONS = {
    .close = close_card,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .find_kernel = find_kernel,
    .copy = copy,
    .launch = launch,
    .launch_graph = launch_graph,
    .new_event = new_event,
    .free_event = free_event,
    .signal = signal_event,
    .await = await_event,
    .add_peer = add_peer,
    .copy_from_peer = copy_from_peer,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .free_graph = free_graph,
    .wait = wait_for_queue,
};

static bool load_kernels(OpenCard *card, const Card *from, Error *err) {
    Buffer journal = {0}, what = {0};
    void *module = NULL;
    const int code = card->runtime.vendor->load_module(&card->runtime, from->image, &module, &journal);
    card->module = code ? NULL : module;
    buffer_printf(&what, "loading the %s kernels into %s", from->facts.target, card->runtime.version);
    if (journal.length)
        buffer_printf(&what, " (%s)", buffer_string(&journal));
    const bool loaded = check(card, code, buffer_string(&what), err);
    buffer_free(&journal);
    buffer_free(&what);
    return loaded;
}

void driver_give_up_graphs(Driver *driver, const Error *cause) {
    driver->no_graphs = *cause;
    log_line(LOG_WARNING, "%s launches kernels one by one from now on, which is slower, because %s", driver->info.label,
             cause->message);
}

// The warnings come before the card is touched, since touching it may be what crashes.
static void warn_of_errata(const Card *card) {
    Buffer lines = {0};
    errata_list(card, &lines);
    for (const char *line = buffer_string(&lines), *end; (end = strchr(line, '\n')); line = end + 1)
        log_line(LOG_WARNING, "%s: %.*s", card->label, (int)(end - line), line);
    buffer_free(&lines);
}

Driver *card_open(const Card *from, Error *err) {
    warn_of_errata(from);
    OpenCard *card = malloc(sizeof *card);
    if (!card) {
        error_out_of_memory(err);
        return NULL;
    }
    *card = (OpenCard){.base = FUNCTIONS, .runtime = *from->runtime, .handle = from->facts.handle};
    const Runtime *runtime = &card->runtime;
    if (!check(card, runtime->vendor->open_context(runtime, card->handle, &card->context), "opening it", err)) {
        free(card);
        return NULL;
    }
    size_t available = 0, total = 0;
    if (!check(card, CALL(card, create_stream, &card->stream, NON_BLOCKING_STREAM), "creating a stream", err) ||
        !load_kernels(card, from, err) ||
        !check(card, runtime->memory_info(&available, &total), "asking for its free memory", err)) {
        close_card(&card->base);
        return NULL;
    }
    GpuInfo *info = &card->base.info;
    snprintf(info->label, sizeof info->label, "%s", from->label);
    snprintf(info->name, sizeof info->name, "%s (%s)", from->facts.name, from->facts.chip);
    snprintf(info->chip, sizeof info->chip, "%s", from->facts.chip);
    snprintf(info->runtime, sizeof info->runtime, "%s", runtime->version);
    const char *named = getenv("HERON_GPU_VARIANTS") ?: "";
    card->base.variants = variants_default(info->chip);
    card->base.has_variants = *named;
    if (!variants_parse(named, info->chip, &card->base.variants, err)) {
        error_prefix(err, "HERON_GPU_VARIANTS");
        close_card(&card->base);
        return NULL;
    }
    budget_memory(from, available, info);
    const char *objection = errata_against_graphs(runtime);
    if (objection)
        error_set(&card->base.no_graphs, ERROR_UNSUPPORTED, "%s", objection);
    return &card->base;
}

bool card_memory(const Card *from, uint64_t *total, uint64_t *available, Error *err) {
    KernelPool pool;
    if (budget_kernel_pool(from, &pool)) {
        *total = pool.total;
        *available = pool.available;
        return true;
    }
    OpenCard card = {.runtime = *from->runtime, .handle = from->facts.handle};
    const Vendor *vendor = card.runtime.vendor;
    if (!check(&card, vendor->open_context(&card.runtime, card.handle, &card.context), "opening the GPU", err))
        return false;
    size_t free_bytes = 0, total_bytes = 0;
    const int code = CALL(&card, memory_info, &free_bytes, &total_bytes);
    if (vendor->close_context)
        vendor->close_context(&card.runtime, card.handle);
    *total = total_bytes;
    *available = MIN(free_bytes, total_bytes);
    return check(&card, code, "asking for the GPU's free memory", err);
}
