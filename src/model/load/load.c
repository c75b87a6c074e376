// Turns a checkpoint's graph into programs for its devices. Measuring is the same work with nothing allocated on them.
#include <stdlib.h>
#include <string.h>

#include "model/load/parallel.h"

enum { DRAFT_CANDIDATES = 64 }; // enough for any usual top_k

// A model on its way to its devices.
typedef struct {
    Loader loader;
    const Checkpoint *checkpoint;
    const Placement *placement;
    const Graph *drafter; // or NULL
    Member members[MAX_STAGES];
    int member_count;
    HostExperts host_experts;

    // The stage that is being loaded, and what its lead keeps for a drafter.
    DeviceGroup group;
    DeviceBuffer *taps;
} Loading;

static const Graph *graph_of(const Loading *loading) {
    return &loading->checkpoint->graph;
}

static Shard *lead_shard(const Loading *loading) {
    return &group_lead(&loading->group)->shard;
}

static void open_host_experts(Loading *loading, Shard *host) {
    const ModelConfig *config = &loading->checkpoint->config;
    const int rows = loading->loader.limits->rows;
    HostExperts *experts = &loading->host_experts;
    experts->layers = loading->placement->front_expert_layers;
    experts->rows = shard_rows(host, rows, config->width);
    experts->scores = shard_rows(host, rows, config->experts.count);
    experts->outbox = shard_outbox(host, config->width);
    experts->crossing =
        loader_host_memory(&loading->loader, sizeof(float) * rows * MAX(config->width, config->experts.count));
}

// `account` is 0 for the front, and otherwise one more than the device's place.
static void add_member(Loading *loading, int account, int first_layer) {
    Loader *loader = &loading->loader;
    Member *member = &loading->members[loading->member_count++];
    member->shard = (Shard){loader, &loader->accounts[account], .graph = graph_of(loading)};
    if (account)
        slice_axes(loading->placement, graph_of(loading), account - 1, member->shard.shares);
    if (account && loading->checkpoint->config.experts.count && first_layer < loading->placement->front_expert_layers) {
        member->host = member->shard;
        member->host.account = &loader->accounts[0];
        shard_open(&member->host);
        if (!loading->host_experts.layers)
            open_host_experts(loading, &member->host);
    }
    shard_open(&member->shard);
    loading->group.count++;
}

// The last stage's lead sends the residual and the taps, and each device of this stage receives what it needs.
static void emit_handover(Loading *loading, Shard *sender, Program *from, Program *to) {
    const ValueId residual = graph_of(loading)->passes[PASS_FORWARD].result;
    const int width = loading->group.width;
    Move move = {shard_value(sender, residual), width,
                 .outboxes = {shard_outbox(sender, width), shard_outbox(sender, width)}};
    emit(sender, from, DO_SEND, move);
    for (Member *member = loading->group.members; member <= group_lead(&loading->group); member++) {
        move.buffer = shard_value(&member->shard, residual);
        emit(&member->shard, to, DO_RECEIVE, move);
    }
}

static void open_taps(Loading *loading, Shard *sender, Program *from, Program *to) {
    const int width = loading->drafter ? loading->drafter->tap_count * loading->group.width : 0;
    if (!width)
        return;
    Move move = {loading->taps, .width = width};
    loading->taps = shard_rows(lead_shard(loading), loading->loader.limits->rows, width);
    if (!sender)
        return;
    for (size_t turn = 0; turn < COUNT_OF(move.outboxes); turn++)
        move.outboxes[turn] = shard_outbox(sender, width);
    emit(sender, from, DO_SEND, move);
    move.buffer = loading->taps;
    emit(lead_shard(loading), to, DO_RECEIVE, move);
}

static void emit_taps(Loading *loading, Program *program, int layer) {
    Shard *lead = lead_shard(loading);
    const int width = loading->group.width;
    for (int tap = 0; loading->drafter && tap < loading->drafter->tap_count; tap++)
        if (loading->drafter->taps[tap] == layer)
            emit_op(lead, program,
                    (Op){OP_NORM, .norm = {shard_value(lead, lead->graph->passes[PASS_FORWARD].result), .width = width,
                                           .output = loading->taps, .output_width = loading->drafter->tap_count * width,
                                           .first_column = tap * width}});
}

