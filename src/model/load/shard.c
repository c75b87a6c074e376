#include "model/load/shard.h"

#include <stdlib.h>
#include <string.h>

#include "quant/layout.h"

// Takes the place of every buffer when measuring.
static char placeholder;

// `result`, which is NULL after a failure that has been described.
static void *checked(Loader *loader, void *result) {
    loader->failed |= !result;
    return result;
}

static void *from_arena(Loader *loader, Arena *arena, size_t bytes) {
    void *memory = loader->failed ? NULL : arena_zeroed(arena, bytes);
    if (!memory && !loader->failed)
        error_out_of_memory(loader->err);
    return checked(loader, memory);
}

void *loader_host_memory(Loader *loader, size_t bytes) {
    loader->accounts[0].sizes.weights += bytes;
    return loader->measures || !bytes ? NULL : from_arena(loader, &loader->model->arena, bytes);
}

void *loader_scratch(Loader *loader, size_t bytes) {
    return from_arena(loader, &loader->scratch, bytes);
}

static DeviceBuffer *new_buffer(Shard *shard, size_t bytes, const void *contents) {
    Loader *loader = shard->loader;
    Device *device = shard->account->device;
    if (loader->failed || loader->measures)
        return (DeviceBuffer *)&placeholder;
    return checked(loader, device->new_buffer(device, bytes, contents, loader->err));
}

DeviceBuffer *shard_rows(Shard *shard, int rows, int width) {
    shard->account->sizes.scratch += sizeof(float) * rows * width;
    return new_buffer(shard, sizeof(float) * rows * width, NULL);
}

// The device chooses which memory it lies in, so it counts against both.
Outbox shard_outbox(Shard *shard, int width) {
    Loader *loader = shard->loader;
    Device *device = shard->account->device;
    const size_t bytes = sizeof(float) * loader->limits->rows * width;
    Outbox outbox = {0};
    shard->account->sizes.scratch += bytes;
    loader->accounts[0].sizes.scratch += bytes;
    loader->failed = loader->failed || (!loader->measures && !device->new_outbox(device, bytes, &outbox, loader->err));
    return outbox;
}

void shard_open(Shard *shard) {
    const Graph *graph = shard->graph;
    shard->account->is_used = true;
    shard->weights = (const void **)loader_scratch(shard->loader, sizeof(void *) * graph->weight_count);
    shard->states = (DeviceBuffer **)loader_scratch(shard->loader, sizeof(void *) * (graph->state_count + 1));
    shard->journals = loader_scratch(shard->loader, sizeof(Journals) * (graph->state_count + 1));
}

static int own_part(const Shard *shard, AxisId axis, int whole) {
    const Share share = shard->shares[axis];
    return share.of ? (int)((int64_t)whole * share.count / share.of) : whole;
}

DeviceBuffer *shard_value(Shard *shard, ValueId id) {
    const Graph *graph = shard->graph;
    const ValueInfo *value = &graph->values[id];
    if (value->source != SOURCE_OP)
        return shard->sources[value->source];
    if (!shard->buffers[value->buffer]) {
        int width = 0;
        for (const ValueInfo *other = graph->values + 1; other < graph->values + graph->value_count; other++)
            if (other->source == SOURCE_OP && other->first_node >= 0 && other->buffer == value->buffer)
                width = MAX(width, own_part(shard, other->axis, other->width));
        shard->buffers[value->buffer] = shard_rows(shard, shard->loader->limits->rows, width);
    }
    return shard->buffers[value->buffer];
}

static const DeviceMatrix *load_matrix(Shard *shard, const Tensor *tensor) {
    Loader *loader = shard->loader;
    Account *account = shard->account;
    Device *device = account->device;
    ASSUME(device || loader->measures); // the device check measures a model on none
    account->sizes.weights += device ? device->matrix_bytes(device, tensor) : 0;
    account->sizes.widening += layout_widening(tensor->type, (uint64_t)tensor->rows * (uint64_t)tensor->columns);
    if (!loader->measures) {
        turns_pass(loader->turns);
        return checked(loader, device->new_matrix(device, tensor, loader->err));
    }
    DeviceMatrix *shape = loader_scratch(loader, sizeof *shape);
    if (shape)
        *shape = (DeviceMatrix){tensor->type, tensor->rows, .columns = tensor->columns};
    return shape;
}

