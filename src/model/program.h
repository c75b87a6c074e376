// What a loaded model runs: its graph's ops on their devices, with the moves between those devices, in the order that
// the host issues them. The host waits for none of it, except to read rows back.
#pragma once

#include "device/device.h"

typedef enum {
    DO_BEGIN, // names the step
    DO_OP,
    DO_SEND,
    DO_RECEIVE,
    DO_READ_BACK, // from a GPU to the CPU
    DO_SUBMIT,
} Action;

// The step's rows, on their way from or to `buffer`.
typedef struct {
    DeviceBuffer *buffer;
    int width;
    Outbox outboxes[2]; // to send or receive: one for each turn

    // To read back.
    Device *cpu;
    DeviceBuffer *on_cpu;
    float *crossing; // room for the rows
} Move;

typedef struct {
    Action action;
    Device *device;
    union {
        Op op;
        Move move;
    };
} Instruction;

typedef struct {
    Instruction *instructions;
    size_t count, room;
} Program;

// Steps that overlap must differ in `turn`, which is 0 or 1.
void program_run(const Program *program, const Step *step, int turn);