// The nodes before the first layer run on the lead alone.
static void emit_layers(Loading *loading, Program *program, int first_layer, int end_layer) {
    const Graph *graph = graph_of(loading);
    const Pass *pass = &graph->passes[PASS_FORWARD];
    const GraphNode *node = graph->nodes;
    for (; node->layer < first_layer; node++)
        if (first_layer == 0)
            emit_op(lead_shard(loading), program, shard_op(lead_shard(loading), node, true));
    if (first_layer == 0)
        emit_broadcast(&loading->group, program, pass->result);
    for (; node < graph->nodes + pass->tail && node->layer < end_layer; node++) {
        emit_node(&loading->group, program, node);
        if (node + 1 < graph->nodes + pass->end && node[1].layer != node->layer)
            emit_taps(loading, program, node->layer);
    }
}

// Loads the layers of the members that were added since the last stage.
static void load_stage(Loading *loading, int first_layer, int end_layer) {
    Model *model = loading->loader.model;
    DeviceGroup *group = &loading->group;
    Stage *stage = &model->stages[model->stage_count++];
    for (Member *member = group->members; member <= group_lead(group); member++) {
        stage->devices[stage->count++] = member->shard.account->device;
        for (size_t i = 0; group->count > 1 && i < COUNT_OF(member->outboxes); i++)
            member->outboxes[i] = shard_outbox(&member->shard, group->width);
        emit_begin(&member->shard, &stage->program);
        if (member->host.loader)
            emit(&member->host, &stage->program, DO_BEGIN, (Move){0});
    }
    Shard *sender = first_layer ? &group->members[-1].shard : NULL;
    Program *before = first_layer ? &stage[-1].program : NULL;
    if (sender)
        emit_handover(loading, sender, before, &stage->program);
    open_taps(loading, sender, before, &stage->program);
    emit_layers(loading, &stage->program, first_layer, end_layer);
}

static void begin_group(Loading *loading) {
    loading->group = (DeviceGroup){&loading->members[loading->member_count], .width = loading->checkpoint->config.width,
                                   .host_experts = &loading->host_experts};
}

static void load_stages(Loading *loading) {
    const Placement *placement = loading->placement;
    int first = placement->front_layers;
    if (first) {
        begin_group(loading);
        add_member(loading, 0, 0);
        load_stage(loading, 0, first);
    }
    for (int i = 0; i < placement->count; i++) {
        const int layers = placement_layers(placement, loading->checkpoint->config.layers, i);
        if (!layers)
            continue;
        if (!placement->tensor_parallel || i == 0)
            begin_group(loading);
        add_member(loading, 1 + i, first);
        if (placement->tensor_parallel && i < placement->count - 1)
            continue;
        load_stage(loading, first, first + layers);
        first += layers;
    }
}

static void emit_gather(Shard *shard, Program *program, const Pass *pass, const Head *head) {
    emit_op(shard, program,
            (Op){OP_GATHER, .gather = {shard_value(shard, pass->result), shard->graph->values[pass->result].width,
                                       head->residuals}});
}

// Nothing in a pass's tail reaches a later row, so only the output rows need go through it.
static void emit_tail_for_output_rows(Shard *shard, Program *program, const Pass *pass, const Head *head) {
    emit_gather(shard, program, pass, head);
    DeviceBuffer **residual = &shard->buffers[shard->graph->values[pass->result].buffer], *all_rows = *residual;
    *residual = head->residuals;
    for (const GraphNode *node = shard->graph->nodes + pass->tail; node < shard->graph->nodes + pass->end; node++) {
        Op op = shard_op(shard, node, true);
        *(op.kind == OP_MATMUL ? &op.matmul.output_rows_only
          : op.kind == OP_NORM ? &op.norm.output_rows_only
                               : &op.experts.output_rows_only) = true;
        emit_op(shard, program, op);
    }
    *residual = all_rows;
}

