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

from pseudocode import Untranslatable
from semantics import corrected, function_for, respelled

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


def plain_name(opcode: Any) -> str:
    return re.sub(r"_E(32|64)$", "", opcode.name).replace("V_DUAL_", "V_")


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


class Isa:
    def __init__(self, name: str) -> None:
        def module(part: str) -> Any:
            return importlib.import_module(f"tinygrad.runtime.autogen.amd.{name}.{part}")

        self.name, self.encodings, self.operands = name, module("ins"), module("operands").OPERANDS
        self.short_forms = {plain_name(opcode): opcode for opcode in self.operands if opcode.name.endswith("_E32")}
        texts = {plain_name(op): text for op, text in module("str_pcode").PCODE.items() if "V_DUAL_" not in op.name}
        self.pseudocode = {name: corrected(name, text) for name, text in texts.items()}
        self.callable = {name: respelled(text) for name, text in self.pseudocode.items()}


class Generator:
    def __init__(self) -> None:
        self.functions: dict[str, str] = {}  # the name for each text, so that equal instructions share a function
        self.tables: list[str] = []

    def opcodes(self, table: str, members: Any, isa: Isa) -> None:
        self.tables.append(f"static const Opcode {table}[] = {{")
        for opcode in members:
            name = plain_name(opcode)
            source = isa.short_forms.get(name, opcode) if opcode.name.startswith("V_DUAL_") else opcode
            types = operand_types(isa.operands.get(source, {}))
            entry = f'"{name.lower()}", {{{", ".join(f"TYPE_{kind}" for kind, _ in types)}}}'
            text = isa.pseudocode.get(name.replace("FLAT_", "GLOBAL_"), "?")
            if type(opcode).__name__ == "SOPKOp":  # RDNA4's guide calls the constant S0, and RDNA3's the register
                text = text.replace("S0", "D0" if "SIMM16" in text else "SIMM16")
            try:
                kind, code, properties = function_for(name, text, [bits for _, bits in types], isa.callable)
                function = self.functions.setdefault(code, f"{name.lower()}_{len(self.functions)}")
                entry += f", .kind = KIND_{kind.upper()}, .{kind} = {function}, {properties}"
            except Untranslatable:
                entry += ", .kind = KIND_UNKNOWN"
            self.tables.append(f"[{opcode.value}] = {{{entry}}},")
        self.tables.append("};")

    def encoding(self, isa: Isa, label: str, encoding: str, fields: dict[str, Any]) -> str:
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

    def formats(self, isa: Isa) -> Iterator[str]:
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


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(Generator().source())
