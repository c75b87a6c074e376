#include "calls.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "image.h"
#include "kernels.h"
#include "queue.h"
#include "regions.h"

enum { BLOCKING_WAITS = 4, MOST_BLOCKS_Y_Z = 65535, UNTIMED_EVENT = 2, PORTABLE_AND_MAPPED = 3 };

typedef struct Stream {
    struct Stream *next;
    int card;
    Queue queue;
    Queue *capture; // or NULL
    bool capture_spoilt, lost;
} Stream;

typedef struct {
    const char *image;
} Module;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Settings settings;
static Counts counts, counts_at_init; // faults are counted from counts_at_init
static bool waits_block[MOST_PRETEND_CARDS];
static bool peers[MOST_PRETEND_CARDS][MOST_PRETEND_CARDS];
static Stream *streams;
static _Thread_local int current = -1;

void lock_calls(void) {
    pthread_mutex_lock(&mutex);
}

int unlock_calls(int code) {
    pthread_mutex_unlock(&mutex);
    return code;
}

__attribute__((destructor)) static void write_counts(void) {
    if (settings.card_count)
        counts_write(&counts);
}

__attribute__((format(printf, 1, 2))) static void complain(const char *format, ...) {
    char line[640];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fprintf(stderr, "stand-in: %s\n", line);
}

#define REFUSE(code, ...) (complain(__VA_ARGS__), code)

