// What a mixture of experts does around its matmuls. Routing never leaves the device: every grid depends on the count
// of rows alone, and blocks that find no batch to work on end at once.
#pragma once

#include "device/gpu/kernels/prepare.h"

// Expert `WAVE × j + lane` is a lane's number j. Runs of them past the last expert are skipped.
enum { LANE_EXPERTS = MAX_EXPERTS / WAVE, EXPERT_RUN = 8 };
// NOLINTBEGIN(bugprone-macro-parentheses): `j` is declared
#define EACH_OWN_EXPERT(j, experts)              \
    UNROLLED (run, LANE_EXPERTS / EXPERT_RUN)    \
        if (run * EXPERT_RUN * WAVE < (experts)) \
    UNROLL for (int j = run * EXPERT_RUN; j < (run + 1) * EXPERT_RUN; j++)
// NOLINTEND(bugprone-macro-parentheses)

// A wave takes the best score that is left, `used` times, and lane k keeps choice k. A key of 0 is no longer there.
INLINE void choose_experts(const RouteArguments *a, int row) {
    const int used = a->routing.used, lane = lane_index();
    float scores[LANE_EXPERTS] = {0};
    uint32_t keys[LANE_EXPERTS] = {0}, own_key = 0, own_expert = 0;
    EACH_OWN_EXPERT (j, a->experts)
        scores[j] = a->routed_scores[row * a->experts + MIN(j * WAVE + lane, a->experts - 1)];
    EACH_OWN_EXPERT (j, a->experts)
        keys[j] = j * WAVE + lane < a->experts ? MAX(sortable(scores[j]), 1U) : 0;
    float peak = 0;
    ROLLED for (int choice = 0; choice < used; choice++) {
        uint32_t best = 0, lowest = 0; // the complement of the lowest number with that key
        EACH_OWN_EXPERT (j, a->experts)
            best = MAX(best, keys[j]);
        best = max_over_lanes(best, WAVE);
        EACH_OWN_EXPERT (j, a->experts)
            lowest = keys[j] == best ? MAX(lowest, ~(uint32_t)(j * WAVE + lane)) : lowest;
        const uint32_t expert = ~max_over_lanes(lowest, WAVE);
        EACH_OWN_EXPERT (j, a->experts)
            keys[j] = expert - (uint32_t)lane == (uint32_t)(j * WAVE) ? 0 : keys[j];
        if (choice == lane)
            own_key = best, own_expert = expert;
        peak = choice ? peak : unsortable(best);
    }
    const float weight = lane < used ? exponential(unsortable(own_key) - peak) : 0;
    float share = a->renormalizes ? weight : 0;
    EACH_OWN_EXPERT (j, a->renormalizes ? 0 : a->experts)
        share += j * WAVE + lane < a->experts ? exponential(scores[j] - peak) : 0;
    const float total = sum_over_lanes(share, WAVE);
    if (lane < used) {
        a->routing.experts[row * used + lane] = (int32_t)own_expert;
        a->routing.weights[row * (used + 1) + lane] = weight / total;
    }
}

// For each expert: a count of its routes, or in a small step a bit for each of their rows; and then its next item.
SHARED uint32_t expert_tallies[MAX_EXPERTS];
enum { THREAD_EXPERTS = MAX_EXPERTS / BLOCK_THREADS, ROUTES_AT_ONCE = 8 };

INLINE bool is_small_step(const Routing *routing) {
    return routing->rows <= TILE_SIDE;
}

// Counts the routes; or, once tallies have become items, gives each its item.
INLINE void visit_routes(const Routing *routing, bool places) {
    const int routes = routing->rows * routing->used;
    ROLLED for (int first = thread_index(); first < routes; first += ROUTES_AT_ONCE * BLOCK_THREADS) {
        int experts[ROUTES_AT_ONCE];
        UNROLLED (i, ROUTES_AT_ONCE)
            experts[i] = routing->experts[MIN(first + i * BLOCK_THREADS, routes - 1)];
        UNROLLED (i, ROUTES_AT_ONCE) {
            const int route = first + i * BLOCK_THREADS;
            if (route >= routes)
                continue;
            const uint32_t row = (uint32_t)route / (uint32_t)routing->used;
            IN_SHARED uint32_t *tally = &expert_tallies[experts[i]];
            if (!places)
                SHARED_ADD(*tally, is_small_step(routing) ? 1U << row : 1);
            else if (is_small_step(routing))
                routing->items[route] = (int32_t)(*tally + row);
            else
                routing->sources[routing->items[route] = (int32_t)SHARED_ADD(*tally, 1)] = (int32_t)row;
        }
    }
}

INLINE uint32_t batches_for(const Routing *routing, uint32_t tally) {
    return is_small_step(routing) ? tally > 0 : DIVIDE_UP(tally, BATCH_ITEMS);
}

