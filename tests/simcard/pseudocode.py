"""Parses the pseudocode of AMD's ISA guides, and translates it to C.

The language is close to Verilog: every value has a width, `x.f16` reads the low bits of x as that type, `x[7 : 4]` is a
slice, `{ a, b }` joins bits, and `32'I(x)` converts. The C that comes out relies on prelude.h.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Node = tuple[Any, ...]  # its kind, and then its parts

TOKEN = re.compile(
    r"\d+'[BFIU](?![\w])|(?:\d+')?(?:0x[0-9a-fA-F]+|\d+(?:\.\d+)?F?)(?:ULL|LL|U)?|\w+|\*\*|<<|>>|<>|&&|\|\||[<>=!+-]=|\S"
)
LEVELS = ["||", "&&", "|", "^", "&", "== != <>", "< > <= >=", "<< >>", "+ -", "* / %", "**"]
PRECEDENCE = {operator: level for level, operators in enumerate(LEVELS, 1) for operator in operators.split()}


class Untranslatable(Exception):
    """The text is prose, or uses something that the card does not model."""


class Parser:
    def __init__(self, text: str) -> None:
        self.tokens = [*TOKEN.findall(re.sub(r"//.*", "", text)), "<end>"][::-1]

    def take(self, *expected: str) -> str:
        if len(self.tokens) == 1 or (expected and self.tokens[-1] not in expected):
            raise Untranslatable(f"unexpected {self.tokens[-1]}")
        return str(self.tokens.pop())

    def accept(self, token: str) -> bool:
        return self.tokens[-1] == token and bool(self.take())

    def before(self, end: str) -> Node:
        node = self.expression()
        self.take(end)
        return node

    def items(self, end: str) -> list[Node]:
        nodes = [self.expression()]
        while self.take(",", end) == ",":
            nodes.append(self.expression())
        return nodes

    def block(self) -> list[Node]:
        statements = []
        while self.tokens[-1] not in ("<end>", "elsif", "else", "endif", "endfor", ")"):
            if not self.accept(";"):
                statements.append(self.statement())
        return statements

    def branches(self) -> Node:
        condition, body = self.before("then"), self.block()
        end = self.take("elsif", "else", "endif")
        otherwise = [self.branches()] if end == "elsif" else self.block() if end == "else" else []
        if end == "else":
            self.take("endif")
        return ("if", condition, body, otherwise)

    def statement(self) -> Node:
        if self.accept("if"):
            return self.branches()
        if self.accept("for"):
            name, _, first, last, body = self.take(), self.take("in"), self.before(":"), self.before("do"), self.block()
            self.take("endfor")
            return ("for", name, first, last, body)
        if self.accept("declare"):
            name, _, spelling = self.take(), self.take(":"), self.take()
            return ("declare", name, spelling, self.before("]") if self.accept("[") else None)
        if self.accept("return"):
            return ("=", ("name", "returned"), self.expression())
        if self.accept("break"):
            return ("break",)
        target, operator = self.expression(), self.take("=", "+=", "-=")
        if self.accept("lambda"):
            _, parameters, _ = self.take("("), self.items(")"), self.take("(")
            is_expression = self.tokens[-1] == "("
            body = [("=", ("name", "returned"), self.expression())] if is_expression else self.block()
            self.take(")")
            return ("lambda", target[1], [name for _, name in parameters], body)
        value = self.expression()
        return ("=", target, value if operator == "=" else ("binary", operator[0], target, value))

    def expression(self, lowest: int = 0) -> Node:
        node = self.operand()
        while PRECEDENCE.get(self.tokens[-1], 0) > lowest:
            operator = self.take()
            node = ("binary", operator, node, self.expression(PRECEDENCE[operator]))
        return ("?", node, self.before(":"), self.expression()) if lowest == 0 and self.accept("?") else node

    def operand(self) -> Node:
        token = self.take()
        node: Node
        if token in "+-~!":
            return ("unary", token, self.operand())
        if token == "(":
            node = self.before(")")
        elif token == "{":
            node = ("join", self.items("}"))
        elif re.fullmatch(r"\d+'[BFIU]", token):
            self.take("(")
            node = ("convert", token, self.before(")"))
        elif token[0].isdigit():
            node = ("number", token)
        else:
            node = ("call", token, self.items(")")) if self.accept("(") else ("name", token)
        while self.tokens[-1] in (".", "["):
            if self.take() == ".":
                node = ("field", node, self.take())
            else:
                high = self.expression()
                node = ("index", node, high) if self.take("]", ":") == "]" else ("slice", node, high, self.before("]"))
        return node


@dataclass(frozen=True)
class Value:
    """A C expression. An integer is extended to its C type, and a half is held in a float."""

    code: str
    kind: str = "u"  # or "i" or "f"
    bits: int = 32
    element: Callable[[str], "Value"] | None = None  # for an array

    @property
    def c_type(self) -> str:
        if self.kind == "f":
            return "double" if self.bits == 64 else "float"
        return f"{self.kind}{32 if self.bits <= 32 else 64 if self.bits <= 64 else 128}"

    def with_code(self, code: str) -> "Value":
        return Value(code, self.kind, self.bits)

    def raw(self) -> "Value":
        """Its bits, as an unsigned integer."""
        if self.kind == "f":
            return Value(f"f{self.bits}_bits({self.code})", "u", self.bits)
        return self if self.kind == "u" else self.reinterpret("u", self.bits)

    def reinterpret(self, kind: str, bits: int) -> "Value":
        if (kind, bits) == (self.kind, self.bits):
            return self
        code, to = self.raw().code if self.kind == "f" else self.code, Value("", kind, bits)
        if kind == "f":
            return to.with_code(f"f{bits}_from_bits({code})")
        spare = int(to.c_type[1:]) - bits
        return to.with_code(f"(({to.c_type})({code}) << {spare} >> {spare})" if spare else f"(({to.c_type})({code}))")

    def convert(self, kind: str, bits: int) -> "Value":
        if kind == "f" == self.kind:  # left in its C type, since widening would make a signalling NaN quiet
            return Value(self.code if bits >= self.bits else f"round_f{bits}({self.code})", kind, bits)
        return self.reinterpret(kind, bits)


def type_named(spelling: str) -> tuple[str, int]:
    """For a field such as `u16`, or a conversion such as `16'U`."""
    match = re.fullmatch(r"(bf|[bfiu])(\d+)", "".join(spelling.lower().split("'")[::-1]))
    if not match:
        raise Untranslatable(f"unknown type {spelling}")
    return "u" if match[1][0] == "b" else match[1], int(match[2])


def number(token: str) -> Value:
    width, _, digits = token.rpartition("'")
    if "." in digits:
        return Value(digits, "f", int(width or (32 if digits.endswith("F") else 64)))
    value = Value("", "u" if "U" in digits else "i", int(width or (64 if "LL" in digits else 32)))
    return value.with_code(f"({value.c_type}){digits}")


def at_zero(node: Node) -> int:
    """A slice's bound when its variables are 0, which is enough to tell the slice's width."""
    if node[0] == "binary":
        a, b = at_zero(node[2]), at_zero(node[3])
        return {"+": a + b, "-": a - b, "*": a * b}[node[1]]
    return int(node[1].rstrip("U"), 0) if node[0] == "number" else 0


def common_type(*values: Value) -> Value:
    floats = [value for value in values if value.kind == "f"]
    widest = max(floats or values, key=lambda value: (value.bits, value.kind == "u"))
    return Value("", widest.kind, widest.bits)


HARDWARE_STATE = re.compile(r"M0|[A-Z_]{2,}\d?")  # which is no local variable, even where the caller lacks it
CONSTANTS = {"INF": "INFINITY", "NAN": "NAN", "OVERFLOW_F32": "INFINITY", "UNDERFLOW_F32": "0.0f"}
PREDICATES = {"isNAN", "isSignalNAN", "isQuietNAN", "isDenormal", "sign"}
FLOAT_FUNCTIONS = {
    "abs",
    "cvtToQuietNAN",
    "floor",
    "flush",
    "fma",
    "fract",
    "ldexp",
    "log2",
    "pow",
    "rint",
    "sqrt",
    "trunc",
}
CONVERSION = re.compile(r"(bf16|f16|f32|f64|[iu]16|[iu]32)_to_(f16|f32|f64|[iu]16|[iu]32)")


class Translator:
    """Translates one function. `names` are the variables that its caller provides, and `instructions` has the
    pseudocode of the instructions that may be called as functions."""

    def __init__(self, names: dict[str, Value], instructions: dict[str, str]) -> None:
        self.names, self.instructions = dict(names), instructions
        self.lambdas: dict[str, tuple[list[str], list[Node]]] = {}
        self.locals: list[str] = []

    def translate(self, text: str) -> str:
        parser = Parser(text)
        body = self.block(parser.block())
        if len(parser.tokens) > 1:
            raise Untranslatable(f"unexpected {parser.tokens[-1]}")
        return "".join(self.locals) + body

    def declare(self, name: str, like: Value, length: int = 0) -> Value:
        variable = like.with_code(f"{name}_{len(self.locals)}")
        self.locals.append(f"{like.c_type} {variable.code}{f'[{length}] = {{0}}' if length else ' = 0'};\n")
        element = (lambda index: like.with_code(f"{variable.code}[{index}]")) if length else None
        self.names[name] = Value(variable.code, like.kind, like.bits, element)
        return self.names[name]

    def block(self, statements: list[Node]) -> str:
        return "".join(map(self.statement, statements))

    def statement(self, node: Node) -> str:
        match node:
            case ("if", condition, body, otherwise):
                return (
                    f"if ({self.value(condition).code}) {{\n{self.block(body)}}} else {{\n{self.block(otherwise)}}}\n"
                )
            case ("for", name, first, last, body):
                i, start, end = self.declare(name, Value("", "i")).code, self.value(first).code, self.value(last).code
                return f"for ({i} = {start}; {i} <= {end}; {i}++) {{\n{self.block(body)}}}\n"
            case ("declare", name, spelling, length) if not (name.isupper() and name in self.names):
                self.declare(name, Value("", *type_named(spelling)), at_zero(length) if length else 0)
            case ("lambda", name, parameters, body):
                self.lambdas[name] = (parameters, body)
            case ("break",):
                return "break;\n"
            case ("=", target, value):
                return self.assign(target, self.value(value))
        return ""

    def assign(self, target: Node, value: Value) -> str:
        if target[0] == "join":
            code, low = "", 0
            for part in target[1][::-1]:
                code += self.assign(part, value.with_code(f"({value.code} >> {low})"))
                low += self.value(part).bits
            return code
        base = target
        while base[0] in ("field", "slice", "index"):
            base = base[1]
        if base[0] == "name" and base[1] not in self.names and not HARDWARE_STATE.fullmatch(base[1]):
            self.declare(base[1], value if base is target else Value("", "u", 64))
        shape = self.value(target)
        variable, shift, bits = self.place(target)
        if (variable.kind, variable.bits) == (shape.kind, bits) and shift == "0":
            return f"{variable.code} = {value.convert(shape.kind, bits).code};\n"
        new = (value.convert("f", bits) if shape.kind == "f" else value).reinterpret("u", bits)
        old = variable.raw()
        merged = old.with_code(f"insert_bits_{old.c_type}({old.code}, {new.code}, {shift}, {bits})")
        return f"{variable.code} = {merged.reinterpret(variable.kind, variable.bits).code};\n"

    def place(self, node: Node) -> tuple[Value, str, int]:
        """The variable that a target lies in, its first bit there, and its width."""
        if node[0] == "name" or (node[0] == "index" and self.value(node[1]).element):
            variable = self.value(node)
            return variable, "0", variable.bits
        variable, shift, bits = self.place(node[1])
        if node[0] != "field":
            shift = f"{shift} + {self.value(node[-1]).code}"
        return variable, shift, min(bits, self.value(node).bits)

    def value(self, node: Node) -> Value:
        match node:
            case ("number", token):
                return number(token)
            case ("name", name) if name in self.names:
                return self.names[name]
            case ("name", name) if name in CONSTANTS:
                return Value(CONSTANTS[name], "f")
            case ("field", base, spelling):
                return self.value(base).reinterpret(*type_named(spelling))
            case ("convert", spelling, base):
                return self.value(base).convert(*type_named(spelling))
            case ("index", base, index) if element := self.value(base).element:
                return element(self.value(index).code)
            case ("slice", base, ("number", "0"), ("number", "31" | "63")):
                value = self.value(base).raw()
                return value.with_code(f"(reverse_bits({value.code}) >> {64 - value.bits})")
            case ("index", base, low) | ("slice", base, _, low):
                bits = at_zero(node[2]) - at_zero(low) + 1
                return self.binary(">>", self.value(base).raw(), self.value(low)).reinterpret("u", bits)
            case ("join", parts):
                values = [self.value(part).raw() for part in parts]
                joined = Value("0", "u", sum(value.bits for value in values))
                for value in values:
                    joined = joined.with_code(f"(({joined.c_type}){joined.code} << {value.bits} | {value.code})")
                return joined
            case ("unary", operator, base):
                value = self.value(base)
                result = (Value("", "u", 1) if operator == "!" else value).with_code(f"({operator}{value.code})")
                return Value(result.code, bits=128).reinterpret(value.kind, value.bits) if operator == "~" else result
            case ("binary", operator, left, right):
                return self.binary(operator, self.value(left), self.value(right))
            case ("?", condition, left, right):
                a, b = self.value(left), self.value(right)
                return common_type(a, b).with_code(f"({self.value(condition).code} ? {a.code} : {b.code})")
            case ("call", name, arguments):
                return self.call(name, [self.value(argument) for argument in arguments])
        raise Untranslatable(f"unknown {node[1]}")

    def binary(self, operator: str, a: Value, b: Value) -> Value:
        both = common_type(a, b)
        x, y = f"({both.c_type}){a.code}", f"({both.c_type}){b.code}"
        if operator in ("<<", ">>"):
            return a.with_code(f"shift_{'left' if operator == '<<' else 'right'}_{a.c_type}({a.code}, {b.code})")
        if operator == "**":
            return Value(f"pow_({x}, {b.code})", "f", 64)
        if operator in ("&&", "||"):
            return Value(f"(!!{a.code} {operator[0]} !!{b.code})", "u", 1)
        if operator == "<>":
            return Value(f"(({x} < {y}) | ({x} > {y}))", "u", 1)
        result = Value("", "u", 1) if operator[0] in "<>=!" else both
        return result.with_code(f"({x} {operator} {y})")

    def call(self, name: str, arguments: list[Value]) -> Value:
        first = arguments[0]
        if name in self.lambdas:
            return self.inline(*self.lambdas[name], arguments, "returned")
        if name.upper() in self.instructions:
            body = Parser(self.instructions[name.upper()]).block()
            raw = [argument.raw() for argument in arguments]
            return self.inline([*["S0", "S1", "S2"][: len(raw)], "D0"], body, [*raw, raw[0]], "D0", first)
        if name == "signext":
            return first.reinterpret("i", first.bits).convert("i", 64)
        if name in FLOAT_FUNCTIONS:  # halves take doubles, so that an fma rounds once
            wide = "(double)" if name == "fma" and first.bits == 16 else ""
            return first.with_code(f"{name}_({wide}{', '.join(argument.code for argument in arguments)})")
        code = f"{name}({', '.join(argument.code for argument in arguments)})"
        if name in PREDICATES:
            return Value(code, "u", 1)
        if name in ("exponent", "signext_from_bit") and first.bits == 32:
            return Value(code, "i")
        if conversion := CONVERSION.fullmatch(name):
            to = Value("", *type_named(conversion[2]))
            source = f"f32_from_bits({first.code} << 16)" if conversion[1] == "bf16" else first.code
            return to.with_code(f"{'round' if to.kind == 'f' else 'saturate'}_{conversion[2]}({source})")
        raise Untranslatable(f"unknown function {name}")

    def inline(
        self, parameters: list[str], body: list[Node], arguments: list[Value], result: str, like: Value | None = None
    ) -> Value:
        outer, self.names = self.names, {name: value for name, value in self.names.items() if name.isupper()}
        code = "".join(
            f"{self.declare(name, argument).code} = {argument.code};\n"
            for name, argument in zip(parameters, arguments, strict=True)
        )
        code += self.block(body)
        value = self.names[result].reinterpret(like.kind, like.bits) if like else self.names[result]
        self.names = outer
        return value.with_code(f"({{\n{code}{value.code}; }})")
