// Linked into the program, this makes the model want the tokens that a test has chosen. All else is real: the model
// runs, the cache fills, and the request's own steering comes first.
//
// SCRIPT_FILE has a line for each coming reply: a pace, then token ids. A reply with no line, or one that outlasts its
// line, is the model's own. A token that the request bans is skipped. The paces are:
//   fast    as the model goes
//   slow    each step takes 0.2 s, until the file SCRIPT_GATE exists
//   stuck   no step ends until then
//   broken  the reply fails after its tokens
// Timers that repeat run a hundred times as fast if SCRIPT_HURRY is set.
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "engine/engine.h"
#include "model/model.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
typeof(engine_submit) __real_engine_submit, __wrap_engine_submit;
typeof(model_submit) __real_model_submit, __wrap_model_submit;
typeof(event_add) __real_event_add, __wrap_event_add;

typedef struct {
    JobHook hook; // first, so that the job leads back here
    const JobHook *own_hook;
    char *line, *next;
    uint64_t wanted[];
} Script;

static _Atomic enum { FAST, SLOW, STUCK } pace;

static Steering steer(Job *job) {
    Script *script = (Script *)job->hook;
    Steering steering = script->own_hook->steer(job);
    memset(script->wanted, 0, DIVIDE_UP((size_t)job->token_limit, 64) * sizeof *script->wanted);
    while (!steering.forces && *script->next == ' ') {
        const long token = strtol(script->next, &script->next, 10);
        if (!steering.allowed || steering.allowed[token / 64] >> token % 64 & 1) {
            script->wanted[token / 64] = 1ULL << token % 64;
            steering.allowed = script->wanted;
            return steering;
        }
    }
    if (slice_starts_with(slice_of(script->line), "broken"))
        steering.allowed = script->wanted;
    return steering;
}

static void finish(Job *job, const JobResult *result) {
    Script *script = (Script *)job->hook;
    JobResult told = *result;
    if (told.reason == FINISH_ERROR)
        error_set(&told.error, ERROR_COMPUTE, "the script broke");
    job->hook = script->own_hook;
    free(script->line);
    free(script);
    job->hook->finish(job, &told);
}

// NULL if there is none.
static char *next_line(void) {
    static long offset;
    const char *path = getenv("SCRIPT_FILE");
    FILE *file = path ? fopen(path, "r") : NULL;
    char *line = NULL;
    size_t capacity = 0;
    const ssize_t length = file && fseek(file, offset, SEEK_SET) == 0 ? getline(&line, &capacity, file) : 0;
    if (file)
        fclose(file);
    if (length > 0) {
        offset += length;
        return line;
    }
    free(line);
    return NULL;
}

void __wrap_engine_submit(Engine *engine, Job *job) {
    char *line = next_line();
    Script *script = line ? malloc(sizeof *script + DIVIDE_UP((size_t)job->token_limit, 64) * sizeof(uint64_t)) : NULL;
    if (script) {
        *script = (Script){{steer, job->hook->take, finish}, job->hook, line, line + strcspn(line, " \n")};
        job->hook = &script->hook;
        pace = slice_starts_with(slice_of(line), "slow")    ? SLOW
               : slice_starts_with(slice_of(line), "stuck") ? STUCK
                                                            : FAST;
    } else {
        free(line);
    }
    __real_engine_submit(engine, job);
}

void __wrap_model_submit(Model *model, const Step *step, TopKRequest request) {
    const char *gate = getenv("SCRIPT_GATE") ?: "";
    for (int naps = 0; (pace == STUCK || (pace == SLOW && naps < 20)) && access(gate, F_OK) != 0; naps++)
        usleep(10000);
    __real_model_submit(model, step, request);
}

int __wrap_event_add(struct event *event, const struct timeval *timeout) {
    const bool hurries = timeout && event_get_events(event) == EV_PERSIST && getenv("SCRIPT_HURRY");
    return __real_event_add(event, hurries ? &(struct timeval){.tv_usec = timeout->tv_sec * 10000} : timeout);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
