// steps SHAPE [options]: for the simulated card to count. Runs a step for each line that it reads, with no weights made
// and no earlier tokens computed, and writes a line of JSON with the op that each of its launches was for.
//   prompt DEPTH ROWS   a part of a prompt that is centred on DEPTH; with 0 rows, as many as the plan allows
//   decode DEPTH ROWS   rows from DEPTH on, each of which is sampled
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/flags/engine_flags.h"
#include "device/gpu/queue.h"
#include "engine/runner.h"
#include "model/random_model.h"

enum { CONTEXT = 136 << 10, PAGES = CONTEXT / PAGE_TOKENS, MOST_MATRICES = 4096 };

static const OpImpl *device_ops;
static const char *running_op, *separator;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
__typeof__(queue_launch) __real_queue_launch, __wrap_queue_launch;

void *__wrap_queue_launch(Queue *queue, Kernel kernel, Grid grid, const void *arguments) {
    if (grid.blocks[0] && grid.blocks[1] && grid.blocks[2]) {
        printf("%s\"%s\"", separator, running_op);
        separator = ", ";
    }
    return __real_queue_launch(queue, kernel, grid, arguments);
}
// NOLINTEND(bugprone-reserved-identifier)

static void run_op(Device *device, const Op *op) {
    running_op = op_name(op->kind);
    device_ops[op->kind].run(device, op);
}

static DeviceMatrix *new_empty_matrix(Device *device, const Tensor *tensor, Error *err) {
    static DeviceMatrix matrices[MOST_MATRICES];
    static int count;
    const void *panels = count < MOST_MATRICES || FAIL(err, ERROR_LIMIT, "too many matrices")
                             ? device->new_buffer(device, device->matrix_bytes(device, tensor), NULL, err)
                             : NULL;
    if (!panels)
        return NULL;
    matrices[count] = (DeviceMatrix){tensor->type, tensor->rows, tensor->columns, panels};
    return &matrices[count++];
}

static Model *load_without_weights(const Runner *runner, const Checkpoint *checkpoint, Error *err) {
    static OpImpl named_ops[OP_KINDS];
    Device *device = runner->plan.placement.devices[0];
    device_ops = device->ops;
    for (OpKind kind = 0; kind < OP_KINDS; kind++)
        named_ops[kind] = (OpImpl){run_op, device_ops[kind].prepare};
    device->ops = named_ops;
    device->new_matrix = new_empty_matrix;
    const ModelLimits limits = {CONTEXT, runner->plan.rows, PAGES, PAGES, 1, .output_rows = MAX_STEP_SPANS};
    return model_load(checkpoint, runner->plan.placement, &limits, err);
}

static bool run_step(Runner *runner, bool is_prompt, int depth, int rows, Error *err) {
    static int32_t counting[MAX_STEP_ROWS];
    for (int i = 0; i < MAX_STEP_ROWS; i++)
        counting[i] = i;
    rows = rows ?: runner->plan.rows;
    depth -= is_prompt ? rows / 2 : 0;
    if (depth < 0 || depth + rows > CONTEXT || rows < 1 || rows > (is_prompt ? runner->plan.rows : MAX_STEP_SPANS))
        return FAIL(err, ERROR_LIMIT, "a step of %d rows at %d is out of range", rows, depth);
    step_clear(runner->step);
    step_add_span(runner->step, &(Cursor){depth, counting, .read_state = 0, .write_state = 0}, counting, rows);
    for (int row = is_prompt ? rows - 1 : 0; row < rows; row++)
        step_add_output(runner->step, row);
    printf("{\"depth\": %d, \"rows\": %d, \"ops\": [", depth, rows);
    separator = "";
    const bool ok = runner_step_top_k(runner, runner->vocabulary, false, false, err);
    puts("]}");
    return ok;
}

static bool run(const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    Runner runner;
    bool ok = runner_plan(&runner, checkpoint, options, err) &&
              (runner.hardware.driver || FAIL(err, ERROR_UNSUPPORTED, "there is no GPU"));
    runner.step = ok ? step_new(runner.plan.rows, PAGES) : NULL;
    runner.model = runner.step ? load_without_weights(&runner, checkpoint, err) : NULL;
    ok = runner.model;
    char kind[16], depth[16], rows[16];
    while (ok && scanf("%15s %15s %15s", kind, depth, rows) == 3)
        ok = run_step(&runner, strcmp(kind, "prompt") == 0, (int)strtol(depth, NULL, 10), (int)strtol(rows, NULL, 10),
                      err);
    runner_close(&runner);
    return ok;
}

int main(int argc, char **argv) {
    Error err = {0};
    ConfigOverrides overrides = {0};
    EngineOptions options = {.parallel = 1};
    const char *operands[MAX_OPERANDS];
    const Flag flags[] = {
        {"--step-rows", "N", "the most rows in a step", FLAG_INT, &options.step_rows, 1, MAX_STEP_ROWS, NULL},
        DEVICE_FLAGS(options),
        OVERRIDE_FLAGS(overrides),
        {0},
    };
    const Command command = {"steps", "SHAPE",          "Runs steps to be counted.", "  echo decode 200 1 | steps tiny",
                             flags,   .max_operands = 1};
    ModelShape shape;
    const bool parsed =
        args_parse(&command, argc, argv, operands, &err) && shape_parse(operands[0] ?: "", &shape, &err);
    options.context = MAX_STEP_ROWS;
    Checkpoint *checkpoint = parsed ? random_model_open(&shape, &overrides, &err) : NULL;
    const bool ok = checkpoint && run(checkpoint, &options, &err);
    checkpoint_close(checkpoint);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