// `op` has the options of the matmul that gives the logits.
static void emit_head(Shard *shard, Head *head, int output_rows, MatmulOp op, int logits) {
    const Graph *graph = shard->graph;
    op.input = head->residuals;
    op.output_rows_only = true;
    op.norm = shard_weight(shard, graph->final_norm);
    if (graph->query_head) {
        head->query_width = graph->weights[graph->query_head].spec.rows;
        head->queries = shard_rows(shard, output_rows, head->query_width);
        const MatmulOp queries = {op.input, true, op.norm, op.epsilon,
                                  .products = {{shard_weight(shard, graph->query_head), head->queries, NULL}}};
        emit_op(shard, &head->program, (Op){OP_MATMUL, .matmul = queries});
    }
    head->logits = shard_rows(shard, output_rows, logits);
    head->best = shard_rows(shard, output_rows, sizeof(TopLogits) / sizeof(float));
    op.products[0] = (Product){shard_weight(shard, graph->head), head->logits, NULL};
    emit_op(shard, &head->program, (Op){OP_MATMUL, .matmul = op});
    const TopKOp best = {head->logits, logits, logits, graph->candidates ?: DRAFT_CANDIDATES, .output = head->best};
    emit_op(shard, &head->top_k, (Op){OP_TOP_K, .top_k = best});
}

static void load_hidden(Loading *loading) {
    Model *model = loading->loader.model;
    Shard *lead = lead_shard(loading);
    const Graph *graph = lead->graph;
    DeviceBuffer *residual = model->hidden = shard_value(lead, graph->passes[PASS_FORWARD].result);
    if (!graph->final_norm)
        return;
    model->hidden = shard_rows(lead, loading->loader.limits->rows, model->config.width);
    emit_op(lead, &model->to_hidden,
            (Op){OP_NORM, .norm = {residual, .width = model->config.width, shard_weight(lead, graph->final_norm),
                                   .epsilon = model->config.norm_epsilon, .output = model->hidden}});
}

// Several devices, or experts on the host, exchange whole steps, and so always run the tail for all rows.
static void load_end(Loading *loading) {
    Model *model = loading->loader.model;
    Member *lead = group_lead(&loading->group);
    const Graph *graph = graph_of(loading);
    const Pass *pass = &graph->passes[PASS_FORWARD];
    const int output_rows = loading->loader.limits->output_rows;
    model->last_device = lead->shard.account->device;
    model->drafter_reads_hidden = loading->drafter && graph_reads(loading->drafter, SOURCE_TARGET_HIDDEN);
    for (const GraphNode *node = graph->nodes + pass->tail; node < graph->nodes + pass->end; node++)
        emit_node(&loading->group, &model->tail_for_all_rows, node);
    if (model->config.pooling || model->drafter_reads_hidden)
        load_hidden(loading);
    if (!graph->head)
        return;
    model->head.residuals = shard_rows(&lead->shard, output_rows, model->config.width);
    emit_gather(&lead->shard, &model->tail_for_all_rows, pass, &model->head);
    const bool has_host_experts = lead->host.loader && loading->host_experts.layers >= model->config.layers;
    if (loading->group.count == 1 && !has_host_experts && !model->drafter_reads_hidden)
        emit_tail_for_output_rows(&lead->shard, &model->tail_for_output_rows, pass, &model->head);
    emit_head(&lead->shard, &model->head, output_rows, (MatmulOp){.epsilon = model->config.norm_epsilon},
              model->config.vocabulary);
}

static void load_drafter_host_side(Loading *loading, Shard *shard, DraftModel *drafter, int output_rows) {
    Loader *loader = &loading->loader;
    const Checkpoint *own = loading->checkpoint->drafter;
    drafter->candidates = loader_host_memory(loader, sizeof(TopLogits) * output_rows);
    drafter->queries = loader_host_memory(loader, sizeof(float) * output_rows * drafter->head.query_width);
    drafter->family = own->family->drafter;
    drafter->own = loader_host_memory(loader, own->family->own_size);
    if (drafter->own)
        memcpy(drafter->own, own->own, own->family->own_size);
    HostTable *table = drafter->tables;
    EACH_WEIGHT (weight, shard->graph)
        if (weight->spec.use == USE_HOST_TABLE)
            *table++ = shard_host_table(shard, weight);

    const bool postpones = own->kind == CHECKPOINT_MODEL;
    const int rows = loader->limits->rows, pages = shard->account->needs.pages;
    loader->accounts[0].sizes.weights += postpones ? 2 * step_bytes(rows, pages) : 0;
    if (loader->measures || loader->failed)
        return;
    drafter->first_spare_state = loader->limits->states;
    drafter->postponed = postpones ? step_new(rows, pages) : NULL;
    drafter->spare_step = postpones ? step_new(rows, pages) : NULL;
    if (!shortlist_init(&drafter->shortlist, own->config.vocabulary) ||
        (postpones && !(drafter->postponed && drafter->spare_step)))
        loader->failed = !FAIL_MEMORY(loader->err);
}

