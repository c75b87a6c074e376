// The FFN of a mixture: Σ p_e × Expert_e(u) over the experts that the router chooses, + σ(w · u) × Shared(u).
#include "model/layers.h"

static ExpertBank bank_of(const FfnMatrices *matrices, const DeviceBuffer *scores) {
    return (ExpertBank){matrices->gate ? scores : NULL, matrices->gate, matrices->up, matrices->down};
}

// It waits for the GPU. If that has failed, the step's own wait says why.
static void bring_to_host(const Shard *shard, const DeviceBuffer *from, int width, DeviceBuffer *to) {
    const HostExperts *host = shard->host_experts;
    const size_t bytes = sizeof(float) * *host->row_count * width;
    if (shard->device->read(shard->device, from, 0, host->crossing, bytes))
        host->device->write(host->device, to, 0, host->crossing, bytes);
}

// The GPU runs the shared expert while the CPU runs the routed ones, and then adds the CPU's sum to its own.
static void run_with_host(const Shard *shard, const FeedForward *weights, ExpertsOp op) {
    const HostExperts *host = shard->host_experts;
    Device *gpu = shard->device, *cpu = host->device;
    const int width = shard->config.width;
    const size_t bytes = sizeof(float) * *host->row_count * width;
    bring_to_host(shard, op.input, width, host->rows);
    bring_to_host(shard, op.banks[BANK_ROUTED].scores, op.config.count, host->scores);

    op.banks[BANK_ROUTED] = (ExpertBank){0};
    if (weights->dense.gate) {
        run_experts(gpu, &op);
        gpu->submit(gpu);
    }
    run_experts(cpu, &(ExpertsOp){
                         .config = op.config,
                         .input = host->rows,
                         .norm = weights->host_norm,
                         .epsilon = op.epsilon,
                         .banks[BANK_ROUTED] = bank_of(&weights->experts, host->scores),
                         .output = host->rows,
                     });
    cpu->send(cpu, host->rows, bytes, &host->outbox);

    const bool adds = weights->dense.gate || op.epilogue == EPILOGUE_ADD;
    gpu->receive(gpu, &host->outbox, bytes, adds ? shard->activations.from_host : op.output);
    if (adds)
        run_add(gpu, &(AddOp){{shard->activations.from_host}, 1, width, op.output});
}

void mixture_of_experts(const Shard *shard, const FeedForward *weights, Route route) {
    Device *device = shard->device;
    DeviceBuffer *scores = shard->activations.projected[0], *shared_scores = shard->activations.projected[1];
    run_matmul(device, &(MatmulOp){
                           .input = route.input,
                           .output_rows_only = route.output_rows_only,
                           .norm = route.norm,
                           .epsilon = shard->config.norm_epsilon,
                           .products = {{weights->router, scores, NULL},
                                        {weights->shared_router, weights->shared_router ? shared_scores : NULL, NULL}},
                       });
    const ExpertsOp op = {
        .config = shard->config.experts,
        .input = route.input,
        .output_rows_only = route.output_rows_only,
        .norm = route.norm,
        .epsilon = shard->config.norm_epsilon,
        .epilogue = route.epilogue,
        .banks = {bank_of(&weights->experts, scores), bank_of(&weights->dense, shared_scores)},
        .output = route.output,
    };
    if (weights->host_norm)
        run_with_host(shard, weights, op);
    else
        run_experts(device, &op);
}
