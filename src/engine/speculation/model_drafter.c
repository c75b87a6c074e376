#include "engine/speculation/model_drafter.h"

#include "model/draft.h"

// Draws a draft with the request's own settings and noise, so that a drafter which agrees with its target draws the
// same token at any temperature. False if there is nothing to draw.
static bool add_draft(Sampler *sampler, Proposal *proposal, TopLogits *candidates) {
    int kept = 0;
    for (int i = 0; i < candidates->count; i++)
        if (candidates->best[i].token < proposal->token_limit)
            candidates->best[kept++] = candidates->best[i];
    candidates->count = kept;
    if (!kept)
        return false;
    Past past = proposal->past;
    past.length += proposal->count;
    const int32_t token = sampler_draw_from_best(sampler, proposal->sampling, candidates, kept, past, NULL);
    proposal->drafts[proposal->count++] = token == DRAW_UNSETTLED ? candidates->best[0].token : token;
    return true;
}

static int32_t last_token(const Proposal *proposal) {
    return proposal->past.tokens[proposal->past.length + proposal->count - 1];
}

// Drafts a token in each pass. A proposal that has failed to draw keeps its row, since each pass goes on from the same
// rows of the last.
static void draft_in_turn(Drafter *drafter, Proposal *proposals, int count) {
    const ModelDrafter *self = (ModelDrafter *)drafter;
    for (int pass = 0; pass < proposals->wanted; pass++) {
        while (proposals[count - 1].wanted <= pass)
            count--;
        step_clear(self->step);
        for (int i = 0; i < count; i++)
            step_add_output(self->step,
                            step_add_span(self->step, &proposals[i].cursor, (int32_t[]){last_token(&proposals[i])}, 1));
        Error kept_by_device;
        TopLogits *candidates = model_draft(self->model, self->step, pass, &kept_by_device);
        if (!candidates)
            return;
        for (int i = 0; i < count; i++)
            if (proposals[i].count == pass)
                add_draft(self->sampler, &proposals[i], &candidates[i]);
    }
}

static void draft_in_blocks(Drafter *drafter, Proposal *proposals, int count) {
    const ModelDrafter *self = (ModelDrafter *)drafter;
    int32_t block[1 + MAX_DRAFTS];
    for (size_t i = 0; i < COUNT_OF(block); i++)
        block[i] = self->mask_token;
    step_clear(self->step);
    for (Proposal *proposal = proposals; proposal < proposals + count; proposal++) {
        block[0] = last_token(proposal);
        const int anchor = step_add_span(self->step, &proposal->cursor, block, 1 + proposal->wanted);
        for (int i = 1; i <= proposal->wanted; i++)
            step_add_output(self->step, anchor + i);
    }
    Error kept_by_device;
    TopLogits *candidates = model_draft(self->model, self->step, 0, &kept_by_device);
    for (int i = 0, first_output = 0; candidates && i < count; first_output += proposals[i++].wanted)
        for (int output_row = first_output; output_row < first_output + proposals[i].wanted; output_row++) {
            model_rescore_drafts(self->model, output_row, last_token(&proposals[i]), &candidates[output_row]);
            if (!add_draft(self->sampler, &proposals[i], &candidates[output_row]))
                break;
        }
}

static void reset(Drafter *drafter, bool learns) {
    model_reset_drafter(((ModelDrafter *)drafter)->model, learns);
}

ModelDrafter model_drafter(Model *model, const Checkpoint *own, Step *step, Sampler *sampler) {
    return (ModelDrafter){{own->config.block_size ? draft_in_blocks : draft_in_turn, reset},
                          model,
                          step,
                          sampler,
                          own->config.mask_token};
}
