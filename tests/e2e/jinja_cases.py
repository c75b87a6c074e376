"""The language, case by case. jinja2 gives the expected text."""

VARIABLES = {
    "s": " Hello, wörld 世界 ",
    "n": [3, 1, 2],
    "w": ["b", "A", "a", "C"],
    "d": {"b": 1, "A": [2.5, None, True], "items": "é\n\"'"},
    "p": [{"name": "x", "age": 2, "pet": {"kind": "cat"}}, {"name": "Y", "age": 0}, {"name": "z", "age": 2}],
    "big": 2**64 - 1,
    "kinds": [None, True, False, 0, 1.5, "", "a", [], {}],
}

# Separated by " ; " or a line break. Each is printed.
EXPRESSIONS = r"""
1_000 ; 0x1F ; 0o17 ; 0b11 ; 1.50 ; 1e3 ; 1e16 ; 1.5E-7 ; 0.0001 ; 0.1 + 0.2 ; 5e-324 ; -0.0 ; big ; 2.0 ** 70
true ; True ; false ; none ; None ; 'a' "b" ; '\n\t\\\'\x41\u00e9\U0001f999\101' ; '}}' ; {'a': {'b': 1}}
() ; (1,) ; 1, 2 ; [1, [2, (3, 4)],] ; d ; kinds ; ["'", '"', '\'"', '\x00\x7f\xa0\u200b\\'] ; missing ; [missing]
1 + 2 * 3 ; 7 - 2 - 1 ; 7 / 2 ; 4 / 2 ; -7 // 2 ; -7 % 3 ; 7 % -3 ; 7.5 // 2 ; -7.5 % 2 ; 2 ** 3 ** 2 ; 2 ** -1
-2 ** 2 ; +n[0] ; - -1 ; true + true ; 1 ~ 2 * 3 ~ none ~ missing ; 'ab' * 2 ; 2 * n ; 'a' * -1 ; n + w ; (1,) + (2,)
1 < 2 < 3 ; 3 > 2 >= 3 ; 1 == 1.0 == true ; 'a' <= 'B' ; [1, 2] < [1, 3] ; n != w ; (1,) == [1] ; d == dict(d)
missing == missing ; missing == none ; 'ö' in s ; 4 not in n ; 'b' in d ; 1 in missing ; 2 in range(3)
0 or '' or 'x' ; 1 and [] ; not 1 == 2 ; 1 if n else 2 ; 1 if none ; 1 if 0 else 2 if 0 else 3
n[0] ; n[-1] ; n[3] ; n.1 ; s[9] ; s[-2] ; d.b ; d['items'] ; d.A.0 ; p.0.pet.kind ; none.x ; d[1] ; n['x'] ; n[true]
n[1:] ; n[:-1] ; n[::-1] ; n[5:] ; n[-9:9:2] ; s[8:-2] ; s[::-2] ; s[:none] ; (1, 2, 3)[1:] ; range(9)[2:4]|list
'%s and %r: %d%%' % ('a', 'b', 3) ; '%s' % n ; '%s' % missing ; '%s'|format(1) ; '%d' % 2.7 ; 'a' % n
'%(b)s' % d ; '%(a)s'|format(a=1) ; '{} {{{}}}'.format(1, s) ; '{1}{0}{x}'.format(1, 2, x=n)
-3|abs ; -1.5|abs ; s|capitalize ; 'éCOLE ß'|capitalize ; 'ΟΔΟΣ İ'|lower ; 'straße ﬁ ǆ'|upper ; 5|upper
"it's a-b (c)"|title ; missing|default('x') ; none|default('x') ; ''|d('x', true) ; 0|default(1, boolean=true)
'<a href="x">&\''|e ; '<'|escape|escape ; '<'|safe + '<' ; '<' + '<'|safe ; '<'|safe ~ '<' ; '<'|safe|string + '&'
' <'|safe|trim + '<' ; 'a'|safe|upper + '<' ; 'a'|safe|replace('a', 'b') + '<'
'1.5'|float ; 'x'|float ; 'x'|float(2) ; 2|float ; none|float ; ' 12 '|int ; '1.9'|int ; -1.9|int ; 'x'|int(7)
'ff'|int(base=16) ; '-5'|int ; true|int ; n|int ; '1_000'|int ; '1_0.5'|float ; '0b11'|int(0, 2) ; 'inf'|float
'_1'|int ; '1__0'|int ; '-0o17'|int(base=8) ; '0x_f'|int(base=16) ; '-'|int ; '1\x00'|int ; 'a'|safe|title + '<'
'a\n\nb\n'|indent ; 'a\n\nb'|indent(2, true, true) ; 'a\r\nb'|indent('> ') ; ''|indent(first=true)
s|replace('l', 'L') ; s|replace('l', '', 1) ; 'aé'|replace('', '-') ; 121|replace(1, 3)
2.5|round ; 2.675|round(2) ; 2.11|round(1, 'ceil') ; -2.11|round(1, 'floor') ; 3|round
n|string ; missing|string ; s|trim ; 'xxaéx'|trim('xé') ; '\u3000a\x1c'|trim ; none|trim
d|tojson ; s|tojson(ensure_ascii=true) ; '🦙\x7f\x01<&'|tojson(true) ; p|tojson(indent=2) ; kinds|tojson(indent=0)
d|tojson(separators=(',', ':'), sort_keys=true) ; {1: 2, none: 1e100, true: (1,)}|tojson ; n|tojson(indent='\t')
s|length ; d|count ; missing|length ; s|list ; d|list ; n|first ; n|last ; s|last ; d|first ; []|first
d|dictsort ; d|dictsort(true) ; {'a': 2, 'b': 1}|dictsort(by='value') ; d|dictsort(reverse=true) ; d|items|list
missing|items|list ; n|join ; w|join(', ') ; p|join('/', attribute='name') ; 'abc'|join('-') ; kinds|join(1)
n|max ; w|min ; w|max(case_sensitive=true) ; p|min(attribute='age') ; []|max ; n|sum ; p|sum('age', 10)
n|sort ; w|sort ; w|sort(true) ; w|sort(case_sensitive=true) ; p|sort(attribute='age') ; p|sort(attribute='age,name')
p|sort(attribute='age,name', reverse=true) ; n|reverse|list ; s|reverse ; w|unique|list ; w|unique(true)|list
p|unique(attribute='age')|list ; w|map('upper')|list ; w|map('replace', 'a', 'x')|join ; none|map('upper')|list
p|map(attribute='name')|list ; p|map(attribute='pet.kind', default='-')|list ; kinds|select|list ; kinds|reject|list
n|select('gt', 1)|list ; n|reject('in', [1, 2])|list ; p|selectattr('pet')|list ; p|rejectattr('age', '==', 2)|list
p|selectattr('pet', 'defined')|first ; 'yes' if []|select ; n|select is sequence ; n|select is iterable
kinds|select('boolean')|list ; kinds|select('integer')|list ; kinds|select('float')|list ; kinds|select('none')|list
kinds|select('number')|list ; kinds|select('string')|list ; kinds|select('mapping')|list ; kinds|select('true')|list
kinds|select('false')|list ; kinds|select('iterable')|list ; kinds|select('sequence')|list ; range is callable
s is callable ; s is defined ; d.x is undefined ; s is not none ; 6 is divisibleby 3 ; 3 is odd ; 3 is even
n is sameas n ; 0 is sameas false ; 1 is in n ; 1 is eq 1 ; 1 is equalto(2) ; 1 is ne 1 ; 1 is lt 2 ; 1 is le 0
1 is lessthan 1 ; 1 is greaterthan 0 ; 1 is ge 1 ; n|select('!=', 1)|list ; n|select('<', 2)|list
n|select('<=', 2)|list ; n|select('>', 2)|list ; n|select('>=', 2)|list ; missing is iterable ; d.update is defined
s.strip() ; s.lstrip(' H') ; s.rstrip() ; s.lower() ; s.upper() ; "it's ǆa ßb".title() ; 'aB'.capitalize()
s.split() ; s.split('l') ; s.split(None, 1) ; s.split('l', maxsplit=1) ; s.rsplit('l', 1) ; s.rsplit(None, 1)
''.split() ; ''.split(',') ; 'a\r\nb\u2028\n'.splitlines() ; 'a\nb'.splitlines(true) ; s.count('l') ; s.count('')
s.find('世') ; s.find('?') ; s.rfind('l') ; s.startswith(' H') ; s.endswith(('x', ' ')) ; s.replace('l', '_', 2)
s.removeprefix(' He') ; s.removesuffix('界 ') ; s.removesuffix('x') ; '-'.join(w) ; n.count(1) ; n.index(2)
d.get('b') ; d.get('x') ; d.get('x', 1) ; d.keys()|list ; d.values()|list ; d.items()|list ; d.items()|length
{'copy': 1}.copy is callable ; d.copy() ; n.copy() ; {'popitem': 1}.popitem ; {'setdefault': 1}.setdefault
range(3)|list ; range(5, 0, -2)|list ; range(2, 1)|length ; range(*[1, 3])|list ; dict(a=1, **{'b': 2})
dict([('a', 1)]) ; namespace(a=1).a ; namespace(d).b ; strftime_now('%Y') ; strftime_now('')
[n, []]|map(attribute=0, default='-')|list
range(100000)|length ; (range(50)|list * 2 + [7.0, true])|unique|list ; (range(50)|map('string')|list * 2)|unique|list
"""

