#include "server/shutdown.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

static const struct itimerspec DEADLINE = {.it_value = {.tv_sec = 4, .tv_nsec = 500000000}};

static int signal_pipe[2];
static timer_t exit_timer;
static volatile sig_atomic_t armed, exit_status;

static void on_deadline(int number) {
    (void)number;
    _exit(exit_status);
}

static void arm_deadline(void) {
    if (!armed)
        timer_settime(exit_timer, 0, &DEADLINE, NULL);
    armed = 1;
}

// The timer is armed here, as the loop itself may be busy.
static void on_stop_signal(int number) {
    (void)number;
    const int saved = errno;
    arm_deadline();
    const ssize_t written = write(signal_pipe[1], "", 1);
    (void)written; // a full pipe has said it already
    errno = saved;
}

int shutdown_catch_signals(void) {
    if (pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) != 0 || timer_create(CLOCK_MONOTONIC, NULL, &exit_timer) != 0)
        return -1;
    const struct sigaction stop = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_deadline}, NULL);
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    return signal_pipe[0];
}

void shutdown_after_failure(void) {
    exit_status = 1;
    arm_deadline();
}
