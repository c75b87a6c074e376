// The best logits of each output row, by radix selection. A key is a logit's bits, made to sort as an integer, above
// the complement of its token: no two are equal, and ties go to the lower id.
#pragma once

#include "device/gpu/kernels/math.h"

enum { TOP_K_THREADS = BLOCK_WAVES * WAVE };

// Logits from `first` on, or else keys.
typedef struct {
    const float *logits;
    const uint64_t *keys;
    int first, count;
    bool is_logits; // a constant in each compiled copy
} KeySource;

INLINE uint64_t key_at(KeySource source, int i) {
    const int token = source.first + i;
    return source.is_logits ? (uint64_t)sortable(source.logits[token]) << 32 | ~(uint32_t)token : source.keys[i];
}

// A thread's keys are every TOP_K_THREADS-th, and it loads so many together.
enum { KEYS_AT_ONCE = TOP_K_SLICE / TOP_K_THREADS };

INLINE void load_keys(KeySource source, int first, uint64_t keys[KEYS_AT_ONCE]) {
    UNROLLED (i, KEYS_AT_ONCE)
        keys[i] = key_at(source, MIN(first + i * TOP_K_THREADS, source.count - 1));
    schedule_fence();
}

// A bound that exactly `wanted` keys reach. It is found a byte at a time, and a thread counts the keys with one value.
INLINE uint64_t find_threshold(KeySource source, uint32_t wanted) {
    SHARED uint32_t counts[TOP_K_THREADS], digit, still_wanted;
    uint64_t threshold = 0;
    ROLLED for (int shift = 56; shift >= 0 && wanted; shift -= 8) {
        counts[thread_index()] = 0;
        block_barrier();
        ROLLED for (int first = thread_index(); first < source.count; first += TOP_K_SLICE) {
            uint64_t keys[KEYS_AT_ONCE];
            load_keys(source, first, keys);
            UNROLLED (i, KEYS_AT_ONCE)
                if (first + i * TOP_K_THREADS < source.count && keys[i] >> shift >> 8 == threshold >> shift >> 8)
                    SHARED_ADD(counts[keys[i] >> shift & 255], 1);
        }
        block_barrier();
        const uint32_t own = counts[thread_index()], above = sum_above(own);
        if (above < wanted && wanted <= above + own) {
            digit = (uint32_t)thread_index();
            still_wanted = wanted == above + own ? 0 : wanted - above;
        }
        block_barrier();
        threshold |= (uint64_t)digit << shift;
        wanted = still_wanted;
    }
    return threshold;
}

// Gives each of the first `wanted` threads one of the best keys, and its rank among them. Other threads get a key of 0.
INLINE uint64_t take_best(KeySource source, int wanted, int *rank) {
    SHARED uint64_t best[MAX_CANDIDATES];
    SHARED uint32_t taken;
    if (thread_index() == 0)
        taken = 0;
    const uint64_t threshold = find_threshold(source, (uint32_t)wanted);
    ROLLED for (int first = thread_index(); first < source.count; first += TOP_K_SLICE) {
        uint64_t keys[KEYS_AT_ONCE];
        load_keys(source, first, keys);
        UNROLLED (i, KEYS_AT_ONCE)
            if (first + i * TOP_K_THREADS < source.count && keys[i] >= threshold)
                best[SHARED_ADD(taken, 1)] = keys[i];
    }
    block_barrier();
    const uint64_t key = thread_index() < wanted ? best[thread_index()] : 0;
    *rank = 0;
    for (int i = 0; i < wanted; i++)
        *rank += best[i] > key;
    return key;
}

// The logit of the best key that any thread has.
INLINE float block_peak(uint64_t key) {
    return unsortable(max_over_waves(max_over_lanes((uint32_t)(key >> 32), WAVE)));
}

// Blocks: [slices, output rows].
KERNEL(TOP_K_THREADS) void top_k_slices(TopKArguments a) {
    const int first = block_index(0) * TOP_K_SLICE, slice = block_index(1) * a.slices + block_index(0);
    const KeySource source = {a.logits + (size_t)block_index(1) * (size_t)a.width, NULL, first,
                              MIN(TOP_K_SLICE, a.count - first), true};
    int rank;
    const uint64_t key = take_best(source, MIN(a.wanted, source.count), &rank);
    if (thread_index() < a.wanted)
        a.keys[slice * a.wanted + thread_index()] = key;

    const float peak = block_peak(key);
    float total = 0; // x × 0 is NaN for what is not finite
    UNROLL_BY(8)
    for (int i = thread_index(); i < source.count; i += TOP_K_THREADS)
        total += fused(source.logits[first + i], 0, exponential(source.logits[first + i] - peak));
    total = block_sum(total);
    if (thread_index() == 0) {
        a.softmax[2 * slice] = peak;
        a.softmax[2 * slice + 1] = total;
    }
}

// Blocks: [output rows].
KERNEL(TOP_K_THREADS) void top_k_merge(TopKArguments a) {
    const int first = block_index(0) * a.slices, wanted = MIN(a.wanted, a.count);
    TopLogits *out = &a.output[block_index(0)];
    int rank;
    const uint64_t key =
        take_best((KeySource){NULL, a.keys + first * a.wanted, 0, a.slices * a.wanted, false}, wanted, &rank);
    if (thread_index() < wanted)
        out->best[rank] = (Candidate){unsortable((uint32_t)(key >> 32)), (int32_t)~(uint32_t)key};

    const float peak = block_peak(key);
    float total = 0;
    for (int slice = first + thread_index(); slice < first + a.slices; slice += TOP_K_THREADS)
        total = fused(a.softmax[2 * slice + 1], exponential(a.softmax[2 * slice] - peak), total);
    total = block_sum(total);
    if (thread_index() == 0) {
        out->count = total > 0 ? wanted : 0;
        out->log_total = peak + fast_log2(total) / LOG2_E;
    }
}
