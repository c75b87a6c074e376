// The instruction sets of RDNA3 and RDNA4. generate.py writes the tables and the functions, and decode.c reads machine
// code with them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { LANES = 32, VGPRS = 256 };

// Operands as instructions number them. SCC and DISCARDED are places of our own among the scalar registers.
enum {
    VCC = 106,
    TTMP = 108,
    NULL_OPERAND = 124,
    EXEC = 126,
    SCC = 128,
    DISCARDED = 130,
    SGPRS = 146,
    FIRST_VGPR = 256
};

typedef struct {
    uint32_t s[SGPRS];
    _Alignas(64) uint32_t v[VGPRS][LANES];
} Registers;

// clang-format off
typedef enum {
    FIELD_OP, FIELD_SOURCE0, FIELD_SOURCE1, FIELD_SOURCE2, FIELD_RESULT, FIELD_MASK,
    FIELD_NEG, FIELD_NEG_HI, FIELD_ABS, FIELD_OPSEL, FIELD_OPSEL_HI, FIELD_OPSEL_HI2, FIELD_CLAMP, FIELD_OMOD,
    FIELD_SIMM16, FIELD_ADDRESS, FIELD_BASE, FIELD_SOFFSET, FIELD_OFFSET, FIELD_OFFSET0, FIELD_OFFSET1,
    FIELD_DATA, FIELD_DATA1, FIELD_RETURNS, FIELD_HAS_ADDRESS, FIELD_COUNT
} Field;

typedef enum {
    ENCODING_SOPP, ENCODING_SOPC, ENCODING_SOP1, ENCODING_SOPK, ENCODING_SOP2, ENCODING_SMEM,
    ENCODING_VOPC, ENCODING_VOP1, ENCODING_VOP2, ENCODING_VOPD_X, ENCODING_VOPD_Y, ENCODING_VOP3, ENCODING_VOP3P,
    ENCODING_DS, ENCODING_GLOBAL, ENCODING_SCRATCH, ENCODING_BUFFER
} Encoding;

// TYPE_MASK has a bit for each lane, and TYPE_B* stand for all the integers of their width but for I64.
typedef enum {
    TYPE_NONE, TYPE_MASK, TYPE_B16, TYPE_F16, TYPE_B32, TYPE_F32, TYPE_TWO_F16, TYPE_B64, TYPE_I64, TYPE_F64
} OperandType;
// clang-format on

// Vector and scalar instructions have a function from the pseudocode. The guides describe the others in prose.
typedef enum {
    KIND_UNKNOWN,
    KIND_VECTOR, // its function runs for each lane
    KIND_SCALAR, // its function runs once for the wave, as do those that move values between lanes
    KIND_MEMORY,
    KIND_MATRIX,
    KIND_WAIT,
    KIND_BARRIER,
    KIND_END,
    KIND_INVALIDATE, // empties the caches that are not shared by the whole card
    KIND_NOTHING,    // hints, and what only orders a pipeline or a cache
} Kind;

typedef enum { ACCESS_LOAD, ACCESS_STORE, ACCESS_ATOMIC } Access;

typedef struct Instruction Instruction;

// Values are [LANES], or [2, LANES] with the low words first.
typedef struct {
    const uint32_t *sources[4]; // the last is what the result held
    uint32_t *result;
    uint32_t condition; // a bit for each lane: a carry, or which source to select
} VectorOperands;

typedef struct {
    uint64_t sources[3], result, pc;
} ScalarOperands;

typedef struct {
    uint32_t lanes;
    uintptr_t origin; // added to an address, it gives the place in this process
    const uint64_t *addresses;
    const uint32_t *first, *second; // registers to store from
    uint32_t *result;
} MemoryOperands;

typedef struct {
    const char *name;     // NULL for a number that the encoding does not use
    OperandType types[4]; // three sources and the result
    Kind kind;
    union {
        uint32_t (*vector)(const Instruction *in, const VectorOperands *operands); // gives a bit for each lane
        void (*scalar)(const Instruction *in, Registers *registers, ScalarOperands *operands);
        void (*memory)(const Instruction *in, const MemoryOperands *operands);
    };
    bool has_result, has_literal, jumps;
    enum { MASK_NOWHERE, MASK_TO_SGPR, MASK_TO_EXEC } mask; // where a vector function's bits go
    Access access;
    int bytes;  // that a lane touches at each of its addresses
    int stride; // if not 0, a lane has two addresses: OFFSET0 and OFFSET1 times this
} Opcode;

typedef struct {
    Encoding encoding;
    uint32_t mask, match; // in the first word
    int words;
    const Opcode *opcodes; // NULL ends the list
    int opcode_count;
    struct {
        int first_bit, bits, bias;
    } fields[FIELD_COUNT];
} Format;

extern const Format RDNA3_FORMATS[], RDNA4_FORMATS[];

// A register or a constant, and what is done to it as it is read.
typedef struct {
    int number; // -1 for a constant
    bool is_wide, is_modified;
    uint8_t low_shift, high_shift; // that bring a half of the register to each half of the value
    uint32_t keep, flip;           // the absolute value, and negation
    uint64_t constant;
    const uint32_t *lanes; // the constant as [2, LANES], already modified
} Operand;

enum { NO_WAIT = 63 };

struct Instruction {
    Kind kind;
    Encoding encoding;
    const Opcode *opcode;
    Operand operands[4]; // three sources and the result
    int mask, condition; // scalar registers
    bool is_quarter_rate;
    bool writes_whole_registers; // and nothing is done to the result first, so it can be computed in place
    int32_t fields[FIELD_COUNT];
    uint32_t literal;
    uint32_t dpp;                 // the DPP16 word, or 0
    int loads_left, scalars_left; // that a wait leaves outstanding, or NO_WAIT
    int stores_left;
    int bytes;
    Instruction *dual; // issued with this one
};

// Decodes the instruction at `code`, where 16 bytes can be read. One that the card cannot run is reported by name.
Instruction *decode(const Format *formats, const uint32_t *code);
void instruction_free(Instruction *in);

static inline uint32_t modified(const Operand *operand, uint32_t word) {
    const uint32_t halves = (word >> operand->low_shift & 0xffff) | word >> operand->high_shift << 16;
    return (halves & operand->keep) ^ operand->flip;
}