// Gives each expert its batches and its first item. The first thread's come last, so it is left knowing their number.
INLINE void make_batches(const Routing *routing) {
    SHARED uint32_t needed;
    const bool is_small = is_small_step(routing);
    IN_SHARED uint32_t *tallies = &expert_tallies[thread_index() * THREAD_EXPERTS];
    uint32_t batches = 0, items = 0;
    UNROLLED (i, THREAD_EXPERTS)
        batches += batches_for(routing, tallies[i]), items += tallies[i];
    uint32_t batch = sum_above(batches) + (is_small && routing->has_shared);
    uint32_t item = is_small ? batch * TILE_SIDE : sum_above(items) + (uint32_t)(routing->has_shared * routing->rows);
    ROLLED for (int i = 0; i < THREAD_EXPERTS; i++) {
        const uint32_t tally = tallies[i];
        tallies[i] = item;
        ROLLED for (uint32_t own = 0; own < batches_for(routing, tally); own++) {
            const uint32_t count = is_small ? (uint32_t)routing->rows : MIN(tally - own * BATCH_ITEMS, BATCH_ITEMS);
            routing->batches[batch++] = (ExpertBatch){thread_index() * THREAD_EXPERTS + i, (int32_t)item,
                                                      (int32_t)count, is_small ? tally : ~0U};
            item += is_small ? TILE_SIDE : count;
        }
    }
    if (thread_index() == 0)
        needed = batch;
    if (thread_index() == 0 && is_small && routing->has_shared)
        routing->batches[0] = (ExpertBatch){SHARED_EXPERT, 0, routing->rows, ~0U};
    block_barrier();
    ROLLED for (int unused = (int)needed + thread_index(); unused < routing->batch_count; unused += BLOCK_THREADS)
        routing->batches[unused] = (ExpertBatch){0};
}

// By one block. An expert's routes get its items in no fixed order, on which no row's result depends.
INLINE void sort_routes(const Routing *routing) {
    UNROLLED (i, THREAD_EXPERTS)
        expert_tallies[thread_index() * THREAD_EXPERTS + i] = 0;
    block_barrier();
    visit_routes(routing, false);
    block_barrier();
    make_batches(routing);
    visit_routes(routing, true);
}

// By one wave.
INLINE void route_row(const RouteArguments *a, int row) {
    const Routing *routing = &a->routing;
    if (row >= routing->rows)
        return;
    const float shared_score = routing->has_shared ? a->shared_scores[row] : 0;
    choose_experts(a, row);
    if (lane_index() == 0)
        routing->weights[row * (routing->used + 1) + routing->used] = sigmoid(shared_score);
}

// Blocks: [rows, one to each wave].
KERNEL(BLOCK_THREADS) void experts_choose(RouteArguments a) {
    const Routing *routing = &a.routing;
    route_row(&a, block_index(0) * BLOCK_WAVES + wave_index());
    if (a.arrivals && is_last_to_arrive(a.arrivals, DIVIDE_UP(routing->rows, BLOCK_WAVES)))
        sort_routes(routing);
}

// Blocks: one.
KERNEL(BLOCK_THREADS) void experts_sort(RouteArguments a) {
    sort_routes(&a.routing);
}

// Prepares silu(gate) × up for the way down. Blocks: [groups; the batches, and then runs of the shared items].
KERNEL(BLOCK_THREADS) void experts_prepare(HiddenArguments a) {
    const int first_shared = (block_index(1) - a.batch_count) * BATCH_ITEMS;
    const ExpertBatch batch = first_shared < 0 ? a.batches[block_index(1)]
                                               : (ExpertBatch){SHARED_EXPERT, first_shared,
                                                               MIN(a.shared_items - first_shared, BATCH_ITEMS), ~0U};
    prepare_group(&a.prepared, a.hidden, batch.expert == SHARED_EXPERT ? a.widths[1] : a.widths[0], batch,
                  block_index(0));
}

// Adds a row's results in the order of its choices, the shared expert's last. A thread stores the octets that it reads
// in prepare_row.
INLINE void combine_row(const CombineArguments *a, int row) {
    enum { CHOICES_AT_ONCE = IS_NVIDIA ? 5 : 9 };
    const Routing *routing = &a->routing;
    const int choices = routing->used + routing->has_shared;
    float *output = a->output + (size_t)row * (size_t)a->columns;
    ROLLED for (int column = thread_index() * OCTET; column < a->columns; column += BLOCK_THREADS * OCTET) {
        const Octet before = load_whole_octet(output, column, a->adds ? a->columns : 0);
        Octet sum = {0};
        ROLLED for (int first = 0; first < choices; first += CHOICES_AT_ONCE) {
            int items[CHOICES_AT_ONCE];
            float weights[CHOICES_AT_ONCE];
            Octet products[CHOICES_AT_ONCE];
            UNROLLED (i, CHOICES_AT_ONCE) {
                const int choice = MIN(first + i, choices - 1);
                weights[i] = routing->weights[row * (routing->used + 1) + choice];
                items[i] = routing->items[MAX(row * routing->used + MIN(choice, routing->used - 1), 0)];
            }
            UNROLLED (i, CHOICES_AT_ONCE) {
                const int item = MIN(first + i, choices - 1) < routing->used ? uniform(items[i]) : row;
                products[i] = *(const AlignedOctet *)(a->products + (size_t)item * (size_t)a->columns + column);
            }
            schedule_fence();
            UNROLLED (i, CHOICES_AT_ONCE)
                if (first + i < choices)
                    UNROLLED (k, OCTET)
                        sum[k] = fused(weights[i], products[i][k], sum[k]);
        }
        *(AlignedOctet *)(output + column) = before + sum;
    }
}

// Blocks: [rows].
KERNEL(BLOCK_THREADS) void experts_combine(CombineArguments a) {
    combine_row(&a, block_index(0));
    if (a.next.input)
        prepare_row(&a.next, block_index(0));
}
