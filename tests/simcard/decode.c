// Machine code to Instructions. The meanings of operand numbers and modifiers are from the ISA guides' prose.
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/sizes.h"
#include "isa.h"
#include "report.h"

enum { FIRST_INTEGER = 128, FIRST_NEGATIVE = 193, FIRST_FLOAT = 240, DPP16 = 250, SCC_OPERAND = 253, LITERAL = 255 };

// The instructions that have no pseudocode. The first match counts.
static const struct {
    const char *pattern;
    Kind kind;
} IN_PROSE[] = {
    {"v_wmma_@(i32_16x16x16_iu8|f32_16x16x16_?(b)f16)", KIND_MATRIX},
    {"s_barrier?(_signal|_wait)", KIND_BARRIER},
    {"s_endpgm", KIND_END},
    {"s_@(waitcnt?(_vscnt)|wait_@(loadcnt|storecnt)?(_dscnt)|wait_kmcnt)", KIND_WAIT},
    {"s_@(nop|clause|delay_alu|wait_alu|wait_dscnt|waitcnt_depctr|set_inst_prefetch_distance|setprio)", KIND_NOTHING},
    {"@(v_nop|s_sendmsg|s_prefetch_*|buffer_gl0_inv|global_wb)", KIND_NOTHING},
    {"@(buffer_gl1_inv|global_inv)", KIND_INVALIDATE},
};

static const Format *find_format(const Format *format, uint32_t word) {
    for (; format->opcodes; format++) {
        const int op = word >> format->fields[FIELD_OP].first_bit & ((1U << format->fields[FIELD_OP].bits) - 1);
        if ((word & format->mask) == format->match && op < format->opcode_count && format->opcodes[op].name)
            return format;
    }
    whereabouts.instruction = "the instruction";
    report("unknown opcode in the word %#010x", word);
}

static void read_fields(const Format *format, const uint32_t *code, Instruction *in) {
    unsigned __int128 bits;
    memcpy(&bits, code, sizeof bits);
    for (Field field = 0; field < FIELD_COUNT; field++) {
        const int width = format->fields[field].bits;
        const uint32_t value = (uint32_t)(bits >> format->fields[field].first_bit) & ((1U << width) - 1);
        const bool is_negative = field == FIELD_OFFSET && width && value >> (width - 1);
        in->fields[field] = (int32_t)value - (is_negative << width) + format->fields[field].bias;
    }
    int32_t *fields = in->fields;
    fields[FIELD_OPSEL_HI] |= fields[FIELD_OPSEL_HI2] << 2;
    if (in->encoding == ENCODING_SMEM)
        fields[FIELD_BASE] *= 2;
    if (in->encoding == ENCODING_DS)
        fields[FIELD_OFFSET] = fields[FIELD_OFFSET1] << 8 | fields[FIELD_OFFSET0];
    if (in->encoding == ENCODING_VOPD_Y) // its result is odd if X's is even, and that bit is not stored
        fields[FIELD_RESULT] = FIRST_VGPR + (fields[FIELD_RESULT] << 1 | (~code[1] >> 24 & 1));
}

static uint64_t constant_for(const Instruction *in, int number, OperandType type) {
    static const double FLOATS[] = {0.5, -0.5, 1, -1, 2, -2, 4, -4, 0.15915494309189532};
    if (number == LITERAL)
        return type == TYPE_F64   ? (uint64_t)in->literal << 32
               : type == TYPE_I64 ? (uint64_t)(int32_t)in->literal
                                  : in->literal;
    if (number == NULL_OPERAND)
        return 0;
    if (number < FIRST_NEGATIVE + 16)
        return number < FIRST_NEGATIVE ? number - FIRST_INTEGER : FIRST_NEGATIVE - 1 - number;
    if (number < FIRST_FLOAT || number >= FIRST_FLOAT + (int)COUNT_OF(FLOATS))
        report("unknown operand %d", number);
    const double value = FLOATS[number - FIRST_FLOAT];
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return type >= TYPE_B64                           ? bits
           : type == TYPE_F16 || type == TYPE_TWO_F16 ? float_to_f16((float)value)
                                                      : float_bits((float)value);
}