# One to a line, where ⏎ is a line break.
STATEMENTS = r"""
{% if 0 %}a{% elif '' %}b{% elif n %}c{% else %}d{% endif %}{% if 0 %}a{% else %}{% if 1 %}b{% endif %}c{% endif %}
{% for x in n %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last] }}{% endfor %}
{% for x in n %}{{ loop.previtem }}<{{ loop.nextitem }}{{ loop.cycle('a', 'b') }}{{ loop.depth }}{% endfor %}
{% for x in n if x > 1 %}{{ x }}/{{ loop.length }}{{ loop.last }}{{ loop.depth0 }}{% else %}none{% endfor %}
{% for x in missing %}a{% else %}none{% endfor %}{% for c in s %}{{ c }}.{% endfor %}{% for k in d %}{{ k }}{% endfor %}
{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}
{% for x in n %}{% if x == 3 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% for x in n %}{% break %}{% else %}else{% endfor %}
{% for x in n %}{% set outer = loop %}{% for y in n %}{{ outer.index }}{{ loop.index }}{% endfor %}{% endfor %}
{% set a = 1 %}{% for x in n %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}{{ x }}
{% set a, b = 1, 2 %}{% if a %}{% set c = a + b %}{% endif %}{{ c }}{% set n = n[1:] %}{{ n }}
{% set v = namespace(t='', l=[]) %}{% for x in w %}{% set v.t, v.l = v.t ~ x, v.l + [x * 2] %}{% endfor %}{{ v }}
{% set v = namespace(go=true) %}{% for x in n if v.go %}{{ x }}{% set v.go = false %}{% endfor %}
{% set a = s + 'a' + 'b' %}{% set b = a + 'c' %}{% set c = a + 'd' %}{{ a }}{{ b }}{{ c }}
{% set a = n + [4] + [5] %}{% set b = a + [6] %}{% set c = a + [7] %}{{ a }}{{ b }}{{ c }}
{% set a %} {{ n }} {% set b = 1 %}{% endset %}{{ a }}{{ b }}{% set c | trim | upper %} x {% endset %}{{ c }}
{% filter upper | replace('A', 'b') %}a{{ s }}{% endfilter %}
{% macro m(a, b=a + 1, c=none) %}{{ [a, b, c] }}{% endmacro %}{{ m(1) }}{{ m(1, c=2) }}{{ m(*n)|length }}
{% macro m(a) %}{{ a is defined }}{{ late }}{{ x }}{% endmacro %}{% set late = 1 %}{% for x in n %}{{ m() }}{% endfor %}
{% macro m(k) %}{{ k }}{{ m(k - 1) if k }}{% endmacro %}{{ m(50) }}
{% macro m(a) %}{{ a }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, 3, x=4) }}{{ m(1) }}
{% macro m(a=b, b=2, n=n) %}{{ a }}{{ n }}{% endmacro %}{{ m(b=3) }}
{% macro m(kwargs) %}{{ kwargs }}{% endmacro %}{{ m(1) }}
{% set a = 1 %}{% generation %}{% set a = 2 %}{{ a }}{% endgeneration %}{{ a }}
{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% set c = 3 %}{% endwith %}{{ a }}{{ b }}{{ c }}
{% for x in n %}{% with %}{{ x }}{% break %}{% endwith %}{% endfor %}
a⏎  {% raw %}⏎ {{ x }}{% if %}⏎  {% endraw %}⏎b {%- raw -%} c {%- endraw -%} d
a⏎  {# {{ comment }} #}⏎b {#- c -#} d⏎  {%+ if 1 +%}⏎e{% endif %}⏎⏎
{% if 0 %}{{ 1|unknown }}{% endif %}{% set größe = 1 %}{{ größe }}{% if 1: %}a{% endif %}
"""

