// A step's way through the stages, its results, and the blocks of state that it leaves. A step that nobody needs
// results from is not waited for, so that the first stage can start on the next, and a long prompt keeps two stages
// busy.
#include "model/loaded.h"

// If the GPU has failed, the step's own wait says why.
static void read_back(Device *gpu, const Move *move, size_t bytes) {
    if (gpu->read(gpu, move->buffer, 0, move->crossing, bytes))
        move->cpu->write(move->cpu, move->on_cpu, 0, move->crossing, bytes);
}

static size_t bytes_of(const Move *move, const Step *step) {
    return sizeof(float) * step->row_count * move->width;
}

void program_run(const Program *program, const Step *step, int turn) {
    for (size_t i = 0; i < program->count; i++) {
        const Instruction *next = &program->instructions[i];
        const Move *move = &next->move;
        Device *device = next->device;
        switch (next->action) {
        case DO_BEGIN:
            device->begin(device, step);
            break;
        case DO_OP:
            device_run(device, &next->op);
            break;
        case DO_SEND:
            device->send(device, move->buffer, bytes_of(move, step), &move->outboxes[turn]);
            break;
        case DO_RECEIVE:
            device->receive(device, &move->outboxes[turn], bytes_of(move, step), move->buffer);
            break;
        case DO_READ_BACK:
            read_back(device, move, bytes_of(move, step));
            break;
        case DO_SUBMIT:
            device->submit(device);
            break;
        }
    }
}

// After a failure nothing is waited for, since it may itself be waiting for the device that failed.
static bool wait_for_stage(Model *model, const Stage *stage, const Device *except) {
    for (int i = 0; i < stage->count && !model->failure.code; i++)
        if (stage->devices[i] != except)
            stage->devices[i]->wait(stage->devices[i], NULL, 0, &model->failure);
    return !model->failure.code;
}

static bool wait_for_all(Model *model, const Device *except) {
    for (int i = 0; i < model->stage_count; i++)
        wait_for_stage(model, &model->stages[i], except);
    return !model->failure.code;
}

bool model_settle(Model *model) {
    const bool was_running = model->running;
    model->running = false;
    return was_running ? wait_for_all(model, NULL) : !model->failure.code;
}

static void run_head(const Model *model, const Step *step, TopKRequest request) {
    program_run(&model->head.program, step, model->turn);
    if (!request.count || !model->head.logits)
        return;
    Op op = model->head.top_k.instructions->op;
    op.top_k.count = request.count;
    op.top_k.wanted = request.wanted;
    op.top_k.with_totals = request.with_totals;
    device_run(model->last_device, &op);
}

void model_submit(Model *model, const Step *step, TopKRequest request) {
    model->submitted_outputs = step->output_count;
    model->keeps_hidden = request.hidden;
    model->turn ^= 1;
    for (const Stage *stage = model->stages; stage < model->stages + model->stage_count; stage++) {
        // No stage gets two steps ahead, where it would refill an outbox too soon.
        if (model->failure.code || (model->running && !wait_for_stage(model, stage, NULL)))
            return;
        program_run(&stage->program, step, model->turn);
    }
    const bool all_rows = request.hidden || !model->tail_for_output_rows.count;
    program_run(all_rows ? &model->tail_for_all_rows : &model->tail_for_output_rows, step, model->turn);
    if (request.hidden || model->drafter_reads_hidden)
        program_run(&model->to_hidden, step, model->turn);
    run_head(model, step, request);
    model->last_device->submit(model->last_device);
    if (model->drafter)
        drafter_follow(model, step);
}

static const void *collect(Model *model, const DeviceBuffer *result, size_t bytes_a_row, Error *err) {
    Device *device = model->last_device;
    const void *values = model; // none of which are read
    model->running = !model->submitted_outputs && !model->keeps_hidden && model->stage_count > 1;
    if (!model->running && wait_for_all(model, device))
        values = device->wait(device, result, bytes_a_row * model->submitted_outputs, &model->failure);
    if (model->failure.code)
        *err = model->failure;
    return model->failure.code ? NULL : values;
}

const float *model_collect(Model *model, Error *err) {
    return collect(model, model->head.logits, sizeof(float) * model->config.vocabulary, err);
}

const TopLogits *model_collect_best(Model *model, Error *err) {
    const TopLogits *best = collect(model, model->head.best, sizeof *best, err);
    for (int row = 0; best && model->drafter && row < model->submitted_outputs; row++)
        shortlist_note_best(&model->drafter->shortlist, &best[row]);
    return best;
}

bool model_read_logits(Model *model, int output_row, float *out, Error *err) {
    Device *device = model->last_device;
    const size_t bytes = sizeof *out * model->config.vocabulary;
    return device->read(device, model->head.logits, output_row * bytes, out, bytes) ||
           FAIL(err, ERROR_COMPUTE, "the device failed while logits were read from it");
}

bool model_read_hidden(Model *model, int first_row, int count, float *out, Error *err) {
    Device *device = model->last_device;
    const size_t bytes = sizeof *out * model->config.width;
    return device->read(device, model->hidden, first_row * bytes, out, count * bytes) ||
           FAIL(err, ERROR_COMPUTE, "the device failed while hidden states were read from it");
}

// A block is one element of each of these.
// NOLINTBEGIN(bugprone-macro-parentheses): it declares its variable
#define EACH_ARRAY(array, model, of_kind)                                                                    \
    for (const StateArray *array = (model)->arrays; array < (model)->arrays + (model)->array_count; array++) \
        if (array->kind == (of_kind))
// NOLINTEND(bugprone-macro-parentheses)

void model_copy_block(Model *model, BlockKind kind, int from, int to) {
    drafter_catch_up(model);
    EACH_ARRAY (array, model, kind)
        array->device->copy(array->device, array->buffer, from * array->bytes, to * array->bytes, array->bytes);
}

// What one device holds is wrong if an earlier one has failed.
bool model_save_block(Model *model, BlockKind kind, int index, void *out) {
    if (!model_settle(model))
        return false;
    drafter_catch_up(model);
    EACH_ARRAY (array, model, kind) {
        if (!array->device->read(array->device, array->buffer, index * array->bytes, out, array->bytes))
            return false;
        out = (char *)out + array->bytes;
    }
    return true;
}

void model_load_block(Model *model, BlockKind kind, int index, const void *in) {
    drafter_catch_up(model);
    EACH_ARRAY (array, model, kind) {
        array->device->write(array->device, array->buffer, index * array->bytes, in, array->bytes);
        in = (const char *)in + array->bytes;
    }
}
