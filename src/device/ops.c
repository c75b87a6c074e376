// What holds for an op on every device: its name, the room that it needs, and the shapes that make sense.
#include <string.h>

#include "device/device.h"

const char *op_name(OpKind kind) {
    static const char *const NAMES[OP_KINDS] = {
        [OP_EMBED] = "embed", [OP_ROTATIONS] = "rotations", [OP_MATMUL] = "matmul",
        [OP_NORM] = "norm",   [OP_ATTENTION] = "attention", [OP_EXPERTS] = "experts",
        [OP_GDN] = "gdn",     [OP_SHIFT] = "shift",         [OP_CONVOLVE] = "convolve",
        [OP_ADD] = "add",     [OP_GATHER] = "gather",       [OP_TOP_K] = "top_k",
    };
    return NAMES[kind];
}

static void widen(int *limit, int need) {
    *limit = MAX(*limit, need);
}

static void widen_for_experts(const ExpertsOp *op, ExpertLimits *limits) {
    for (BankKind kind = 0; kind < BANKS; kind++) {
        const ExpertBank *bank = &op->banks[kind];
        if (!bank->gate)
            continue;
        widen(&limits->count, kind == BANK_ROUTED ? op->config.count : 1);
        widen(&limits->used, kind == BANK_ROUTED ? op->config.used : 0);
        widen(&limits->columns, bank->gate->columns);
        widen(&limits->width, bank->down->columns);
        limits->layouts |=
            1U << layout_of(bank->gate->type) | 1U << layout_of(bank->up->type) | 1U << layout_of(bank->down->type);
    }
}

static void widen_for_gdn(const GdnConfig *config, GdnConfig *limits) {
    widen(&limits->key_heads, config->key_heads);
    widen(&limits->value_heads, config->value_heads);
    widen(&limits->key_dim, config->key_dim);
    widen(&limits->value_dim, config->value_dim);
}

void op_widen_limits(const Op *op, DeviceLimits *limits) {
    switch (op->kind) {
    case OP_EMBED:
        widen(&limits->columns, op->embed.matrix->columns);
        break;
    case OP_MATMUL:
        widen(&limits->columns, op->matmul.products[0].weights->columns);
        for (int i = 0; i < matmul_product_count(&op->matmul); i++) {
            const DeviceMatrix *matrix = op->matmul.products[i].weights;
            widen(&limits->columns_of[layout_of(matrix->type)], matrix->columns);
        }
        break;
    case OP_NORM:
        widen(&limits->columns, op->norm.width);
        break;
    case OP_ATTENTION:
        widen(&limits->heads, op->attention.config.heads);
        widen(&limits->head_entries,
              op->attention.config.heads * ROUND_UP(op->attention.config.head_dim, HEAD_ALIGNMENT));
        break;
    case OP_EXPERTS:
        widen_for_experts(&op->experts, &limits->experts);
        break;
    case OP_GDN:
        widen_for_gdn(&op->gdn.config, &limits->gdn);
        break;
    case OP_TOP_K:
        widen(&limits->vocabulary, op->top_k.width);
        break;
    default: // the rest need no scratch
        break;
    }
}

// Each of these gives what is wrong with an op, or NULL.

static const char *matmul_fault(const MatmulOp *op) {
    const int count = matmul_product_count(op);
    if (count == 0)
        return "it has no matrix";
    for (int i = 1; i < count; i++)
        if (op->products[i].weights->columns != op->products[0].weights->columns)
            return "its matrices differ in their columns";
    if (op->epilogue == EPILOGUE_GATED && (count != 2 || matmul_output_width(op, 0) != matmul_output_width(op, 1)))
        return "gating takes two matrices of one shape";
    if (op->epilogue == EPILOGUE_ADD && op->activation != ACTIVATION_NONE)
        return "it cannot both activate a product and add it";
    if (op->shortlist && (count > 1 || op->products[0].bias))
        return "a shortlist takes one matrix and no bias";
    return NULL;
}

static const char *attention_fault(const AttentionOp *op) {
    const AttentionConfig *config = &op->config;
    if (config->kv_heads < 1 || config->heads % config->kv_heads)
        return "its heads cannot share the KV heads evenly";
    if (config->head_dim > MAX_HEAD_DIM)
        return "its heads are too wide";
    if (op->rope && (op->rope->rotary_dim % 2 || op->rope->rotary_dim > config->head_dim))
        return "RoPE must rotate an even number of a head's entries";
    if (op->windowed && !op->visibility.window)
        return "window pages need a window";
    return NULL;
}

static const char *experts_fault(const ExpertsOp *op) {
    const ExpertsConfig *config = &op->config;
    if (!op->banks[BANK_ROUTED].gate && !op->banks[BANK_SHARED].gate)
        return "it has no experts";
    if (op->banks[BANK_ROUTED].gate && config->used < 1)
        return "it uses none of its routed experts";
    if (config->count > MAX_EXPERTS || config->used > MIN(config->count, MAX_EXPERTS_USED))
        return "it has or uses too many experts";
    for (const ExpertBank *bank = op->banks; bank < op->banks + BANKS; bank++)
        if (bank->gate && (bank->gate->columns % EXPERT_ALIGNMENT || bank->down->columns % EXPERT_ALIGNMENT))
            return "its widths are not whole panels";
        else if (bank->gate && bank->gate->columns > MAX_WIDTH / 4) // a GPU finds a step's rows by 32-bit offsets
            return "its rows are too wide";
    return op->epilogue == EPILOGUE_GATED ? "it can only store or add its result" : NULL;
}

static const char *gdn_fault(const GdnConfig *config) {
    if (config->key_heads < 1 || config->value_heads % config->key_heads)
        return "its value heads cannot share the key heads evenly";
    if (MAX(config->key_dim, config->value_dim) > MAX_HEAD_DIM)
        return "its heads are too wide";
    return config->conv_taps > MAX_CONV_TAPS ? "its convolution has too many taps" : NULL;
}

static const char *shape_fault(const Op *op) {
    switch (op->kind) {
    case OP_ROTATIONS:
        return op->rotations.rope->query_scale_beta != 0 && op->rotations.rope->query_scale_context < 1
                   ? "scaling queries by position takes a context length"
                   : NULL;
    case OP_MATMUL:
        return matmul_fault(&op->matmul);
    case OP_NORM:
        return op->norm.first_column + op->norm.width > norm_output_width(&op->norm) ? "its output is too narrow"
                                                                                     : NULL;
    case OP_ATTENTION:
        return attention_fault(&op->attention);
    case OP_EXPERTS:
        return experts_fault(&op->experts);
    case OP_GDN:
        return gdn_fault(&op->gdn.config);
    default:
        return NULL;
    }
}

static bool fits(const Op *op, const DeviceLimits *reserved) {
    DeviceLimits needed;
    memcpy(&needed, reserved, sizeof needed);
    op_widen_limits(op, &needed);
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the padding was copied too
    return memcmp(&needed, reserved, sizeof needed) == 0;
}

bool device_prepare(Device *device, Op *op, Error *err) {
    const char *fault = shape_fault(op);
    if (!fault && !fits(op, &device->limits))
        fault = "it needs more scratch than the device has reserved";
    if (fault)
        return FAIL(err, ERROR_UNSUPPORTED, "the %s op cannot run: %s", op_name(op->kind), fault);
    const OpImpl *impl = &device->ops[op->kind];
    op->variant = 0;
    return !impl->prepare || impl->prepare(device, op, err);
}
