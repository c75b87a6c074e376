#include "cli/compat/programs.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/sizes.h"
#include "cli/commands/commands.h"

static const Program PROGRAMS[] = {
    {"llama-server", llama_server},   {"llama-cli", llama_cli},     {"llama-quantize", llama_quantize},
    {"llama-bench", llama_bench},     {"crane-serve", crane_serve}, {"gdn_bench", crane_gdn_bench},
    {"topk_bench", crane_topk_bench},
};

const Program *program_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(PROGRAMS); i++)
        if (strcmp(name, PROGRAMS[i].name) == 0)
            return &PROGRAMS[i];
    return NULL;
}

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "GNU " __VERSION__
#endif

// Build 0 is what llama.cpp reports when it has no number.
void llama_print_version(void) {
    struct utsname system = {0};
    uname(&system);
    fprintf(stderr, "version: %s (build 0, commit %s)\nbuilt with %s for %s %s\n", HERON_VERSION, build_commit(),
            COMPILER, system.sysname, system.machine);
}
