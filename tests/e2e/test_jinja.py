"""The template engine, against jinja2."""

import random
from contextlib import suppress
from copy import deepcopy

import jinja2
import pytest
from jinja_cases import FAILING, VARIABLES, WORKING
from paths import real_templates
from templating import CONVERSATIONS, JINJA, render, render_all, template_variables
from tokenizer_files import BAD_FILE, INVALID, LIMIT

JINJA2_FAILURES = (jinja2.TemplateError, TypeError, ValueError, ArithmeticError, LookupError, AttributeError)


def expected_text(source):
    with suppress(*JINJA2_FAILURES):
        return JINJA.from_string(source).render(deepcopy(VARIABLES))  # some filters change a list as they fail


def compare(sources):
    """Checks that heron gives jinja2's text or fails where it does, and returns the sources that fail."""
    answers = render_all([{"template": source, "variables": VARIABLES} for source in sources])
    outcomes = [(source, expected_text(source), answer) for source, answer in zip(sources, answers, strict=True)]
    differences = [
        f"{source!r}: {answer.get('text', answer)!r}, not {text!r}"
        for source, text, answer in outcomes
        if answer.get("text") != text
    ]
    assert not differences, "\n".join(differences)
    return [source for source, text, _ in outcomes if text is None]


@pytest.mark.parametrize("path", sorted(real_templates().glob("*.jinja")), ids=lambda path: path.stem)
def test_published_template(path):
    source = path.read_text()
    template = JINJA.from_string(source)
    as_parts = {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]}
    cases = [template_variables(case, bos_token="<s>", eos_token="</s>") for case in [*CONVERSATIONS, as_parts]]
    answers = render_all([{"template": source, "variables": variables} for variables in cases])
    for variables, answer in zip(cases, answers, strict=True):
        try:
            expected = template.render(variables)
        except JINJA2_FAILURES:
            assert answer.get("code") == INVALID, answer
        else:
            assert answer.get("text", answer) == expected
    assert any("text" in answer for answer in answers)


def test_language():
    assert compare(WORKING) == []


def test_what_jinja2_refuses_is_refused():
    assert compare(FAILING) == FAILING


def random_layout(chance, depth=2):
    def tag(opener, words, closer):
        last = chance.choice(["", "", "-"] if closer == "}}" else ["", "", "-", "+"])
        return f"{opener}{chance.choice(['', '', '-', '+'])} {words} {last}{closer}"

    def gap():
        return "".join(chance.choices([" ", " ", "\t", "\n", "\n", "\r\n", "\r", "\xa0", "x"], k=chance.randrange(4)))

    pieces = [
        lambda: tag("{{", "1", "}}"),
        lambda: tag("{#", "note", "#}"),
        lambda: tag("{%", "raw", "%}").replace("+%}", "%}") + gap() + tag("{%", "endraw", "%}"),
        lambda: tag("{%", "if 1", "%}") + random_layout(chance, depth - 1) + tag("{%", "endif", "%}"),
    ]
    return gap() + "".join(chance.choice(pieces[: 4 if depth else 3])() + gap() for _ in range(chance.randrange(3)))


def test_random_white_space():
    chance = random.Random(1)
    assert compare([random_layout(chance) for _ in range(600)]) == []


def random_expression(chance, depth=3):
    if not depth or chance.random() < 0.2:
        return chance.choice(["0", "1", "2", "-3", "0.5", "true", "none", "'a'", "''", "s", "n", "w", "d", "missing"])
    operator = chance.choice(["+", "-", "*", "/", "//", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or"])
    name = chance.choice(["length", "string", "list", "first", "last", "trim", "int", "abs", "tojson", "default(1)"])
    forms = [f"@ {operator} @", f"@ {operator} @", "(@)", "not @", "(@ if @ else @)", "[@, @]", "(@)[@]", f"@|{name}"]
    first, *rest = chance.choice(forms).split("@")
    return first + "".join(random_expression(chance, depth - 1) + piece for piece in rest)


def test_random_expressions():
    chance = random.Random(2)
    failing = compare(["{{ " + random_expression(chance) + " }}" for _ in range(1000)])
    assert len(failing) < 700


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ 1 + }}", "expected an expression, not '}}'"),
        ("{{ 1\n\n", "{{ is never closed"),
        ("{{ 'a }}\n\n", "a string is never closed"),
        ("{# a\n\n", "a comment is never closed"),
        ("{% raw %}", "raw is never closed"),
        ("{{ $ }}", "unexpected character '$'"),
        ("{% if 1 %}", "expected 'endif', but the template ends"),
        ("{% if 1 %}{% endfor %}", "expected 'endif', not 'endfor'"),
        ("{% endif %}", "'endif' has no block to end"),
        ("{% break %}", "break is outside a loop"),
        ("{% set 1 = 2 %}", "cannot assign to this"),
        ("{% include 'other' %}", "unknown tag 'include'"),
        ("{% import 'other' as other %}", "unknown tag 'import'"),
        ("{% from 'other' import name %}", "unknown tag 'from'"),
        ("{% extends 'other' %}", "unknown tag 'extends'"),
    ],
)
def test_syntax_error_names_the_line(source, message):
    assert render("{# one\r\n#}{{ 'two\n' -}}\n" + source) == {"code": BAD_FILE, "error": f"line 4: {message}"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n{{ 1 +\nmissing.x }}", "line 3: 'missing' is undefined"),
        ("{% macro m() %}\n{{ 1 / 0 }}\n{% endmacro %}\n{{ m() }}", "line 2: division by zero"),
        ("{% for x in [1] %}\n\n{{ x|wordwrap }}{% endfor %}", "line 3: unknown filter 'wordwrap'"),
        ("{{ '%5s' % 1 }}", "line 1: only %s, %r, %d and %% are supported in format strings"),
        ("{{ -2 ** 0.5 }}", "line 1: cannot raise a negative number to a fraction"),
        ("{{ '0o17'|int(base=0) }}", "line 1: int takes a base from 2 to 36"),
        ("\n{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ raise_exception('') }}", "raise_exception was called with an empty message"),
        ("{{ raise_exception('\\x00') }}", "raise_exception was called with an empty message"),
    ],
)
def test_failure_names_its_cause(source, message):
    assert render(source) == {"code": INVALID, "error": message}


