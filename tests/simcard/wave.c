// The interpreter's loop, and the arithmetic instructions: it brings each function its operands, and stores its
// results.
#include "wave.h"

#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/sizes.h"
#include "report.h"

typedef struct {
    _Alignas(64) uint32_t words[2 * LANES];
} Lanes;

// The lane whose value DPP gives to `lane`, or -1 for none.
static int dpp_source(int control, int lane) {
    const int row = lane & 16, place = lane & 15, n = control & 15;
    switch (control >> 4) {
    case 0x10: // row_shl
        return place + n < 16 ? lane + n : -1;
    case 0x11: // row_shr
        return place >= n ? lane - n : -1;
    case 0x12: // row_ror
        return row | ((place - n) & 15);
    case 0x14: // row_mirror, row_half_mirror
        return lane ^ (n ? 7 : 15);
    case 0x15: // row_share
        return row | n;
    case 0x16: // row_xmask
        return lane ^ n;
    default: // quad_perm
        return (lane & ~3) | (control >> 2 * (lane & 3) & 3);
    }
}

// Gives the lanes that then take part.
static uint32_t move_by_dpp(uint32_t dpp, uint32_t exec, const uint32_t *from, uint32_t *to) {
    const bool fetches_inactive = dpp >> 18 & 1, zeroes_missing = dpp >> 19 & 1;
    uint32_t lanes = 0;
    for (int lane = 0; lane < LANES; lane++) {
        const int source = dpp_source((int)(dpp >> 8 & 0x1ff), lane);
        const bool is_there = source >= 0 && (fetches_inactive || exec >> source & 1);
        const bool is_enabled = dpp >> (28 + lane / 16) & dpp >> (24 + lane / 4 % 4) & 1; // by its row and its bank
        to[lane] = is_there ? from[source] : 0;
        lanes |= (uint32_t)(is_enabled && (is_there || zeroes_missing)) << lane;
    }
    return exec & lanes;
}

static inline const uint32_t *read_lanes(const Registers *registers, const Operand *operand, Lanes *room) {
    const int number = operand->number;
    if (number < 0)
        return operand->lanes;
    if (number >= FIRST_VGPR) {
        const uint32_t *lanes = registers->v[number - FIRST_VGPR];
        if (!operand->is_modified)
            return lanes;
        for (int lane = 0; lane < LANES; lane++)
            room->words[lane] = modified(operand, lanes[lane]);
        return room->words;
    }
    const uint32_t low = modified(operand, registers->s[number]), high = registers->s[number + 1];
    for (int lane = 0; lane < LANES; lane++)
        room->words[lane] = low;
    for (int lane = 0; operand->is_wide && lane < LANES; lane++)
        room->words[LANES + lane] = high;
    return room->words;
}

static void write_lanes(Registers *registers, const Instruction *in, uint32_t active, uint32_t *restrict words) {
    const Operand *result = &in->operands[3];
    const OperandType type = in->opcode->types[3];
    const bool is_half = (type == TYPE_B16 || type == TYPE_F16) && in->encoding != ENCODING_VOP3P;
    const uint32_t shift = result->low_shift, changed = is_half ? 0xffffU << shift : ~0U;
    for (int lane = 0; in->fields[FIELD_CLAMP] && lane < LANES; lane++)
        words[lane] = float_from_bits(words[lane]) > 0 ? MIN(words[lane], float_bits(1)) : 0;
    for (int part = 0; in->opcode->has_result && part <= result->is_wide; part++) {
        uint32_t *to = registers->v[result->number - FIRST_VGPR + part];
        for (int lane = 0; lane < LANES; lane++) {
            const uint32_t bits = -(active >> lane & 1) & changed;
            to[lane] = (to[lane] & ~bits) | (words[part * LANES + lane] << shift & bits);
        }
    }
}

// Both halves of a dual instruction read their sources before either writes.
static void run_vector(Registers *registers, const Instruction *in) {
    Lanes rooms[4], moved, result;
    VectorOperands operands = {.result = result.words, .condition = registers->s[in->condition]};
    for (int i = 0; i < 3; i++)
        operands.sources[i] = read_lanes(registers, &in->operands[i], &rooms[i]);
    if (in->opcode->has_result)
        operands.sources[3] = read_lanes(registers, &in->operands[3], &rooms[3]);
    uint32_t active = registers->s[EXEC];
    if (in->dpp) {
        active = move_by_dpp(in->dpp, active, operands.sources[0], moved.words);
        operands.sources[0] = moved.words;
    }
    const bool is_in_place = in->writes_whole_registers && active == ~0U;
    if (is_in_place)
        operands.result = registers->v[in->operands[3].number - FIRST_VGPR];
    const uint32_t mask = in->opcode->vector(in, &operands);
    if (in->dual)
        run_vector(registers, in->dual);
    if (!is_in_place)
        write_lanes(registers, in, active, result.words);
    registers->s[in->mask] = mask & active;
}

// A VGPR gives 0: the functions that take one read it themselves.
static inline uint64_t read_scalar(const Registers *registers, const Operand *operand) {
    const int number = operand->number;
    if (number < 0 || number >= FIRST_VGPR)
        return operand->constant;
    const uint32_t low = registers->s[number];
    return operand->is_wide ? (uint64_t)registers->s[number + 1] << 32 | low : modified(operand, low);
}