# Expressions that jinja2 fails on.
FAILURES = r"""
missing.x ; missing[0] ; missing + 1 ; missing() ; missing < 1 ; missing|int ; missing|tojson ; 1 / 0 ; 1 % 0 ; 0 ** -1
'a' + 1 ; n + (1,) ; 1 < 'a' ; -s ; 1 in s ; 1 in 2 ; n in d ; n[::0] ; none|length ; none|list ; n|select|length
n.append(1) ; d.update(a=1) ; d.pop('b') ; s.__class__() ; s.split('') ; n.index(9) ; '-'.join(n) ; s() ; s|unknown
s is unknown ; s|trim(1, 2) ; s|replace('a') ; s|trim(x=1) ; '%s %s' % 1 ; 'a' % 1 ; '%d' % s ; '{'.format() ; {[]: 1}
'{}'.format() ; range(1, 2, 0) ; range(1.5) ; kinds|sort ; n|items|list ; raise_exception('no') ; dict(a=1, **{'a': 2})
1 + ; (1 ; [1 2] ; a b ; 'open ; a.'b' ; f(a=1, 2) ; ? ; '\x4' ; '%(x)s' % d ; '%(b)s' % n ; '%s'|format(1, a=2)
'%' % () ; '%(b' % d ; '%(b)' % d ; range(100001)|length
"""


def printed(expressions):
    return ["{{ " + case + " }}" for line in expressions.strip().splitlines() for case in line.split(" ; ")]


WORKING = printed(EXPRESSIONS) + [line.replace("⏎", "\n") for line in STATEMENTS.strip().splitlines()]
FAILING = [
    *printed(FAILURES),
    "{% set a, b = n %}",
    "{% set d.b = 1 %}",
    "{% for x in none %}{% endfor %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
]
