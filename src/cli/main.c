#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "cli/commands/commands.h"
#include "cli/compat/programs.h"
#include "cli/logging.h"
#include "device/gpu/choose.h"

static const struct {
    const char *name, *operands, *summary;
    bool (*run)(int argc, char **argv, Error *err);
} COMMANDS[] = {
    {"run", "MODEL [PROMPT]", "chat in the terminal, or answer once", command_run},
    {"serve", "MODEL", "serve OpenAI's and Anthropic's APIs over HTTP", command_serve},
    {"setup", "CLIENT", "print the settings that point a coding agent at the server", command_setup},
    {"pull", "OWNER/REPO[:TAG]", "download a model into the Hugging Face cache", command_pull},
    {"info", "MODEL", "show what a model is, and the memory that it needs", command_info},
    {"quantize", "IN OUT TYPE", "write a model as a GGUF of another type", command_quantize},
    {"perplexity", "MODEL -f TEXT", "measure perplexity, and KL divergence from another model", command_perplexity},
    {"bench", "MODEL", "measure prefill and decode speed", command_bench},
    {"doctor", "", "check the GPU and every kernel, for a bug report", command_doctor},
};

static void print_usage(FILE *stream) {
    fprintf(stream, "heron runs language models on your own machine.\n\nUsage:\n");
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(stream, "  heron %-10s %-18s %s\n", COMMANDS[i].name, COMMANDS[i].operands, COMMANDS[i].summary);
    fprintf(stream, "  heron --version\n\n"
                    "MODEL is a .gguf file, a Hugging Face folder, or a Hugging Face name.\n"
                    "Called through a link in libexec/heron, such as llama-server, it stands in for that program.\n"
                    "'heron COMMAND --help' describes a command. To start:\n"
                    "  heron run HuggingFaceTB/SmolLM2-135M-Instruct\n");
}

const char *build_commit(void) {
    return HERON_COMMIT;
}

void print_version(void) {
    printf("heron %s (%s)\n", HERON_VERSION, HERON_COMMIT);
}

static bool dispatch(int argc, char **argv, Error *err) {
    const char *name = argv[0];
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        if (strcmp(name, COMMANDS[i].name) == 0)
            return COMMANDS[i].run(argc, argv, err);
    if (strcmp(name, "--version") == 0) {
        print_version();
        printf("GPU kernels: %s\n", *gpu_targets() ? gpu_targets() : "none");
    } else if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_usage(stdout);
    } else {
        return FAIL(err, ERROR_INVALID, "unknown %s '%s'; see 'heron --help'", name[0] == '-' ? "flag" : "command",
                    name);
    }
    return true;
}

// A file or socket would take the number of a closed one, and get what is printed. Standard output stays unwritable,
// so that a command whose result goes there can still tell.
static bool occupy_standard_descriptors(Error *err) {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", descriptor == STDERR_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return FAIL(err, ERROR_IO, "cannot open /dev/null: %s", strerror(errno));
    return true;
}

// A report that a full disk has lost is a failure. One that nobody is there to read is not.
static bool flush_output(Error *err) {
    return fflush(stdout) == 0 || errno == EBADF || errno == EPIPE ||
           FAIL(err, ERROR_IO, "cannot write to standard output: %s", strerror(errno));
}

int main(int argc, char **argv) {
    const Program *linked = argc ? program_named(basename(argv[0])) : NULL;
    if (!linked && argc < 2) {
        print_usage(stderr);
        return 1;
    }
    Error err = {0};
    const bool ready = occupy_standard_descriptors(&err);
    logging_start();
    if (ready && (linked ? linked->run(argc, argv, &err) : dispatch(argc - 1, argv + 1, &err)) && flush_output(&err))
        return 0;
    logging_report_failure(linked ? linked->name : "heron", &err);
    return 1;
}