// Sets which halves are read and what happens to their signs. Gives the type that a constant has there.
static OperandType read_modifiers(const Instruction *in, int index, Operand *operand) {
    const int32_t *fields = in->fields;
    OperandType type = in->opcode->types[index];
    const bool opsel = fields[FIELD_OPSEL] >> index & 1, opsel_hi = fields[FIELD_OPSEL_HI] >> index & 1;
    const bool neg_hi = fields[FIELD_NEG_HI] >> index & 1;
    bool neg = fields[FIELD_NEG] >> index & 1, absolute = fields[FIELD_ABS] >> index & 1;
    uint32_t sign = type == TYPE_F16 || type == TYPE_B16 || type == TYPE_TWO_F16 ? 0x8000 : 0x80000000;
    if (in->encoding != ENCODING_VOP3P) {
        const bool is_half = type == TYPE_F16 || type == TYPE_B16;
        const bool in_number = is_half && in->encoding != ENCODING_VOP3 && operand->number >= FIRST_VGPR + 128;
        operand->number -= in_number * 128;
        operand->low_shift = is_half && (opsel || in_number) ? 16 : 0;
    } else if (index == 3) {
        return type;
    } else if (strstr(in->opcode->name, "_mix")) { // its pseudocode chooses the half
        absolute = neg_hi;
        sign = opsel_hi ? 0x80008000 : 0x80000000;
        type = opsel_hi ? TYPE_F16 : TYPE_F32;
    } else if (type == TYPE_TWO_F16 || strstr(in->opcode->name, "_pk_")) {
        operand->low_shift = opsel ? 16 : 0;
        operand->high_shift = opsel_hi ? 16 : 0;
        operand->flip = neg_hi ? 0x80000000 : 0;
    } else if (type != TYPE_F32) {
        neg = false; // for integers it means that they are signed
    }
    operand->keep = absolute ? ~sign : ~0U;
    operand->flip |= neg ? sign : 0;
    return type;
}

static void read_operand(Instruction *in, int index, int number) {
    Operand *operand = &in->operands[index];
    *operand = (Operand){.number = number, .high_shift = 16, .keep = ~0U};
    const OperandType type = read_modifiers(in, index, operand);
    operand->is_wide = type >= TYPE_B64;
    operand->is_modified = operand->low_shift || !operand->high_shift || ~operand->keep || operand->flip;
    if (operand->is_wide && operand->is_modified)
        report("modifiers of a 64-bit operand are not simulated");
    if (index == 3 && number == NULL_OPERAND) {
        operand->number = DISCARDED;
    } else if (number == SCC_OPERAND) {
        operand->number = SCC;
    } else if (number == NULL_OPERAND || (number >= FIRST_INTEGER && number < FIRST_VGPR)) {
        const uint64_t constant = constant_for(in, number, type);
        operand->number = -1;
        operand->constant = constant >> 32 << 32 | modified(operand, (uint32_t)constant);
        uint32_t *lanes = allocated(aligned_alloc(64, sizeof *lanes * 2 * LANES));
        for (int i = 0; i < 2 * LANES; i++)
            lanes[i] = (uint32_t)(operand->constant >> i / LANES * 32);
        operand->lanes = lanes;
    }
}