// Gives the address of the next instruction.
static uint64_t run_scalar(Registers *registers, const Instruction *in, uint64_t pc) {
    const Operand *result = &in->operands[3];
    ScalarOperands operands = {.result = read_scalar(registers, result), .pc = pc};
    for (int i = 0; i < 3; i++)
        operands.sources[i] = read_scalar(registers, &in->operands[i]);
    in->opcode->scalar(in, registers, &operands);
    registers->s[result->number] = (uint32_t)operands.result;
    if (result->is_wide)
        registers->s[result->number + 1] = (uint32_t)(operands.result >> 32);
    return in->opcode->jumps ? operands.pc : pc + in->bytes;
}

// A branch on EXEC only skips code that no lane runs, so a world whose lanes are all off can follow the other.
static void reconcile(Wave *wave, const Instruction *in, uint64_t twins_pc) {
    if (twins_pc == wave->pc)
        return;
    if (!strstr(in->opcode->name, "cbranch_exec"))
        report("uninitialised memory: a branch depends on it");
    if (wave->registers[TWIN].s[EXEC])
        wave->pc = twins_pc;
}

// Vector loads end in order. Scalar ones do not, so only a wait for all of them says anything.
static void run_wait(Wave *wave, const Instruction *in) {
    const uint32_t before = wave->trips;
    if (in->loads_left != NO_WAIT && wave->loads > (uint32_t)in->loads_left) {
        const uint32_t last_ended = wave->loads - 1 - in->loads_left;
        wave->trips = MAX(wave->trips, wave->load_trips[last_ended % COUNT_OF(wave->load_trips)]);
    }
    if (in->scalars_left == 0)
        wave->trips = MAX(wave->trips, wave->scalar_trip);
    if (in->stores_left == 0) {
        wave->trips = MAX(wave->trips, wave->store_trip);
        wave->has_stores_outstanding = false;
    }
    wave->counts.memory_waits += wave->trips - before;
}

// RDNA4 has a barrier in two parts, and a wave stops at the second.
static bool stops_at_barrier(Wave *wave, const Instruction *in) {
    const char *part = in->opcode->name + strlen("s_barrier");
    if (strcmp(part, "_wait") == 0 && !wave->has_signalled)
        report("a wave waits at a barrier that it has not signalled");
    wave->has_signalled = strcmp(part, "_signal") == 0;
    return !wave->has_signalled;
}

static const Instruction *fetch(const Launch *launch, uint64_t pc) {
    const uint64_t offset = whereabouts.offset = pc - launch->code->start;
    if (offset > launch->code->reserved - 16)
        report("out of range: a jump leaves the code");
    Instruction **slot = &launch->code->program[offset / 4];
    if (!*slot)
        *slot = decode(launch->formats, (const uint32_t *)(launch->code->bytes[REAL] + offset));
    whereabouts.instruction = (*slot)->opcode->name;
    return *slot;
}

static void count_scalar_kind(Counts *counts, const Instruction *in, uint32_t exec) {
    if (in->encoding == ENCODING_DS) {
        counts->shuffles++;
        counts->lds_bytes += 4 * __builtin_popcount(exec);
    } else if (in->encoding >= ENCODING_VOPC) {
        counts->vector_instructions++;
    } else {
        counts->scalar_instructions++;
    }
}

void wave_run(Wave *wave) {
    Launch *launch = wave->launch;
    Counts *counts = &wave->counts;
    whereabouts.wave = wave->index;
    for (;;) {
        const uint64_t pc = wave->pc;
        const Instruction *in = fetch(launch, pc);
        wave->pc = pc + in->bytes;
        switch (in->kind) {
        case KIND_VECTOR:
            counts->vector_instructions++;
            counts->quarter_rate_instructions += in->is_quarter_rate;
            for (int world = 0; world < wave->worlds; world++)
                run_vector(&wave->registers[world], in);
            break;
        case KIND_SCALAR:
            count_scalar_kind(counts, in, wave->registers[REAL].s[EXEC]);
            wave->pc = run_scalar(&wave->registers[REAL], in, pc);
            if (wave->worlds == WORLDS)
                reconcile(wave, in, run_scalar(&wave->registers[TWIN], in, pc));
            break;
        case KIND_MATRIX:
            ++*(strstr(in->opcode->name, "_iu8") ? &counts->int8_matrix_instructions
                                                 : &counts->float_matrix_instructions);
            for (int world = 0; world < wave->worlds; world++)
                multiply_matrices(&wave->registers[world], in, launch->formats == RDNA4_FORMATS);
            break;
        case KIND_MEMORY:
            wave_access_memory(wave, in);
            break;
        case KIND_WAIT:
            run_wait(wave, in);
            break;
        case KIND_BARRIER:
            if (stops_at_barrier(wave, in))
                return;
            break;
        case KIND_END:
            wave->has_ended = true;
            return;
        case KIND_INVALIDATE:
            wave->acquired = launch->last_at;
            break;
        case KIND_NOTHING:
        case KIND_UNKNOWN:
            break;
        }
    }
}
