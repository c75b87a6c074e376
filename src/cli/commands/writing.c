#include <signal.h>

#include "base/new_file.h"
#include "base/sizes.h"
#include "cli/commands/commands.h"

// The process ends by the signal that it got, so that a script that called heron ends too.
static void end_tidily(int number) {
    new_file_abandon();
    signal(number, SIG_DFL);
    raise(number);
}

void prepare_for_writing(void) {
    static const int ENDINGS[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++) {
        struct sigaction before;
        if (sigaction(ENDINGS[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN) // as under nohup
            sigaction(ENDINGS[i], &(struct sigaction){.sa_handler = end_tidily}, NULL);
    }
    signal(SIGXFSZ, SIG_IGN);
}
