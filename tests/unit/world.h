// What the tests of the scheduler share: a cache and a scheduler, and jobs that note what becomes of them.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "engine/scheduler.h"
#include "scratch.h"

typedef struct {
    Job job;         // first, so that the hook can cast
    int32_t *tokens; // the prompt, then the reply
    int length;
    int turns[128];
    int32_t forced;    // every token of the reply, or 0 to draw them
    int snapshot_hint; // the length at which the hook reports one
    bool ended;
    JobResult result;
} Client;

static inline Steering client_steer(Job *job) {
    const Client *client = (Client *)job;
    return (Steering){.forces = client->forced, .forced = client->forced};
}

static inline Verdict client_take(Job *job, const Draw *draw) {
    Client *client = (Client *)job;
    client->tokens[client->length++] = draw->chosen.token;
    return client->length == client->snapshot_hint ? VERDICT_SNAPSHOT_HINT : VERDICT_GO_ON;
}

static inline void client_finish(Job *job, const JobResult *result) {
    Client *client = (Client *)job;
    assert_false(client->ended);
    client->ended = true;
    client->result = *result;
}

typedef struct {
    Storage *storage;
    CacheOptions options;
    int context, parallel, vocabulary;
    Speculator speculator;
    int step_rows; // 0 for the default
    Cache cache;
    Scheduler scheduler;
    Client *clients[1024];
    int client_count;
} World;

// Fill in the world's fields up to `step_rows` first.
static inline void world_start(World *world) {
    Error err;
    assert_ok(cache_open(&world->cache, &world->options, world->storage, &err), err);
    world->scheduler = (Scheduler){&world->cache,
                                   sampler_new(world->vocabulary),
                                   .parallel = world->parallel,
                                   .step_rows = world->step_rows ?: DEFAULT_STEP_ROWS,
                                   .encodes = world->options.keeps_nothing,
                                   .speculator = world->speculator};
    scheduler_init(&world->scheduler);
}

// Nothing may be held once every job has ended.
static inline void world_stop(World *world) {
    scheduler_cancel_all(&world->scheduler);
    assert_int_equal(world->cache.tree.held_count, 0);
    assert_int_equal(world->cache.windows.held_count, 0);
    for (int index = 0; index < world->cache.snapshots.count; index++)
        assert_int_equal(world->cache.snapshots.states[index].users, 0);
    snapshots_drop_all(&world->cache.snapshots, EVERY_OWNER);
    assert_int_equal(world->cache.windows.spare_count, world->cache.windows.capacity);
    cache_close(&world->cache);
    free(world->scheduler.sampler);
}

typedef struct {
    Outputs outputs; // first, so that its function can cast
    const float *logits;
    int width;
} HostOutputs;

static inline const float *host_logits(Outputs *outputs, int output_row, UNUSED Error *err) {
    const HostOutputs *host = (HostOutputs *)outputs;
    return host->logits + output_row * host->width;
}

// Ends the step with these logits. So few are selected that some draws need the rest.
static inline void world_commit(World *world, const Step *step, const float *logits) {
    static TopLogits top_logits[DEFAULT_STEP_ROWS];
    for (int output_row = 0; output_row < step->output_count; output_row++)
        top_logits_make(logits + output_row * world->vocabulary, world->vocabulary, 2, false, &top_logits[output_row]);
    HostOutputs host = {{top_logits, .logits = host_logits}, logits, world->vocabulary};
    scheduler_commit(&world->scheduler, step, &host.outputs, NULL);
}

static inline void world_persist(World *world) {
    while (cache_persist_one(&world->cache)) {
    }
}

static inline void world_free_clients(World *world) {
    while (world->client_count) {
        Client *client = world->clients[--world->client_count];
        free(client->tokens);
        free(client);
    }
}

// Its prompt starts with the first `length` tokens of `from`, and their turns.
static inline Client *client_new(World *world, const Client *from, int length) {
    static const JobHook HOOK = {client_steer, client_take, client_finish};
    Client *client = world->clients[world->client_count++] = calloc(1, sizeof *client);
    client->tokens = calloc((size_t)world->context, sizeof *client->tokens);
    client->job = (Job){client->tokens, .turns = client->turns, .token_limit = world->vocabulary, .hook = &HOOK};
    if (from)
        memcpy(client->tokens, from->tokens, sizeof *from->tokens * length);
    client->length = length;
    for (int *count = &client->job.turn_count; from && *count < from->job.turn_count && from->turns[*count] < length;
         ++*count)
        client->turns[*count] = from->turns[*count];
    return client;
}

static inline void client_open_turn(Client *client) {
    client->turns[client->job.turn_count++] = client->length;
}

static inline Client *world_submit(World *world, Client *client, int max_tokens) {
    client->job.prompt_length = client->length;
    client->job.options.max_tokens = max_tokens;
    scheduler_add(&world->scheduler, sequence_new(&client->job, world->context, &world->cache.root));
    return client;
}

// Calls `visit`, if there is one, for each file of a disk cache, and returns their sizes' sum.
static inline uint64_t visit_cache_files(const char *folder, void (*visit)(int folder, const char *name, void *user),
                                         void *user) {
    char path[PATH_MAX];
    Error err;
    assert_ok(path_join(path, folder, "heron-prompts", &err), err);
    DIR *files = opendir(path);
    if (!files)
        return 0;
    const int descriptor = dirfd(files);
    ASSUME(descriptor >= 0);
    uint64_t bytes = 0;
    for (const struct dirent *entry; (entry = readdir(files));) {
        struct stat status;
        if (fstatat(descriptor, entry->d_name, &status, 0) != 0 || !S_ISREG(status.st_mode))
            continue;
        bytes += (uint64_t)status.st_size;
        if (visit)
            visit(descriptor, entry->d_name, user);
    }
    closedir(files);
    return bytes;
}