static void read_operands(Instruction *in, const uint32_t *code) {
    const Opcode *opcode = in->opcode;
    int32_t *fields = in->fields;
    const bool is_long = in->encoding == ENCODING_VOP3;
    bool has_literal = opcode->has_literal;
    for (int i = 0; i < 3; i++)
        has_literal |= opcode->types[i] && fields[FIELD_SOURCE0 + i] == LITERAL;
    if (has_literal) {
        in->literal = code[in->bytes / 4];
        in->bytes += 4;
    } else if (fields[FIELD_SOURCE0] == DPP16) {
        in->dpp = code[in->bytes / 4];
        in->bytes += 4;
        fields[FIELD_SOURCE0] = FIRST_VGPR + (int32_t)(in->dpp & 0xff);
        fields[FIELD_NEG] |= is_long ? 0 : (int32_t)((in->dpp >> 20 & 1) | (in->dpp >> 21 & 2));
        fields[FIELD_ABS] |= is_long ? 0 : (int32_t)((in->dpp >> 21 & 1) | (in->dpp >> 22 & 2));
    }
    // A vector instruction that makes a scalar names it in the field for a VGPR.
    const bool makes_scalar = opcode->types[3] == TYPE_MASK || (in->kind == KIND_SCALAR && opcode->has_result);
    if (makes_scalar && fields[FIELD_RESULT] >= FIRST_VGPR)
        fields[FIELD_RESULT] -= FIRST_VGPR;
    const bool sets_mask = opcode->types[3] == TYPE_MASK;
    const int mask = opcode->mask == MASK_TO_EXEC ? EXEC
                     : !is_long                   ? VCC
                                                  : fields[sets_mask ? FIELD_RESULT : FIELD_MASK];
    in->mask = !opcode->mask || mask == NULL_OPERAND ? DISCARDED : mask;
    in->condition = is_long && opcode->types[2] == TYPE_MASK ? fields[FIELD_SOURCE2] : VCC;
    if (in->condition >= FIRST_INTEGER || in->condition == NULL_OPERAND)
        report("a constant mask is not simulated");
    for (int i = 0; i < 4; i++) {
        const bool is_value = opcode->types[i] > TYPE_MASK && (i < 3 || opcode->has_result || in->kind == KIND_MATRIX);
        read_operand(in, i, is_value ? fields[FIELD_SOURCE0 + i] : NULL_OPERAND);
    }
    if (fields[FIELD_OMOD] || (fields[FIELD_CLAMP] && opcode->types[3] != TYPE_F32))
        report("this output modifier is not simulated");
    in->writes_whole_registers =
        opcode->has_result && opcode->types[3] > TYPE_F16 && !fields[FIELD_CLAMP] && in->encoding != ENCODING_VOPD_X;
}

static void read_wait(Instruction *in) {
    const char *name = in->opcode->name;
    const int counts = in->fields[FIELD_SIMM16], count = (strstr(name, "_dscnt") ? counts >> 8 : counts) & NO_WAIT;
    const bool is_combined = strcmp(name, "s_waitcnt") == 0;
    in->loads_left = is_combined ? counts >> 10 : strstr(name, "loadcnt") ? count : NO_WAIT;
    in->scalars_left = is_combined ? counts >> 4 & NO_WAIT : strstr(name, "kmcnt") ? count : NO_WAIT;
    in->stores_left = strstr(name, "storecnt") || strstr(name, "vscnt") ? count : NO_WAIT;
}

static Instruction *decode_as(const Format *format, const uint32_t *code) {
    Instruction *in = allocated(malloc(sizeof *in));
    *in = (Instruction){.encoding = format->encoding, .bytes = 4 * format->words};
    read_fields(format, code, in);
    const int op = in->fields[FIELD_OP];
    if (op >= format->opcode_count || !format->opcodes[op].name)
        report("unknown opcode %d in the second half of a dual instruction", op);
    in->opcode = &format->opcodes[op];
    in->kind = in->opcode->kind;
    whereabouts.instruction = in->opcode->name;
    for (size_t i = 0; !in->kind && i < COUNT_OF(IN_PROSE); i++)
        if (fnmatch(IN_PROSE[i].pattern, in->opcode->name, FNM_EXTMATCH) == 0)
            in->kind = IN_PROSE[i].kind;
    if (in->kind == KIND_UNKNOWN)
        report("unknown opcode %s", in->opcode->name);
    if (in->kind == KIND_VECTOR || in->kind == KIND_SCALAR || in->kind == KIND_MATRIX)
        read_operands(in, code);
    in->is_quarter_rate = fnmatch("v_@(mul_lo_u32|mul_hi_?32|mad_?(co_)?64_?32)", in->opcode->name, FNM_EXTMATCH) == 0;
    if (in->kind == KIND_WAIT)
        read_wait(in);
    return in;
}

Instruction *decode(const Format *formats, const uint32_t *code) {
    const Format *format = find_format(formats, code[0]);
    Instruction *in = decode_as(format, code);
    if (format->encoding == ENCODING_VOPD_X) {
        in->dual = decode_as(format + 1, code);
        in->bytes = MAX(in->bytes, in->dual->bytes);
    }
    return in;
}

void instruction_free(Instruction *in) {
    for (Instruction *next; in; in = next) {
        next = in->dual;
        for (int i = 0; i < 4; i++)
            free((void *)in->operands[i].lanes);
        free(in);
    }
}
