#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>

#include "cli/commands/run/run.h"
#include "cli/commands/run/terminal.h"
#include "runtime/inbox.h"
#include "server/core/metrics.h"

// Static, for the signal handler's sake.
static sem_t attention; // posted for each event and each interrupt
static atomic_bool interrupted;

static void on_interrupt(int number) {
    (void)number;
    interrupted = true;
    sem_post(&attention);
}

static void on_events_waiting(void *user) {
    (void)user;
    sem_post(&attention);
}

void turns_begin(bool catch_interrupts) {
    sem_init(&attention, 0, 0);
    signal(SIGPIPE, SIG_IGN);
    if (catch_interrupts)
        signal(SIGINT, on_interrupt);
}

typedef struct {
    Turn *turn;
    Output answer, aside;
} Viewer;

static void show_event(void *user, const Event *event) {
    Viewer *viewer = user;
    Turn *turn = viewer->turn;
    if (event->kind == EVENT_REASONING) {
        buffer_append(&turn->reasoning, event->text.data, event->text.length);
        output_write(&viewer->aside, event->text);
    } else if (event->kind == EVENT_TEXT) {
        if (turn->reasoning.length && !turn->text.length) {
            output_end_line(&viewer->aside);
            output_write(&viewer->aside, slice_of("\n"));
        }
        buffer_append(&turn->text, event->text.data, event->text.length);
        output_write(&viewer->answer, event->text);
    } else if (event->kind == EVENT_END) {
        turn->result = *event->result;
        output_end_line(&viewer->aside);
        output_end_line(&viewer->answer);
    }
}

void turn_show_summary(const JobResult *result, int max_tokens) {
    const char *ending = "";
    if (result->reason == FINISH_CANCELLED)
        ending = "; interrupted";
    else if (result->reason == FINISH_LENGTH)
        ending = result->reply_tokens == max_tokens ? "; cut off by -n" : "; cut off, as the context is full";
    const int computed = result->prompt_tokens - result->cached_tokens;
    char line[256];
    if (result->reply_tokens)
        snprintf(line, sizeof line, "[reply: %d tokens, %.1f tokens/s; prompt: %d new tokens, %.0f tokens/s%s]\n",
                 result->reply_tokens, ratio(result->reply_tokens - 1, result->reply_seconds), computed,
                 ratio(computed, result->prompt_seconds), ending);
    else
        snprintf(line, sizeof line, "[no reply%s]\n", ending);
    Output aside = output_open(stderr, true);
    output_write(&aside, slice_of(line));
}

static bool watch_reply(Instance *instance, Request request, Viewer *viewer, Error *err) {
    Inbox inbox;
    inbox_init(&inbox, on_events_waiting, viewer);
    request.on_event = inbox_put;
    request.user = &inbox;
    interrupted = false;
    Reply *reply = instance_submit(instance, &request, err);
    const bool submitted = reply != NULL;
    if (submitted) {
        while (!inbox_take(&inbox, show_event)) {
            if (interrupted || viewer->answer.failure)
                reply_cancel(reply);
            sem_wait(&attention);
        }
        reply_free(reply);
    }
    inbox_free(&inbox);
    return submitted;
}

bool turn_take(Instance *instance, const RequestDefaults *settings, const Conversation *conversation, Slice raw_prompt,
               SummaryPrinter *show_summary, Turn *turn, Error *err) {
    *turn = (Turn){0};
    const PromptPart text = {raw_prompt, NO_TOKEN};
    Request request = {REQUEST_GENERATE, .conversation = conversation, .prompt = {&text, .count = 1},
                       .options = settings->options};
    options_settle_seed(&request.options);
    Viewer viewer = {.turn = turn, .answer = output_open(stdout, false), .aside = output_open(stderr, true)};
    if (!watch_reply(instance, request, &viewer, err))
        return false;
    turn->output_closed = viewer.answer.failure == EPIPE;
    if (viewer.answer.failure)
        return turn->output_closed ||
               FAIL(err, ERROR_IO, "cannot write the reply: %s", strerror(viewer.answer.failure));
    if (turn->result.reason != FINISH_ERROR && show_summary)
        show_summary(&turn->result, request.options.job.max_tokens);
    return !(turn->reasoning.failed || turn->text.failed) || FAIL_MEMORY(err);
}

void turn_free(Turn *turn) {
    buffer_free(&turn->reasoning);
    buffer_free(&turn->text);
}
