"""Writes the C that isa.h declares: the encodings of RDNA3 and RDNA4, and a function for each instruction.

    generate.py OUTPUT.c

The encodings are from AMD's machine-readable ISA and the pseudocode is from its ISA guides, both as the tinygrad
package carries them. An instruction that cannot be translated keeps its name, and stops a kernel that reaches it.
"""

import importlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pseudocode import Translator, Untranslatable, Value

# Where the guides' pseudocode differs from their prose, or from the IEEE operations that compilers build on it:
# (instructions, pattern, replacement). tests/e2e/test_simcard.py compares those operations with the host's.
ERRATA = [
    ("V_DIV_SCALE_F32", r"^", "D0.f32 = S0.f32;"),
    ("V_DIV_SCALE_F32", r"(1\.0 / 64'F\(S1\.f32\)) == DENORM\.f64", r"isDenormal(\1)"),
    ("V_DIV_SCALE_F32", r"S2\.f32 / S1\.f32 == DENORM\.f32", "isDenormal(64'F(S2.f32) / 64'F(S1.f32))"),
    ("V_DIV_SCALE_F32", r"S1\.f32 == DENORM\.f32", "isDenormal(S1.f32)"),
    ("V_DIV_SCALE_F32", r"(?s)(&& \(isDenormal.*?ldexp\(S0\.f32, )64", r"\1-64"),
    (
        "V_DIV_FMAS_F32",
        r"2\.0F \*\* 32 \* fma\(S0\.f32,",
        "2.0F ** (exponent(S2.f32) > 127 ? 64 : -64) * fma(64'F(S0.f32) * 1.0,",
    ),
    ("[SV]_RNDNE_F(16|32|64)", r"(?s)D0(\.f\d+) = floor.*", r"D0\1 = rint(S0\1)"),  # which keeps the sign of 0
    ("V_DIV_FIXUP_F32", r"exponent\(S1\.f32\) == 255", "exponent(S0.f32) == 255"),
    (
        "V_(S_)?(EXP|LOG|RCP|RCP_IFLAG|RSQ|SQRT)_F32",
        r"D0\.f32 = (.*)S0\.f32([^;\n]*)",
        r"D0.f32 = flush(\1flush(S0.f32)\2)",
    ),
]

# The same meaning, spelled with the variables below, or in a way that a compiler can vectorise.
RESPELLINGS = [
    (r"TRAPSTS\.\w+ = 1", ""),
    (r"(VCC|D0|EXEC)\.u64\[laneId\] =|VCC =(?= 0x[01]LL)", "MASK ="),
    (r"D1\.[iu]1", "MASK"),
    (r"VCC\.u64\[laneId\]", "CONDITION"),
    (r"WAVE_MODE\.IEEE", "IEEE"),
    (r"s_ff1_i32_b(32|64)\((\w+)\)", r"s_ctz_i32_b32(\2.u32)"),
    (r"return in\[sel\]", "return data[sel * 8 + 7 : sel * 8]"),
    (r"(addr = )?Calc(Global|Ds|Scratch)Addr\(.*\);", ""),
]

# Our name for each field, and the names that it has in one encoding or another.
FIELDS = {
    "OP": "op",
    "SOURCE0": "src0 ssrc0",
    "SOURCE1": "src1 ssrc1 vsrc1",
    "SOURCE2": "src2",
    "RESULT": "vdst sdst sdata",
    "MASK": "sdst",
    "NEG": "neg",
    "NEG_HI": "neg_hi",
    "ABS": "abs",
    "OPSEL": "opsel",
    "OPSEL_HI": "opsel_hi",
    "OPSEL_HI2": "opsel_hi2",
    "CLAMP": "clmp",
    "OMOD": "omod",
    "SIMM16": "simm16",
    "ADDRESS": "addr vaddr",
    "BASE": "saddr sbase",
    "SOFFSET": "soffset",
    "OFFSET": "offset ioffset",
    "OFFSET0": "offset0",
    "OFFSET1": "offset1",
    "DATA": "data data0 vsrc",
    "DATA1": "data1",
    "RETURNS": "glc th",
    "HAS_ADDRESS": "sve",
}