def repeated(value, times):
    """Leaves in `v.x` the result of applying `value` to it so many times."""
    return f"{{% set v = namespace(x='a') %}}{{% for _ in range({times}) %}}{{% set v.x = {value} %}}{{% endfor %}}"


def recursing(body):
    return "{% macro m() %}" + body + "{% endmacro %}{{ m() }}"


DEEP_LIST, WIDE_LIST = repeated("[v.x]", 3000), repeated("[v.x, v.x]", 60)
PAST_LIMITS = {
    "1000000 steps": [
        "{% for _ in range(10 ** 5) %}" * 3 + "{% endfor %}" * 3,
        "{% for _ in range(100) if -1 in range(10 ** 5) %}{% endfor %}",
        "{% set s = 'a' * 50000 %}{% for _ in range(1000) %}{{ '' if 'b' in s }}{% endfor %}",
        WIDE_LIST + "{{ v.x == v.x }}",
    ],
    "100000 bytes of output": [
        "{{ 'a' * 10 ** 15 }}",
        "{% for _ in range(10 ** 5) %}0123456789{% endfor %}",
        "{{ [1]|tojson(indent=10 ** 15) }}",
        WIDE_LIST + "{{ v.x }}",
    ],
    "4000000 bytes of memory": [
        repeated("v.x + v.x", 60),
        "{{ [1] * 10 ** 15 }}",
        "{% macro m(k) %}{{ m(k - 1) ~ m(k - 1) if k }}{% endmacro %}{{ m(60) }}",
    ],
    "2000 levels of recursion": [
        recursing("{{ m() }}"),
        recursing("{% for _ in [1] if m() %}{% endfor %}"),
        recursing("{% for _ in [1] %}" * 50 + "{{ m() }}" + "{% endfor %}" * 50),
        recursing("{% filter trim %}{{ dict(a=m()) }}{% endfilter %}"),
        "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
        "{{ 1" + " + 1" * 3000 + " }}",
        "{{ 1" + "|abs" * 3000 + " }}",
        "{{ 'a'|map(" + "'map', " * 3000 + "'upper') }}",
        "{% set v = namespace() %}{% set v.x = v %}{{ v }}",
        *(DEEP_LIST + use for use in ["{{ v.x }}", "{{ v.x|tojson }}", "{{ v.x == v.x }}", "{{ v.x < [v.x] }}"]),
    ],
    "200 levels of nesting": [
        *("{{ " + opener * 5000 + " }}" for opener in ["(", "[", "-", "not ", "f(", "a[", "1 if 1 else ", "1 is eq("]),
        *(opener * 5000 for opener in ["{% if 1 %}", "{% for x in y %}", "{% set x %}", "{% macro m() %}"]),
    ],
    "100000 items in a range": ["{{ range(100001) }}", "{{ range(10 ** 19, -(10 ** 19), -1) }}"],
    "64 bits in an integer": ["{{ 2 ** 64 }}", "{{ 9 ** (10 ** 15) }}", "{{ 18446744073709551616 }}"],
    "1048576 bytes in a template": ["a" * (2**20 + 1)],
}


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_limit(limit):
    for source in PAST_LIMITS[limit]:
        answer = render(source, steps=10**6, output_bytes=10**5, memory_bytes=4 * 10**6)
        assert answer.get("code") == LIMIT, (source[:200], answer)
        assert answer["error"].endswith(f"past the limit of {limit}"), source[:200]


def test_long_conversation_costs_the_same_for_each_message():
    """Gathering text in a namespace is quadratic if each step copies it."""
    source = """{% set v = namespace(text='', seen=[]) %}{% for m in messages %}
        {% set v.text = v.text + m + '.' %}{% set v.seen = v.seen + [m] %}
    {% endfor %}{{ v.text }}{{ v.seen|length }}"""
    count = 10_000
    answer = render(source, variables={"messages": ["0123456789"] * count}, steps=200 * count)
    assert answer.get("text", answer) == JINJA.from_string(source).render(messages=["0123456789"] * count)
