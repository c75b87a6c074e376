// How the card tells of a mistake: in the program that runs on it, or in what that program asks of the simulation.
#pragma once

#include <stdint.h>

enum { REPORT_STATUS = 70 };

// What the card is running, for reports. Only its one thread sets this.
typedef struct {
    const char *kernel; // NULL outside a launch
    const char *instruction;
    uint64_t offset; // of that in the code object, as llvm-objdump shows it
    uint32_t workgroup[3];
    int wave;
} Whereabouts;

extern Whereabouts whereabouts;

// Prints one line, and ends the process with REPORT_STATUS.
_Noreturn void report(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The pointer, which is reported if it is NULL.
void *allocated(void *pointer);
