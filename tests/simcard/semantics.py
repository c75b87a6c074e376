"""Makes an instruction's C function from its pseudocode, in one of the three forms that isa.h declares."""

import re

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
# The operands are copied so that the compiler sees that no store changes them, and vectorises the loop.
VECTOR_FUNCTION = """static uint32_t NAME(const Instruction *in, const VectorOperands *operands) {{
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
SCALAR_FUNCTION = "static void NAME(const Instruction *in, Registers *r, ScalarOperands *o) {{\n{body}}}\n"

MEMORY_FUNCTION = """static void NAME(const Instruction *in, const MemoryOperands *operands) {{
const MemoryOperands o = *operands;
const u32 offset0 = in->fields[FIELD_OFFSET0], offset1 = in->fields[FIELD_OFFSET1];
for (u32 lanes = o.lanes; lanes; lanes &= lanes - 1) {{
const int lane = __builtin_ctz(lanes);
uint8_t *at = (uint8_t *)(o.origin + o.addresses[lane]);
{body}}}
}}
"""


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


def vector_function(text: str, widths: list[int], others: dict[str, str]) -> str:
    names, body = dict(VECTOR_NAMES), ""
    for index, (name, bits) in enumerate(zip(["S0", "S1", "S2", "D0"], widths, strict=True)):
        names[name] = Value(name, bits=max(bits, 32))
        high = f" | (u64)o.sources[{index}][LANES + lane] << 32" if bits == 64 else ""
        body += f"{names[name].c_type} {name} = o.sources[{index}][lane]{high};\n"
    body += Translator(names, others).translate(text)
    if "D0" in text:
        body += "o.result[lane] = D0;\n" + ("o.result[LANES + lane] = D0 >> 32;\n" if widths[3] == 64 else "")
    return VECTOR_FUNCTION.format(body=body)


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
    code = MEMORY_FUNCTION.format(body=Translator(names, {}).translate(text))
    return code, f".access = ACCESS_{access}, .bytes = {span}, .stride = {stride[1] if stride else 0}"


def function_for(name: str, text: str, widths: list[int], others: dict[str, str]) -> tuple[str, str, str]:
    """Its kind; its code, in which it is called NAME; and the fields of its Opcode that the pseudocode decides.

    `widths` are those of three sources and the result. `others` has the pseudocode that it may call, respelled.
    """
    sets_exec, text = "EXEC.u64[laneId] =" in text, respelled(text)
    if "MEM[" in text:
        kind, (code, properties) = "memory", memory_function(name, text)
    elif name.startswith(("S_", "V_S_")) or "VGPR[" in text:
        kind, properties = "scalar", f".jumps = {int('PC =' in text)}"
        code = SCALAR_FUNCTION.format(body=Translator(SCALAR_NAMES, others).translate(text))
    elif not re.search(r"(?m)^S0\.\w+ = ", text):
        mask = "TO_EXEC" if sets_exec else "TO_SGPR" if "MASK" in text else "NOWHERE"
        kind, properties = "vector", f".mask = MASK_{mask}"
        code = vector_function(text, widths, others)
    else:
        raise Untranslatable("it writes a source")
    return kind, code, f"{properties}, .has_result = {int('D0' in text)}, .has_literal = {int('SIMM32' in text)}"