static const DeviceBuffer *load_floats(Shard *shard, const Tensor *tensor, bool transposes) {
    Loader *loader = shard->loader;
    const size_t rows = (size_t)tensor->rows, columns = (size_t)tensor->columns, count = rows * columns;
    shard->account->sizes.weights += count * sizeof(float);
    if (loader->measures)
        return new_buffer(shard, 0, NULL);
    float *stored = calloc(2 * count, sizeof *stored);
    const DeviceBuffer *buffer = NULL;
    loader->failed = !(stored ? tensor_read_floats(tensor, stored, loader->err) : FAIL_MEMORY(loader->err));
    if (!loader->failed) {
        float *transposed = stored + count;
        for (size_t i = 0; i < count; i++)
            transposed[i % columns * rows + i / columns] = stored[i];
        buffer = new_buffer(shard, count * sizeof *stored, transposes ? transposed : stored);
    }
    free(stored);
    return buffer;
}

const void *shard_weight(Shard *shard, WeightId id) {
    if (!id || shard->loader->failed)
        return NULL;
    const Weight *weight = &shard->graph->weights[id];
    if (weight->borrowed) {
        const Graph *target = shard->target->graph;
        return shard_weight(shard->target, weight->borrowed == BORROWS_HEAD ? target->head : target->embedding);
    }
    if (!shard->weights[id]) {
        const Split *split = &weight->spec.split;
        Tensor tensor = weight->tensor;
        if (shard->shares[split->axis].of)
            tensor_cut(&tensor,
                       (Cut){shard->shares[split->axis], {split->bands[0], split->bands[1]}, split->of_columns});
        shard->weights[id] = weight->spec.use == USE_MATRIX
                                 ? (const void *)load_matrix(shard, &tensor)
                                 : load_floats(shard, &tensor, weight->spec.use == USE_TRANSPOSED);
    }
    return shard->weights[id];
}

HostTable shard_host_table(Shard *shard, const Weight *weight) {
    Loader *loader = shard->loader;
    const Tensor *tensor = &weight->tensor;
    uint8_t *rows = loader_host_memory(loader, weights_size(tensor->type, (size_t)tensor->rows * tensor->columns));
    loader->failed |= rows && !tensor_read_rows(tensor, 0, tensor->rows, rows, loader->err);
    return (HostTable){tensor->type, rows};
}

// A drafter may put off a step until its target's window has moved on, so it keeps all of its K and V.
static BlockKind block_kind(const Shard *shard, StateId id) {
    const StateKind kind = shard->graph->states[id].kind;
    return kind == STATE_RECURRENT                    ? BLOCK_STATE
           : kind == STATE_WINDOWED && !shard->target ? BLOCK_WINDOW_PAGE
                                                      : BLOCK_PAGE;
}

static size_t state_bytes(const Op *op) {
    return op->kind == OP_ATTENTION ? attention_page_bytes(&op->attention.config)
           : op->kind == OP_GDN     ? gdn_state_bytes(&op->gdn.config)
                                    : sizeof(float) * op->shift.width;
}

static DeviceBuffer *load_state(Shard *shard, StateId id, const Op *op) {
    if (shard->states[id])
        return shard->states[id];
    Loader *loader = shard->loader;
    Model *model = loader->model;
    const ModelLimits *limits = loader->limits;
    const int counts[BLOCK_KINDS] = {
        [BLOCK_PAGE] = limits->pages, [BLOCK_WINDOW_PAGE] = limits->window_pages, [BLOCK_STATE] = limits->states};
    const BlockKind kind = block_kind(shard, id);
    const int spares = kind == BLOCK_STATE ? shard->spare_states : 0;
    const size_t bytes = state_bytes(op);
    shard->account->sizes.block_bytes[kind] += bytes;
    shard->account->sizes.scratch += bytes * spares;
    shard->states[id] = new_buffer(shard, bytes * (counts[kind] + spares), NULL);
    if (!loader->failed && !ARRAY_RESERVE(model->arrays, model->array_room, model->array_count + 1))
        loader->failed = !FAIL_MEMORY(loader->err);
    if (!loader->failed)
        model->arrays[model->array_count++] = (StateArray){shard->account->device, shard->states[id], kind, bytes};
    return shard->states[id];
}