static void load_drafter(Loading *loading, DraftModel *drafter) {
    const Checkpoint *own = loading->checkpoint->drafter;
    const ModelLimits *limits = loading->loader.limits;
    const int output_rows =
        own->config.block_size ? MIN(limits->output_rows, limits->journals * limits->drafts) : limits->journals;
    Shard shard = {&loading->loader, lead_shard(loading)->account, &own->graph, .target = lead_shard(loading),
                   .spare_states = own->kind == CHECKPOINT_MODEL ? limits->journals : 0};
    shard_open(&shard);
    Head *head = &drafter->head;
    head->residuals = shard_rows(&shard, output_rows, own->config.width);
    shard.sources[SOURCE_TARGET_HIDDEN] = loading->loader.model->hidden;
    shard.sources[SOURCE_TARGET_TAPS] = loading->taps;
    shard.sources[SOURCE_LAST_OUTPUT] = head->residuals;
    for (PassKind kind = 0; kind < PASS_KINDS; kind++) {
        const Pass *pass = &own->graph.passes[kind];
        Program *program = &drafter->passes[kind];
        if (pass->end > pass->first)
            emit_begin(&shard, program);
        for (int node = pass->first; node < pass->tail; node++)
            emit_op(&shard, program, shard_op(&shard, &own->graph.nodes[node], true));
        if (pass->result)
            emit_tail_for_output_rows(&shard, program, pass, head);
    }
    const int runs = shortlist_length(own->config.vocabulary);
    drafter->shortlist_runs = runs ? shard_rows(&shard, 1, runs) : NULL;
    emit_head(&shard, head, output_rows,
              (MatmulOp){.epsilon = own->config.norm_epsilon, .shortlist = drafter->shortlist_runs, runs},
              runs ? runs * SHORTLIST_RUN : own->config.vocabulary);
    load_drafter_host_side(loading, &shard, drafter, output_rows);
}

// Lists all of a model's programs, and returns how many there are.
enum { MAX_PROGRAMS = MAX_STAGES + 7 + PASS_KINDS };
static int list_programs(Model *model, Program *out[MAX_PROGRAMS]) {
    int count = 0;
    for (int i = 0; i < model->stage_count; i++)
        out[count++] = &model->stages[i].program;
    out[count++] = &model->tail_for_all_rows;
    out[count++] = &model->tail_for_output_rows;
    out[count++] = &model->to_hidden;
    out[count++] = &model->head.program;
    out[count++] = &model->head.top_k;
    if (!model->drafter)
        return count;
    for (PassKind kind = 0; kind < PASS_KINDS; kind++)
        out[count++] = &model->drafter->passes[kind];
    out[count++] = &model->drafter->head.program;
    out[count++] = &model->drafter->head.top_k;
    return count;
}

// Gives each device its scratch, and has it choose each op's kernels.
static void prepare_devices(Loader *loader) {
    for (Account *account = loader->accounts; account < loader->accounts + COUNT_OF(loader->accounts); account++) {
        Device *device = account->is_used ? account->device : NULL;
        account->sizes.scratch += device ? device->scratch_bytes(device, &account->needs) : 0;
        if (device && !loader->measures && !loader->failed)
            loader->failed = !device->reserve(device, &account->needs, loader->err);
    }
    Program *programs[MAX_PROGRAMS];
    for (int i = loader->measures ? 0 : list_programs(loader->model, programs); i-- > 0;)
        for (size_t j = 0; j < programs[i]->count && !loader->failed; j++) {
            Instruction *next = &programs[i]->instructions[j];
            loader->failed = next->action == DO_OP && !device_prepare(next->device, &next->op, loader->err);
        }
}

static void open_accounts(Loader *loader, const Placement *placement, const ModelConfig *config) {
    const ModelLimits *limits = loader->limits;
    const int spans = MIN(config->bidirectional ? limits->rows : limits->output_rows, MAX_STEP_SPANS);
    const int pages = spans * DIVIDE_UP(limits->context, PAGE_TOKENS) * (config->window ? 2 : 1);
    for (int i = 0; i <= placement->count; i++)
        loader->accounts[i] = (Account){i ? placement->devices[i - 1] : placement->front,
                                        .needs = {limits->rows, limits->output_rows, limits->context, .pages = pages}};
}