# The encodings, by the package's names and ours. One whose fixed bits include another's comes before it.
ENCODINGS = {name: name for name in ["SOPP", "SOPC", "SOP1", "SOPK", "SOP2", "SMEM", "VOPC", "VOP1", "VOP2", "VOP3P"]}
ENCODINGS |= {"VOP3SD": "VOP3", "VOP3": "VOP3", "DS": "DS", "GLOBAL": "GLOBAL", "VGLOBAL": "GLOBAL", "FLAT": "GLOBAL"}
ENCODINGS |= {"VFLAT": "GLOBAL", "SCRATCH": "SCRATCH", "VSCRATCH": "SCRATCH", "MUBUF": "BUFFER"}

COMMON = {
    "SIMM16": Value("(u32)in->fields[FIELD_SIMM16]", bits=16),
    "SIMM32": Value("in->literal"),
    "IEEE": Value("1"),
    "WAVE32": Value("1"),
    "WAVE64": Value("0"),
}

VECTOR_NAMES = COMMON | {
    "S": Value("", element=lambda index: Value(f"(u32[]){{S0, S1, S2}}[{index}]")),
    "MASK": Value("bit", bits=1),
    "CONDITION": Value("(o.condition >> lane & 1)", bits=1),
    "laneId": Value("lane"),
    "NEG": Value("neg"),
    "OPSEL": Value("opsel"),
    "OPSEL_HI": Value("opsel_hi"),
}
VECTOR_FUNCTION = """static uint32_t {name}(const Instruction *in, const VectorOperands *operands) {{
const VectorOperands o = *operands;
const Instruction copy = *in;
in = &copy;
const u32 neg = in->fields[FIELD_NEG], opsel = in->fields[FIELD_OPSEL], opsel_hi = in->fields[FIELD_OPSEL_HI];
u32 mask = 0;
#pragma omp simd reduction(| : mask)
for (u32 lane = 0; lane < LANES; lane++) {{
u32 bit = 0;
{body}mask |= bit << lane;
}}
return mask;
}}
"""

SCALAR_NAMES = COMMON | {
    "S0": Value("o->sources[0]", bits=64),
    "S1": Value("o->sources[1]", bits=64),
    "S2": Value("o->sources[2]", bits=64),
    "D0": Value("o->result", bits=64),
    "SCC": Value("r->s[SCC]", bits=1),
    "PC": Value("o->pc", bits=64),
    "EXEC": Value("r->s[EXEC]"),
    "EXEC_LO": Value("r->s[EXEC]"),
    "EXECZ": Value("!r->s[EXEC]", bits=1),
    "VCCZ": Value("!r->s[VCC]", bits=1),
    "VGPR": Value("", element=lambda lane: Value("", element=lambda number: Value(f"r->v[{number}][{lane}]"))),
    "OFFSET": Value("(u32)in->fields[FIELD_OFFSET]"),
}
SCALAR_NAMES |= {
    name: Value(f"(in->fields[FIELD_{field}] - FIRST_VGPR)")
    for name, field in {
        "SRC0": "SOURCE0",
        "SRC1": "SOURCE1",
        "VDST": "RESULT",
        "ADDR": "ADDRESS",
        "DATA0": "DATA",
    }.items()
}
SCALAR_FUNCTION = "static void {name}(const Instruction *in, Registers *r, ScalarOperands *o) {{\n{body}}}\n"

MEMORY_FUNCTION = """static void {name}(const Instruction *in, const MemoryOperands *operands) {{
const MemoryOperands o = *operands;
const u32 offset0 = in->fields[FIELD_OFFSET0], offset1 = in->fields[FIELD_OFFSET1];
for (u32 lanes = o.lanes; lanes; lanes &= lanes - 1) {{
const int lane = __builtin_ctz(lanes);
uint8_t *at = (uint8_t *)(o.origin + o.addresses[lane]);
{body}}}
}}
"""


def plain_name(opcode: Any) -> str:
    return re.sub(r"_E(32|64)$", "", opcode.name).replace("V_DUAL_", "V_")


def corrected(name: str, text: str) -> str:
    text = re.sub(r"//.*", "", text)
    for instructions, pattern, replacement in ERRATA:
        if re.fullmatch(instructions, name):
            text, count = re.subn(pattern, replacement, text)
            assert count, f"{name} no longer has {pattern}"
    return text


def respelled(text: str) -> str:
    for pattern, replacement in RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text