static Journals load_journals(Shard *shard, StateId id, const Op *op) {
    const ModelLimits *limits = shard->loader->limits;
    const int entry_floats = op->kind == OP_GDN ? gdn_journal_entry(&op->gdn.config).floats : op->shift.width;
    if (limits->drafts && !shard->journals[id].entries)
        shard->journals[id] =
            (Journals){shard_rows(shard, limits->journals * limits->drafts, entry_floats), limits->drafts};
    return shard->journals[id];
}

static const void *pointer_for(Shard *shard, const Operand *operand, const Op *op, bool with_experts) {
    switch (operand->kind) {
    case OPERAND_WEIGHT:
        return with_experts || !weight_is_experts(&shard->graph->weights[operand->id])
                   ? shard_weight(shard, operand->id)
                   : NULL;
    case OPERAND_STATE:
        return load_state(shard, operand->id, op);
    case OPERAND_ROPE:
        return shard->ropes[operand->id];
    case OPERAND_ROTATIONS:
        return shard->rotations[operand->id];
    default:
        return shard_value(shard, operand->id);
    }
}

// A node lists its counts first, since the size of its state follows from them.
Op shard_op(Shard *shard, const GraphNode *node, bool with_experts) {
    Op op = node->op;
    for (int i = 0; i < node->operand_count && !shard->loader->failed; i++) {
        const Operand *operand = &node->operands[i];
        void *field = (char *)&op + operand->offset;
        if (operand->kind == OPERAND_COUNT) {
            *(int *)field = own_part(shard, operand->id, *(int *)field);
        } else if (operand->kind == OPERAND_JOURNALS) {
            *(Journals *)field = load_journals(shard, operand->id, &op);
        } else {
            const void *pointer = pointer_for(shard, operand, &op, with_experts);
            memcpy(field, (const void *)&pointer, sizeof pointer);
        }
    }
    if (op.kind == OP_ATTENTION)
        op.attention.windowed = block_kind(shard, node_operand(node, OPERAND_STATE)) == BLOCK_WINDOW_PAGE;
    return op;
}

static void append(Loader *loader, Program *program, Instruction instruction) {
    if (!loader->failed && !ARRAY_RESERVE(program->instructions, program->room, program->count + 1))
        loader->failed = !FAIL_MEMORY(loader->err);
    if (!loader->failed)
        program->instructions[program->count++] = instruction;
}

void emit(Shard *shard, Program *program, Action action, Move move) {
    append(shard->loader, program, (Instruction){action, shard->account->device, .move = move});
}

void emit_op(Shard *shard, Program *program, Op op) {
    if (!shard->loader->failed)
        op_widen_limits(&op, &shard->account->needs);
    append(shard->loader, program, (Instruction){DO_OP, shard->account->device, .op = op});
}

void emit_begin(Shard *shard, Program *program) {
    Loader *loader = shard->loader;
    emit(shard, program, DO_BEGIN, (Move){0});
    for (RopeId id = 1; id < shard->graph->rope_count; id++) {
        const RopeTable *rope = shard->graph->ropes[id];
        if (!shard->ropes[id]) {
            RopeTable *copy = from_arena(loader, &loader->model->arena, sizeof *copy);
            if (copy)
                *copy = *rope;
            shard->ropes[id] = copy;
            shard->rotations[id] = shard_rows(shard, loader->limits->rows, rotation_floats(rope));
        }
        emit_op(shard, program, (Op){OP_ROTATIONS, .rotations = {shard->ropes[id], shard->rotations[id]}});
    }
}