static void *zeroed(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

const char *code_name(int code) {
    // clang-format off
    switch (code) {
    case INVALID_VALUE:       return "InvalidValue";
    case OUT_OF_MEMORY:       return "OutOfMemory";
    case NO_DEVICE:           return "NoDevice";
    case INVALID_DEVICE:      return "InvalidDevice";
    case INVALID_CONTEXT:     return "InvalidContext";
    case NO_BINARY:           return "NoBinaryForGpu";
    case NOT_FOUND:           return "NotFound";
    case OUT_OF_RESOURCES:    return "LaunchOutOfResources";
    case LAUNCH_FAILED:       return "LaunchFailure";
    case CAPTURE_UNSUPPORTED: return "StreamCaptureUnsupported";
    case CAPTURE_INVALIDATED: return "StreamCaptureInvalidated";
    default:                  return NULL;
    }
    // clang-format on
}

// Cards

int call_initialise(unsigned flags) {
    vendor_settings(&settings);
    counts_at_init = counts;
    if (settings.faults.init)
        return (int)settings.faults.init;
    return flags ? INVALID_VALUE : settings.card_count ? SUCCESS : NO_DEVICE;
}

int reported_version(int usual) {
    Settings now;
    vendor_settings(&now);
    return (int)now.faults.version ?: usual;
}

int call_count_cards(int *count) {
    *count = settings.card_count;
    return *count ? SUCCESS : NO_DEVICE;
}

const PretendCard *card_at(int ordinal) {
    return ordinal >= 0 && ordinal < settings.card_count ? &settings.cards[ordinal] : NULL;
}

int call_pci_address(char *out, int size, int ordinal) {
    if (!card_at(ordinal))
        return INVALID_DEVICE;
    snprintf(out, size, "%s", settings.cards[ordinal].pci);
    return SUCCESS;
}

int make_current(int ordinal) {
    current = ordinal;
    return card_at(ordinal) ? SUCCESS : INVALID_DEVICE;
}

int current_card(void) {
    return current;
}

int set_wait_flags(int ordinal, unsigned flags) {
    if (!card_at(ordinal))
        return INVALID_DEVICE;
    waits_block[ordinal] = flags == BLOCKING_WAITS;
    return SUCCESS;
}

static int check_stream(const Stream *stream) {
    if (stream->card != current)
        return REFUSE(INVALID_CONTEXT, "the stream's card is not current on this thread");
    return stream->lost ? LAUNCH_FAILED : SUCCESS;
}

// For a call that needs a current card, and that no capture allows.
static int check_card(const char *action) {
    if (!card_at(current))
        return REFUSE(INVALID_CONTEXT, "%s with no card current on this thread", action);
    for (Stream *stream = streams; stream; stream = stream->next) {
        if (stream->card == current && stream->capture) {
            stream->capture_spoilt = true;
            return REFUSE(CAPTURE_UNSUPPORTED, "%s during a capture", action);
        }
    }
    return SUCCESS;
}

// False if there was nothing that it could do.
static bool advance(Stream *stream) {
    const bool moves = stream->lost ? stream->queue.first != NULL : queue_can_run(&stream->queue);
    const char *complaint = stream->lost ? NULL : queue_drain(&stream->queue, stream->card);
    if (complaint) {
        complain("%s", complaint);
        stream->lost = true;
    }
    if (stream->lost)
        queue_clear(&stream->queue);
    return moves;
}

// Other streams stand still until this one waits for one, and then run as far ahead as they can.
static void drain(Stream *stream) {
    for (advance(stream); stream->queue.first; advance(stream)) {
        bool moved = false;
        for (Stream *other = streams; other; other = other->next)
            moved |= other != stream && advance(other);
        if (!moved) {
            complain("the streams wait for each other");
            stream->lost = true;
        }
    }
}

// Memory

int call_memory_info(size_t *available, size_t *total) {
    const int code = check_card("asking for memory");
    if (code)
        return code;
    *total = settings.cards[current].memory;
    *available = *total - regions_total(current);
    return SUCCESS;
}

static int allocate_for(int owner, void **out, size_t bytes) {
    if (!bytes)
        return REFUSE(INVALID_VALUE, "an allocation of no bytes");
    *out = region_allocate(owner, bytes);
    return *out ? SUCCESS : OUT_OF_MEMORY;
}

int call_allocate(void **out, size_t bytes) {
    const int code = check_card("allocating");
    if (code)
        return code;
    const uint64_t number = ++counts.allocations - counts_at_init.allocations;
    if ((settings.faults.allocation && number >= settings.faults.allocation) ||
        bytes > settings.cards[current].memory - regions_total(current))
        return OUT_OF_MEMORY;
    return allocate_for(current, out, bytes);
}

int call_allocate_pinned(void **out, size_t bytes, unsigned flags) {
    return check_card("allocating") ?: flags != PORTABLE_AND_MAPPED ? INVALID_VALUE : allocate_for(PINNED, out, bytes);
}

// Freeing waits for the card first, as the real runtimes' does.
static int release_for(int owner, void *memory) {
    const int code = check_card("freeing");
    if (code)
        return code;
    for (Stream *stream = streams; stream; stream = stream->next)
        if (stream->card == current)
            drain(stream);
    return region_release(owner, memory) ? SUCCESS : REFUSE(INVALID_VALUE, "freeing %p, which is unknown", memory);
}

int call_release(void *memory) {
    return release_for(current, memory);
}

int call_release_pinned(void *memory) {
    return release_for(PINNED, memory);
}

// Streams

int call_create_stream(void **out, unsigned flags) {
    const int code = check_card("creating a stream") ?: flags > 1 ? INVALID_VALUE : SUCCESS;
    if (code)
        return code;
    Stream *stream = zeroed(sizeof *stream);
    *stream = (Stream){.next = streams, .card = current};
    *out = streams = stream;
    return SUCCESS;
}

int call_destroy_stream(void *stream) {
    for (Stream **link = &streams, *self; (self = *link); link = &self->next) {
        if (self == stream) {
            drain(self);
            *link = self->next;
            free(self);
            return SUCCESS;
        }
    }
    return INVALID_VALUE;
}

int call_wait_for(void *stream) {
    Stream *self = stream;
    const int code = check_stream(self) ?: check_card("waiting");
    if (code)
        return code;
    if (!waits_block[current])
        return REFUSE(INVALID_VALUE, "a wait that would spin");
    self->lost = ++counts.waits - counts_at_init.waits == settings.faults.wait;
    drain(self);
    return self->lost ? LAUNCH_FAILED : SUCCESS;
}

static int copy(Stream *stream, int to_owner, void *to, int from_owner, const void *from, size_t bytes) {
    const int code = check_stream(stream);
    if (code)
        return code;
    if (!region_holds(to_owner, to, bytes))
        return REFUSE(INVALID_VALUE, "a copy of %zu bytes to %p leaves %s memory", bytes, to,
                      to_owner == PINNED ? "pinned" : "device");
    if (!region_holds(from_owner, from, bytes))
        return REFUSE(INVALID_VALUE, "a copy of %zu bytes from %p leaves %s memory", bytes, from,
                      from_owner == PINNED ? "pinned" : "device");
    if ((uintptr_t)to - (uintptr_t)from < bytes || (uintptr_t)from - (uintptr_t)to < bytes)
        return REFUSE(INVALID_VALUE, "a copy overlaps itself");
    queue_copy(stream->capture ?: &stream->queue, to, from, bytes);
    return SUCCESS;
}

int call_copy_to_device(void *to, const void *from, size_t bytes, void *stream) {
    counts.bytes_to_device += bytes;
    return copy(stream, current, to, PINNED, from, bytes);
}

int call_copy_to_host(void *to, const void *from, size_t bytes, void *stream) {
    counts.bytes_to_host += bytes;
    return copy(stream, PINNED, to, current, from, bytes);
}

int call_copy_within(void *to, const void *from, size_t bytes, void *stream) {
    return copy(stream, current, to, current, from, bytes);
}

// Between cards

typedef struct {
    int card;
    const Queue *queue; // NULL until it is recorded
    uint64_t mark;
} Event;

int call_create_event(void **out, unsigned flags) {
    const int code = check_card("creating an event") ?: flags != UNTIMED_EVENT ? INVALID_VALUE : SUCCESS;
    if (code)
        return code;
    Event *event = *out = zeroed(sizeof *event);
    event->card = current;
    return SUCCESS;
}

int call_destroy_event(void *event) {
    free(event);
    return SUCCESS;
}

int call_record_event(void *event, void *stream) {
    Stream *self = stream;
    const int code = check_stream(self) ?: check_card("recording an event");
    if (code)
        return code;
    if (((const Event *)event)->card != current)
        return REFUSE(INVALID_VALUE, "an event is recorded on another card than its own");
    *(Event *)event = (Event){current, &self->queue, queue_mark(&self->queue)};
    return SUCCESS;
}

int call_await_event(void *stream, void *event, unsigned flags) {
    Stream *self = stream;
    const Event *awaited = event;
    const int code = check_stream(self) ?: check_card("waiting for an event") ?: flags ? INVALID_VALUE : SUCCESS;
    if (!code && awaited->queue)
        queue_await(&self->queue, awaited->queue, awaited->mark);
    return code;
}

int call_can_reach_peer(int *possible, int ordinal, int peer) {
    if (!card_at(ordinal) || !card_at(peer))
        return INVALID_DEVICE;
    *possible = ordinal != peer && !card_at(ordinal)->integrated && !card_at(peer)->integrated;
    return SUCCESS;
}

int call_enable_peer(int peer, unsigned flags) {
    const int code = check_card("enabling a peer") ?: !card_at(peer) ? INVALID_DEVICE : flags ? INVALID_VALUE : SUCCESS;
    if (code || peers[current][peer])
        return code ?: ALREADY_PEERS;
    peers[current][peer] = true;
    return SUCCESS;
}

int call_copy_between(void *to, int to_card, const void *from, int from_card, size_t bytes, void *stream) {
    Stream *self = stream;
    const int code = check_stream(self) ?: check_card("copying between cards");
    if (code)
        return code;
    if (to_card != current || !region_holds(to_card, to, bytes) || !region_holds(from_card, from, bytes) ||
        !peers[to_card][from_card])
        return REFUSE(INVALID_VALUE, "a copy of %zu bytes is not to this card from one of its peers", bytes);
    queue_peer_copy(&self->queue, to, from_card, from,
                    strcmp(settings.faults.wrong, "peer_copy") == 0 ? bytes - 4 : bytes);
    return SUCCESS;
}

// Kernels

int call_load_module(void **out, const void *image) {
    const int code = check_card("loading kernels") ?: (int)settings.faults.load;
    if (code)
        return code;
    const char *chip = settings.cards[current].chip;
    if (!image_suits(image, chip))
        return REFUSE(NO_BINARY, "the image is not for %s", chip);
    Module *module = zeroed(sizeof *module);
    *module = (Module){image};
    *out = module;
    return SUCCESS;
}

int call_unload_module(void *module) {
    free(module);
    return SUCCESS;
}

int call_find_kernel(void **out, void *module, const char *name) {
    const Module *self = module;
    for (HostKernel *kernel = host_kernels; kernel->name; kernel++) {
        if (strcmp(kernel->name, name) == 0) {
            *out = kernel;
            return image_has_kernel(self->image, kernel)
                       ? SUCCESS
                       : REFUSE(NOT_FOUND, "the image has no %s with the listed argument and block size", name);
        }
    }
    return NOT_FOUND;
}

static bool launch_is_refused(void) {
    const uint64_t before = counts_at_init.launches + counts_at_init.graph_launches;
    return counts.launches + counts.graph_launches - before == settings.faults.launch;
}

int call_launch(void *kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                unsigned threads_z, unsigned shared_bytes, void *stream, void **parameters, void **extra) {
    Stream *self = stream;
    HostKernel *code = kernel;
    const int status = check_stream(self);
    if (status)
        return status;
    if (threads != code->threads || threads_y != 1 || threads_z != 1)
        return REFUSE(INVALID_VALUE, "%s has blocks of %u threads, not %u", code->name, code->threads, threads);
    // HIP counts a grid's threads in 32 bits.
    if (!x || !y || !z || (uint64_t)x * threads > UINT32_MAX || y > MOST_BLOCKS_Y_Z || z > MOST_BLOCKS_Y_Z)
        return REFUSE(INVALID_VALUE, "%s cannot have a grid of (%u, %u, %u)", code->name, x, y, z);
    if (shared_bytes || extra)
        return REFUSE(INVALID_VALUE, "dynamic shared memory and packed arguments are not imitated");
    if (strcmp(code->name, settings.faults.refused) == 0)
        return OUT_OF_RESOURCES;
    if (!self->capture) {
        counts.launches++;
        if (launch_is_refused())
            return OUT_OF_RESOURCES;
    }
    for (const Stream *other = streams; other; other = other->next)
        counts.overlaps += other->card > current && other->queue.first;
    const bool wrong = strcmp(code->name, settings.faults.wrong) == 0;
    queue_kernel(self->capture ?: &self->queue, code, (unsigned[]){x, y, z}, wrong, parameters[0]);
    return SUCCESS;
}

// Graphs

int call_begin_capture(void *stream, int mode) {
    Stream *self = stream;
    const int code = check_stream(self) ?: check_card("starting a capture") ?: mode > 2 ? INVALID_VALUE : SUCCESS;
    if (code)
        return code;
    self->capture = zeroed(sizeof *self->capture);
    self->capture_spoilt = ++counts.captures - counts_at_init.captures == settings.faults.capture;
    return SUCCESS;
}

int call_end_capture(void *stream, void **out) {
    Stream *self = stream;
    Queue *recording = self->capture;
    self->capture = *out = NULL;
    if (!recording)
        return REFUSE(INVALID_VALUE, "there is no capture to end");
    if (self->capture_spoilt) {
        call_destroy_recording(recording);
        return CAPTURE_INVALIDATED;
    }
    *out = recording;
    return SUCCESS;
}

int call_instantiate(void **out, void *recording, unsigned long long flags) {
    const int code = check_card("instantiating a graph") ?: flags ? INVALID_VALUE : SUCCESS;
    if (code)
        return code;
    if (counts.captures - counts_at_init.captures == settings.faults.instantiate)
        return OUT_OF_MEMORY;
    Queue *from = recording, *graph = zeroed(sizeof *graph);
    *graph = *from;
    *from = (Queue){0};
    *out = graph;
    counts.graphs++;
    return SUCCESS;
}

int call_destroy_recording(void *recording) {
    queue_clear(recording);
    free(recording);
    return SUCCESS;
}

int call_launch_graph(void *graph, void *stream) {
    Stream *self = stream;
    const int code = check_stream(self) ?: check_card("launching a graph");
    if (code)
        return code;
    counts.graph_launches++;
    if (launch_is_refused())
        return OUT_OF_RESOURCES;
    counts.graph_kernels += ((const Queue *)graph)->kernels;
    Queue ahead = {0};
    const uint64_t number = counts.graph_launches - counts_at_init.graph_launches;
    queue_graph(settings.faults.stale && number >= settings.faults.stale ? &ahead : &self->queue, graph);
    queue_drain(&ahead, self->card);
    return SUCCESS;
}

int call_destroy_graph(void *graph) {
    if (((const Queue *)graph)->times_queued) {
        complain("a graph was freed while it was queued");
        abort(); // no caller looks at this call's code
    }
    return call_destroy_recording(graph);
}
