#include "report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

Whereabouts whereabouts;

void report(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("\nsimulated card: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    const Whereabouts *at = &whereabouts;
    if (at->kernel)
        fprintf(stderr, " (%s in %s at %#" PRIx64 ", workgroup %u,%u,%u, wave %d)", at->instruction, at->kernel,
                at->offset, at->workgroup[0], at->workgroup[1], at->workgroup[2], at->wave);
    fputs("\n", stderr);
    _exit(REPORT_STATUS);
}

void *allocated(void *pointer) {
    if (!pointer)
        report("the host is out of memory");
    return pointer;
}
