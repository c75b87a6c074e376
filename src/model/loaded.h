// What a loaded model is made of.
#pragma once

#include "device/device.h"
#include "model/drafters/shortlist.h"
#include "model/family.h"
#include "model/model.h"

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

// A graph's ops on their devices, with the moves between those devices, in the order that the host issues them. The
// host waits for none of it, except to read rows back.
typedef struct {
    Instruction *instructions;
    size_t count, room;
} Program;

// Steps that overlap must differ in `turn`, which is 0 or 1.
void program_run(const Program *program, const Step *step, int turn);

// The devices that have the same layers. A step goes through the stages in order.
typedef struct {
    Device *devices[MAX_CARDS];
    int count;
    Program program; // up to the tail of the forward pass
} Stage;

enum { MAX_STAGES = 1 + MAX_CARDS };

// One layer's part, on one device, of every block of a kind.
typedef struct {
    Device *device;
    DeviceBuffer *buffer;
    BlockKind kind;
    size_t bytes; // of each block's part
} StateArray;

// From the output rows' residuals to their logits, and the best of those.
typedef struct {
    Program program;
    Program top_k;           // one op, whose options a step of the target sets
    DeviceBuffer *residuals; // [output rows, width]
    DeviceBuffer *logits;    // [output rows, vocabulary], or a drafter's shortlist of it
    DeviceBuffer *best;      // [output rows] of TopLogits
    DeviceBuffer *queries;   // [output rows, query_width], from Graph.query_head; or NULL
    int query_width;
} Head;

enum { MAX_HOST_TABLES = 2 };

// It runs on its target's last device.
typedef struct {
    Program passes[PASS_KINDS]; // empty where its graph has no such pass
    Head head;
    Shortlist shortlist;
    DeviceBuffer *shortlist_runs;
    TopLogits *candidates; // on the host, for each output row
    float *queries;        // on the host, for each output row

    const DrafterFamily *family; // or NULL
    void *own;                   // a copy of that family's settings
    HostTable tables[MAX_HOST_TABLES];

    // Of a smaller model, which follows its target with forward passes.
    Step *postponed, *spare_step;
    int first_spare_state; // one for each journal, beyond the target's
} DraftModel;

struct Model {
    ModelConfig config;
    Device *last_device; // which has the head
    Stage stages[MAX_STAGES];
    int stage_count;

    // The forward pass from its tail on, which leaves the output rows' residuals with the head.
    Program tail_for_all_rows;
    Program tail_for_output_rows; // empty if the other rows are always needed
    Program to_hidden;            // from the residual to `hidden`
    DeviceBuffer *hidden;         // [rows, width] after the last norm; NULL unless a pooling or the drafter reads them
    bool drafter_reads_hidden;
    Head head; // zeroed in an encoder

    StateArray *arrays; // the drafter's too
    size_t array_count, array_room;
    DraftModel *drafter; // or NULL
    Arena arena;         // all that the host keeps but those lists

    int submitted_outputs;
    bool keeps_hidden; // of the step that was last submitted
    int turn;          // which outbox that step goes from stage to stage in
    bool running;      // that step has not been waited for
    Error failure;     // of any device; it is for good
};

// Waits for a step that was left running. False if any device has failed.
bool model_settle(Model *model);

// Keeps the drafter's K, V and state up to date, after the target's own ops for the step.
void drafter_follow(Model *model, const Step *step);

// Runs what the drafter has put off, if there is a drafter.
void drafter_catch_up(Model *model);
