// Gets a matmul's input into its forms, with no launch of its own where an earlier one can do that.
#include "device/gpu/ops.h"

void gpu_inputs_scratch(const DeviceLimits *limits, size_t *bytes) {
    for (Layout layout = 0; layout < LAYOUT_COUNT; layout++)
        gpu_reserve_forms(layout, limits->rows, limits->columns_of[layout], bytes);
    bytes[SCRATCH_ARRIVALS] = MAX(bytes[SCRATCH_ARRIVALS], sizeof(uint32_t) * DIVIDE_UP(limits->rows, TILE_INPUT_ROWS) *
                                                               MAX(1, groups_of(limits->columns)));
}

void gpu_reserve_forms(Layout layout, int rows, int columns, size_t *bytes) {
    const Form form = form_for(layout);
    const size_t wanted = (size_t)DIVIDE_UP(rows, TILE_INPUT_ROWS) * groups_of(columns) * record_bytes(form);
    for (int set = 0; set < FORM_SETS; set++)
        bytes[SCRATCH_FORMS + set * FORM_COUNT + form] = MAX(bytes[SCRATCH_FORMS + set * FORM_COUNT + form], wanted);
}

static void add_forms(const Gpu *gpu, FormSet wanted, Prepared *out) {
    for (Form form = 0; form < FORM_COUNT; form++)
        if (wanted >> form & 1)
            out->forms[form] = gpu->scratch[SCRATCH_FORMS + gpu->form_set * FORM_COUNT + form];
}

Prepared gpu_next_forms(Gpu *gpu, FormSet wanted, int columns) {
    Prepared out = {.columns = columns, .groups = groups_of(columns)};
    gpu->form_set = (gpu->form_set + 1) % FORM_SETS;
    add_forms(gpu, wanted, &out);
    return out;
}

void gpu_offer_to_prepare(Gpu *gpu, Preparation *slot, Input output, bool can_norm) {
    gpu->offer = (Pending){slot, output, queue_mark(gpu->queue), can_norm};
}

static bool is_for(const Gpu *gpu, const Pending *pending, Input input) {
    return pending->slot && queue_is_at(gpu->queue, pending->mark) && pending->input.values == input.values &&
           pending->input.rows == input.rows && pending->input.columns == input.columns;
}

Prepared gpu_prepare_input(Gpu *gpu, Input input, FormSet wanted) {
    Pending *last = &gpu->prepared;
    if (is_for(gpu, last, input) && last->input.norm == input.norm && last->input.epsilon == input.epsilon) {
        add_forms(gpu, wanted, &last->slot->out);
        return last->slot->out;
    }
    const Preparation preparation = {input.values, input.norm, gpu_next_forms(gpu, wanted, input.columns),
                                     input.epsilon, input.is_consumed};
    Preparation *slot = gpu->offer.slot;
    if (is_for(gpu, &gpu->offer, input) && (gpu->offer.can_norm || !input.norm))
        *slot = preparation;
    else
        slot = queue_launch(gpu->queue, KERNEL_prepare_input, grid_of(input.rows, 1, 1), &preparation);
    *last = (Pending){slot, input, .mark = queue_mark(gpu->queue)};
    return preparation.out;
}

void gpu_keep_input(Gpu *gpu) {
    gpu->prepared.mark.launches = queue_mark(gpu->queue).launches;
}