// The caller frees the loader's scratch and model, whatever the result.
static bool load(Loading *loading) {
    Loader *loader = &loading->loader;
    const Checkpoint *checkpoint = loading->checkpoint;
    Model *model = loader->model = calloc(1, sizeof *model);
    if (model && checkpoint->drafter && loader->limits->drafts) {
        loading->drafter = &checkpoint->drafter->graph;
        model->drafter = arena_zeroed(&model->arena, sizeof *model->drafter);
    }
    if (!model || (loading->drafter && !model->drafter))
        return FAIL_MEMORY(loader->err);
    model->config = checkpoint->config;
    open_accounts(loader, loading->placement, &model->config);
    load_stages(loading);
    load_end(loading);
    if (model->drafter)
        load_drafter(loading, model->drafter);
    prepare_devices(loader);
    return !loader->failed;
}

static void free_host_side(Model *model) {
    if (!model)
        return;
    Program *programs[MAX_PROGRAMS];
    for (int i = list_programs(model, programs); i-- > 0;)
        free(programs[i]->instructions);
    if (model->drafter) {
        shortlist_free(&model->drafter->shortlist);
        free(model->drafter->postponed);
        free(model->drafter->spare_step);
    }
    free(model->arrays);
    arena_free(&model->arena);
    free(model);
}

void model_sizes_add(ModelSizes *sum, ModelSizes more) {
    sum->weights += more.weights;
    sum->widening += more.widening;
    sum->scratch += more.scratch;
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        sum->block_bytes[kind] += more.block_bytes[kind];
}

bool model_measure(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits,
                   ModelSizes sizes[1 + MAX_CARDS], Error *err) {
    Loading loading = {{.limits = limits, .measures = true, .err = err}, checkpoint, .placement = &placement};
    const bool ok = load(&loading);
    for (int i = 0; i <= MAX_CARDS; i++)
        sizes[i] = loading.loader.accounts[i].sizes;
    arena_free(&loading.loader.scratch);
    free_host_side(loading.loader.model);
    return ok;
}

Model *model_load(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits, Error *err) {
    Loading loading = {{.limits = limits, .turns = placement.turns, .err = err}, checkpoint, .placement = &placement};
    const bool ok = load(&loading);
    arena_free(&loading.loader.scratch);
    if (ok)
        return loading.loader.model;
    model_free(loading.loader.model);
    return NULL;
}

// One device may still be reading another's outbox, so all finish before any can be closed.
void model_free(Model *model) {
    for (int i = 0; model && i < model->stage_count; i++)
        for (int j = 0; (model->stage_count > 1 || model->stages[i].count > 1) && j < model->stages[i].count; j++) {
            Error ignored;
            model->stages[i].devices[j]->wait(model->stages[i].devices[j], NULL, 0, &ignored);
        }
    free_host_side(model);
}

static bool check_programs(const CheckTarget *target, Model *model, Error *err) {
    Program *programs[MAX_PROGRAMS];
    Op *ops = NULL;
    size_t count = 0, room = 0;
    bool ok = true;
    for (int i = 0, listed = list_programs(model, programs); ok && i < listed; i++) {
        ok = ARRAY_RESERVE(ops, room, count + programs[i]->count) || FAIL_MEMORY(err);
        for (size_t j = 0; ok && j < programs[i]->count; j++)
            if (programs[i]->instructions[j].action == DO_OP)
                ops[count++] = programs[i]->instructions[j].op;
    }
    ok = ok && device_check_ops(target, ops, count, err);
    free(ops);
    return ok;
}

// The ops are those of the whole model on one device, with their matrices' types and no weights.
bool device_check_model(const CheckTarget *target, const Checkpoint *checkpoint, Error *err) {
    const ModelLimits limits = {PAGE_TOKENS, PAGE_TOKENS, .output_rows = 1, .journals = 1, .drafts = 1};
    const Placement nowhere = placement_on(NULL);
    Loading loading = {{.limits = &limits, .measures = true, .err = err}, checkpoint, .placement = &nowhere};
    const bool ok = load(&loading) && check_programs(target, loading.loader.model, err);
    arena_free(&loading.loader.scratch);
    free_host_side(loading.loader.model);
    return ok;
}