def vector_function(text: str, widths: list[int], calls: dict[str, str]) -> str:
    names, body = dict(VECTOR_NAMES), ""
    for index, (name, bits) in enumerate(zip(["S0", "S1", "S2", "D0"], widths, strict=True)):
        names[name] = Value(name, bits=max(bits, 32))
        high = f" | (u64)o.sources[{index}][LANES + lane] << 32" if bits == 64 else ""
        body += f"{names[name].c_type} {name} = o.sources[{index}][lane]{high};\n"
    body += Translator(names, calls).translate(text)
    if "D0" in text:
        body += "o.result[lane] = D0;\n" + ("o.result[LANES + lane] = D0 >> 32;\n" if widths[3] == 64 else "")
    return VECTOR_FUNCTION.replace("{name}", "NAME").format(body=body)


def memory_function(name: str, text: str) -> tuple[str, str]:
    """Its code, and the properties that tell the card which bytes it touches."""
    accesses = re.findall(r"MEM\[[^]]*?(?:\+ (\d+)U)?\]\.[bfiu](\d+)", text)
    if (
        name.startswith(("BUFFER_", "S_BUFFER_"))
        or not accesses
        or any(bits not in ("8", "16", "32") for _, bits in accesses)
    ):
        raise Untranslatable("not a plain access")
    span = max(int(offset or 0) + int(bits) // 8 for offset, bits in accesses)
    stride = re.search(r"OFFSET0\.u32 \* (\d+)U", text)
    is_stored = bool(re.search(r"MEM\[[^]]*\]\.\w+ [+-]?= ", text))
    access = "ATOMIC" if is_stored and "RETURN_DATA" in text else "STORE" if is_stored else "LOAD"

    def register(match: re.Match[str]) -> str:
        high, low = int(match[2] or 31), int(match[3] or 0)
        array = "SECOND" if match[1] == "DATA2" else "FIRST" if is_stored and match[1] != "RETURN_DATA" else "RESULT"
        return f"{array}[{low // 32}][{high % 32} : {low % 32}]"

    text = re.sub(r"\b(RETURN_DATA|[VS]?DATA2?)\b(?:\[(\d+) : (\d+)\])?", register, text)
    text = re.sub(r"MEM\[([^]]*)\](\.[bfiu](\d+))", r"MEM\3[\1]\2", text)
    step = "" if name.startswith("S_") else " * LANES + lane"
    names = {"addr": Value("0"), "ADDR": Value("0"), "OFFSET": Value("0")}  # `at` has the whole address
    names |= {"OFFSET0": Value("offset0"), "OFFSET1": Value("offset1")}

    def array(pattern: str, bits: int = 32) -> Value:
        return Value("", element=lambda index: Value(pattern.format(index), bits=bits))

    names |= {data: array(f"o.{data.lower()}[{{}}{step}]") for data in ("FIRST", "SECOND", "RESULT")}
    names |= {f"MEM{bits}": array(f"*(Memory{bits} *)(at + {{}})", bits) for bits in (8, 16, 32)}
    code = MEMORY_FUNCTION.format(name="NAME", body=Translator(names, {}).translate(text))
    return code, f".access = ACCESS_{access}, .bytes = {span}, .stride = {stride[1] if stride else 0}"


def operand_types(operands: dict[str, Any]) -> list[tuple[str, int]]:
    """For the three sources and the result: our OperandType, and the width."""
    types = []
    for names in ("src0 vsrc0 ssrc0", "src1 vsrc1 ssrc1", "src2", "vdst sdst"):
        spelling = next((operands[name][0].name for name in names.split() if name in operands), "_NONE")
        kind = spelling.removeprefix("FMT_NUM_")
        bits = 16 if re.fullmatch(r"[BFIU]16", kind) else 64 if re.fullmatch(r"[BFIU]64", kind) else 32
        known = {"_NONE": "NONE", "M64": "MASK", "PK2_F16": "TWO_F16"} | {k: k for k in ("F16", "F32", "F64", "I64")}
        types.append((known.get(kind, f"B{bits}"), bits))
    return types


class Generator:
    def __init__(self) -> None:
        self.functions: dict[str, str] = {}  # the name for each text, so that equal instructions share a function
        self.tables: list[str] = []

    def semantics(self, name: str, text: str, types: list[tuple[str, int]], calls: dict[str, str]) -> str:
        original, text = text, respelled(text)
        if "MEM[" in text:
            kind, (code, properties) = "memory", memory_function(name, text)
        elif name.startswith(("S_", "V_S_")) or "VGPR[" in text:
            kind, properties = "scalar", f".jumps = {int(bool(re.search(r'PC =', text)))}"
            code = SCALAR_FUNCTION.format(name="NAME", body=Translator(SCALAR_NAMES, calls).translate(text))
        elif not re.search(r"(?m)^S0\.\w+ = ", text):
            mask = "TO_EXEC" if "EXEC.u64[laneId] =" in original else "TO_SGPR" if "MASK" in text else "NOWHERE"
            kind, properties = "vector", f".mask = MASK_{mask}"
            code = vector_function(text, [bits for _, bits in types], calls)
        else:
            raise Untranslatable("it writes a source")
        function = self.functions.setdefault(code, f"{name.lower()}_{len(self.functions)}")
        properties += f", .has_result = {int('D0' in text)}, .has_literal = {int('SIMM32' in text)}"
        return f".kind = KIND_{kind.upper()}, .{kind} = {function}, {properties}"

    def opcodes(self, table: str, members: Any, isa: "Isa") -> None:
        self.tables.append(f"static const Opcode {table}[] = {{")
        for opcode in members:
            name = plain_name(opcode)
            source = isa.by_name.get(name, opcode) if opcode.name.startswith("V_DUAL_") else opcode
            types = operand_types(isa.operands.get(source, {}))
            entry = f'"{name.lower()}", {{{", ".join(f"TYPE_{kind}" for kind, _ in types)}}}'
            text = isa.calls.get(name.replace("FLAT_", "GLOBAL_"), "?")
            if type(opcode).__name__ == "SOPKOp":  # RDNA4's guide calls the constant S0, and RDNA3's the register
                text = text.replace("S0", "D0" if "SIMM16" in text else "SIMM16")
            try:
                entry += f", {self.semantics(name, text, types, isa.functions)}"
            except Untranslatable:
                entry += ", .kind = KIND_UNKNOWN"
            self.tables.append(f"[{opcode.value}] = {{{entry}}},")
        self.tables.append("};")

    def encoding(self, isa: "Isa", label: str, encoding: str, fields: dict[str, Any]) -> str:
        table = f"{isa.name}_{label}".upper()
        self.opcodes(table, fields["op"]._enum, isa)
        fixed = [field for field in fields.values() if type(field).__name__ == "FixedBitField"]
        mask, match = sum(f.mask << f.lo for f in fixed), sum(f.default << f.lo for f in fixed)
        places = []
        for ours, theirs in FIELDS.items():
            if field := next((fields[name] for name in theirs.split() if name in fields), None):
                first = getattr(field, "_valid_range", [0])[0]
                places.append(f"[FIELD_{ours}] = {{{field.lo}, {field.hi - field.lo + 1}, {first}}}")
        words = max(field.hi for field in fields.values()) // 32 + 1
        head = f"ENCODING_{encoding}, {mask:#x}, {match:#x}, {words}, {table}, COUNT_OF({table})"
        return f"{{{head}, {{{', '.join(places)}}}}},"

    def formats(self, isa: "Isa") -> Iterator[str]:
        for name, encoding in ENCODINGS.items():
            if hasattr(isa.encodings, name):
                yield self.encoding(isa, name, encoding, dict(getattr(isa.encodings, name)._fields))
        dual = dict(isa.encodings.VOPD._fields)
        for half in "xy":
            own = {re.sub(f"{half}(\\d?)$", r"\1", name): field for name, field in dual.items()}
            yield self.encoding(isa, f"VOPD_{half}", f"VOPD_{half.upper()}", own)

    def source(self) -> str:
        lists = [
            f"const Format {name.upper()}_FORMATS[] = {{\n" + "\n".join(self.formats(Isa(name))) + "\n{0}};"
            for name in ("rdna3", "rdna4")
        ]
        functions = [code.replace("NAME", name, 1) for code, name in self.functions.items()]
        return "\n".join(['#include "prelude.h"', *functions, *self.tables, *lists, ""])


class Isa:
    def __init__(self, name: str) -> None:
        def module(part: str) -> Any:
            return importlib.import_module(f"tinygrad.runtime.autogen.amd.{name}.{part}")

        self.name, self.encodings, self.operands = name, module("ins"), module("operands").OPERANDS
        self.by_name = {plain_name(opcode): opcode for opcode in self.operands if opcode.name.endswith("_E32")}
        texts = {plain_name(op): text for op, text in module("str_pcode").PCODE.items() if "V_DUAL_" not in op.name}
        self.calls = {name: corrected(name, text) for name, text in texts.items()}
        self.functions = {name: respelled(text) for name, text in self.calls.items()}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(Generator().source())
