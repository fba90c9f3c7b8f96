"""The interpreter against Jinja2, as transformers configures it."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.renderer import Rejected, Renderer, render_with_jinja2

VARIABLES = {
    "s": "  Héllo, wörld 😀\u3000",
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [True, None, 1.5], "items": "own", "é": {"": 'q"\\\n\x01\x7f\u2028😀'}},
    "people": [
        {"name": "ann", "age": 31, "pet": {"kind": "cat"}},
        {"name": "Bob", "age": 7, "pet": {"kind": "dog"}},
        {"name": "cy", "age": 31, "pet": {}},
    ],
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}, {"v": 4}]}],
    "wide": {f"k{i}": i for i in range(40)},
    "big": 2**64 - 1,
}

# One expression a line.
EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, +3, 1_000, 1e3, 1.5E-7, big, big + 1, true + 1
7 // 2, -7 // 2, 7 % -3, -7.5 // 2, 7.5 % -2, 1 ~ 2 * 3, 'ab' * 2, 2 * [1], (1,) + (2,)
1e15, 1e16, 0.0001, 0.00001, -0.0, 0.1 + 0.2, 1 / 3, 123456789.125
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, [1, 2] < [1, 3], 'a' >= 'B', (1,) == [1], d == d.copy(), u == v
0 or '' or 'x', 1 and [] and 2, not 0, not 1 == 2, 'a' if 0, 'a' if 0 else 'b' if 1 else 'c'
'é' in s, 2 not in n, 'b' in d, 1 in u, 1 in d.values(), 'k39' in wide, wide.k20, 'k40' in wide
'a' 'b', "it's", 'q"', '\'"', '\t\x41\u00e9\101\d', '\U0001F600\u200b\xa0', (), (1,), {1: {2: 3}}
s[3], s[-2], s[99], s[-99], s[2:5], s[-4:], s[:-99], s[::-2], s[5:2], s | length
n[-1], n[3], n[1:], n[::-1], n[-9:9], n[2:0:-1], n.0, people.1.name, [[1, 2]].0.1, n['x']
d.b, d['items'], d.items() | list, d.keys(), d.values(), d.get('z'), d.get('z', 0), d.z, none.z
s.strip(), s.lstrip(), s.rstrip(), s.strip(' H😀\u3000'), s.upper(), s.lower(), 'straße'.upper()
s.split(), s.split(None, 1), s.rsplit(None, 1), s.split('l'), s.rsplit('l', 1), ''.split(',')
'a\r\nb\n\nc\x0b'.splitlines(), 'a\nb'.splitlines(true), s.partition('l'), s.rpartition('?')
s.startswith('  H'), s.endswith(('x', '\u3000')), s.removeprefix('  '), s.removesuffix('x')
s.find('w'), s.find('l', 6), s.rfind('l'), s.find('?'), s.index('ö'), s.count('l'), s.count('')
s.replace('l', 'LL'), s.replace('l', '', 1), 'éa'.replace('', '-'), '-'.join(d), n.index(2)
"it's a-b 2c".title(), "it's a-b 2c" | title, 'hELLO'.capitalize(), 'éA' | capitalize, n.count(1)
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' '.isspace(), 'a1'.islower()
'%s %r %d%% %05.1f %x' % ('a', 'b', 3, 2.25, 255), '%s' % n, '%s-%03d' | format('a', 7)
'{} {}'.format(1, 'a'), '{1}{0}{{}}'.format(1, 2), '{a!r} {b:.2f} {c:3d}'.format(a='x', b=1, c=2)
d | tojson, d | tojson(indent=2), d | tojson(ensure_ascii=true), big | tojson
d | tojson(sort_keys=true, separators=(',', ':')), [[], {}] | tojson(indent=0), {1: 2} | tojson
u | default('x'), '' | default('x'), '' | d('x', true), none | default('x'), u | default(v)
'3' | int, '3.9' | int, 'x' | int(7), 3.9 | int, none | int, '1.5' | float, 'x' | float, -3 | abs
2.5 | round, 2.675 | round(2), 3 | round, 2.1 | round(0, 'ceil'), 2.19 | round(1, 'floor')
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> '), 1 | trim, n | string
n | first, n | last, s | last, d | first, [] | first, n | join(', '), people | join('/', 'name')
n | sort, n | sort(true), people | sort(attribute='name') | map(attribute='age') | list
d | dictsort, d | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list
n | min, n | max, n | sum, people | sum('age'), (people | max(attribute='age')).name, u | length
n | reverse | list, s | reverse, ['a', 'A', 'b'] | unique | list, 'ab' | list, u | list
n | select('odd') | list, n | reject('>', 1) | list, [0, 1] | select | list, none | select | list
people | selectattr('age', 'equalto', 31) | rejectattr('pet.kind') | map(attribute='name') | list
people | map(attribute='pet.kind', default='-') | map('replace', 'a', 'o') | map('upper') | join
'generators are true' if [] | select else 'no', n | select('in', [1, 2]) | first
u is defined, u is undefined, none is none, 1 is number, true is integer, 1.0 is float, 0 is false
d is mapping, d is sequence, s is iterable, u is iterable, 1 is iterable, d.keys() is sequence
6 is divisibleby 3, 2 is even, 1 is in n, 1 is not in [2], false is sameas false, 0 is sameas false
range is callable, 'a' is lower, 'A1' is upper, true is boolean, s is string and 1 is lt(2)
range(3) | list, range(5, 0, -2) | list, range(9)[2:4] | list, dict(a=1), dict(d, b=2).b
strftime_now('%d %b %Y, %A %-d %B %H:%M'), dict([(1, 2)]), range(*[1, 3]) | list, dict(**wide).k3
""".strip().splitlines()

TEMPLATES = [
    "a\n  {% if 1 %}\n  b\n  {% endif %}  \nc\n",
    " {# c #}\n {%+ if 1 +%}\n{{- ' a ' -}} \n {{ 1 }}\n{% endif -%} \u3000b\r\nc\rd\n\n",
    "{% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ s }}{{ d }}{{ u }}{{ none }}{{ {'a': {'b': 1}}}}{{ '}}' }}",
    "{{ '<' + '&' | safe + '\"' }} {{ '<' | e | e }} {{ ('<' | safe ~ '>') + '&' }}",
    "{% if 0 %}a{% elif u %}b{% elif n %}c{% else %}d{% endif %}{% if 0: %}{% else: %}e{% endif %}",
    "{% for x in n %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}{{ loop.revindex0 }}"
    "{{ loop.first }}{{ loop.last }}{{ loop.length }}{{ loop.previtem }}{{ loop.nextitem }}"
    "{{ loop.cycle('a', 'b') }}{{ loop.changed(x > 2) }};{% endfor %}",
    "{% for x in n if x > 1 %}{{ x }}{{ loop.length }}{{ loop.last }}{% endfor %}",
    "{% for x in u %}a{% else %}b{% endfor %}{% for x in n %}{% break %}{% else %}c{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 5 %}{% break %}{% endif %}"
    "{{ x }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for x in n if not ns.done %}{{ x }}"
    "{% set ns.done = x == 1 %}{% endfor %}{{ ns['done'] }}",
    "{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}"
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}{% set p, q = 1, 2 %}{{ q }}",
    "{% set a = 0 %}{% for x in n %}{{ a }}{{ b }}{% set a = x %}{% set b = x %}{{ a }}"
    "{% endfor %}{{ a }}{{ x }}{% if 1 %}{% set a = 9 %}{% endif %}{{ a }}",
    "{% for x in tree recursive %}{{ loop.depth }}:{{ x.v }}({{ loop(x.kids) }}){% endfor %}",
    "{% set a | upper | trim %} b{{ 1 }}{% set c = 2 %} {% endset %}{{ a }}{{ c }}"
    "{% filter replace('a', 'b') %}aa{% endfilter %}{% generation %}g{% endgeneration %}",
    "{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% endwith %}{{ a }}{{ b }}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a }}{{ b }}{{ c }}{{ late }}{{ x }}{% endmacro %}"
    "{% set late = 'L' %}{% for x in [1] %}{{ m(x) }}{{ m(1, c=3) | length }}{% endfor %}",
    "{% macro f(k) %}{{ 1 if k < 2 else k * f(k - 1) | int }}{% endmacro %}{{ f(10) }}",
    "{% macro m(a, b) %}{{ b is defined }}{{ varargs }}{{ kwargs }}{% endmacro %}"
    "{{ m(1) }}{{ m(1, 2, 3, z=4) }}",
    "{% macro m(a) %}<{{ caller(a) }}>{% endmacro %}{% call(b) m(1) %}{{ b + 1 }}{% endcall %}",
    "{% set comma = joiner() %}{% for x in n %}{{ comma() }}{{ x }}{% endfor %}",
]

REFUSED = [
    *(
        "{{ " + expression + " }}"
        for expression in (
            *("u.a", "u[0]", "u + 1", "u()", "1 + 'a'", "1 < 'a'", "1 / 0", "1 in 2", "1 in 'a'"),
            *("none | length", "n | select | length", "u | tojson", "n.append(1)", "n[::0]"),
            *("d.update({})", "s.split('')", "s.nothing()", "s.strip(1, 2)", "','.join(n)"),
            *("'%s %s' % 1", "'{} {}'.format(1)", "range(10 ** 6)", "raise_exception('no')"),
        )
    ),
    "{% for x in none %}{% endfor %}",
    "{% set a, b = n %}",
    "{% set d.b = 2 %}",
    "{% macro m() %}{% endmacro %}{{ m(1) }}",
    "{% macro m() %}{% endmacro %}{{ m(a=1) }}",
]


@pytest.fixture(scope="module")
def renderer():
    with contextlib.closing(Renderer()) as renderer:
        yield renderer


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("template", ["{{ [" + e + "] }}" for e in EXPRESSIONS] + TEMPLATES)
def test_renders_as_jinja2(renderer, template):
    expected = render_with_jinja2(template, VARIABLES)
    assert isinstance(expected, str)
    assert renderer.render(template, VARIABLES) == expected


@pytest.mark.parametrize("template", REFUSED)
def test_refuses_what_jinja2_refuses(renderer, template):
    assert isinstance(render_with_jinja2(template, VARIABLES), Rejected)
    assert isinstance(renderer.render(template, VARIABLES), Rejected)


def assert_agree(renderer, template, **variables):
    assert renderer.render(template, variables) == render_with_jinja2(template, variables)


# Python and utf8proc may know different versions of Unicode, so keep to old characters.
characters = st.characters(max_codepoint=0x24F) | st.sampled_from("\u2028\u3000\u200b\ue000中😀")
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(characters),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(st.text(characters), values),
    max_leaves=8,
)


@settings(max_examples=200)
@given(value=json_values)
def test_any_value_prints_as_in_python(renderer, value):
    template = "{{ v }} {{ [v] }} {{ v | tojson }} {{ v | tojson(true, 1, sort_keys=true) }}"
    assert_agree(renderer, template, v=value)


texts = st.text("ab é😀\n\r\u3000\x1c", max_size=10)
bounds = st.none() | st.integers(-12, 12)


@settings(max_examples=200)
@given(s=texts, t=texts.map(lambda t: t[:2]), i=bounds, j=bounds, k=st.integers(-3, 3))
def test_any_string_is_cut_as_in_python(renderer, s, t, i, j, k):
    template = """{{ [
        s[i], s[i:j], s[i:j:k or none], (s | list)[i:j:k or none], s.strip(), s.rstrip(t),
        s.split(t or none, k), s.rsplit(t or none, k), s.split(none, k), s.rsplit(none, k),
        s.splitlines(k), s.replace(t, '<>', k), s.count(t), s.find(t or 'a', i, j), s.rfind(t),
        s.rpartition(t or 'a'), s.title(), s | title, s | indent(1, k > 0, k is odd), s < t
    ] }}"""
    assert_agree(renderer, template, s=s, t=t, i=i, j=j, k=k)


@st.composite
def spaced_templates(draw):
    def tag(opener, inside, closer):
        left = draw(st.sampled_from(["", "", "-", "+"]))
        right = draw(st.sampled_from(["", "-"] if closer == "}}" else ["", "", "-", "+"]))
        return (
            draw(st.text(" \t\n\n\rx\xa0", max_size=4)) + f"{opener}{left} {inside} {right}{closer}"
        )

    pieces = {
        "print": lambda: tag("{{", "1", "}}"),
        "comment": lambda: tag("{#", "c", "#}"),
        "block": lambda: tag("{%", "if 1", "%}") + tag("{%", "endif", "%}"),
        "raw": lambda: tag("{%", "raw", "%}").replace("+%}", "%}") + tag("{%", "endraw", "%}"),
    }
    kinds = draw(st.lists(st.sampled_from(list(pieces)), max_size=4))
    return "".join(pieces[kind]() for kind in kinds) + draw(st.text(" \nx", max_size=3))


@settings(max_examples=300)
@given(template=spaced_templates())
def test_any_white_space_is_trimmed_as_in_jinja2(renderer, template):
    assert_agree(renderer, template)


OPERATORS = ["+", "-", "*", "/", "//", "~", "==", "<", ">=", "in", "not in", "and", "or", "if"]
FORMS = ["({})", "-{}", "(not {})", "[{}]", "({} | length)", "({} is number)", "({} | int)"]
expressions = st.recursive(
    st.sampled_from(["0", "1", "3", "2.5", "true", "none", "u", "'a'", "''", "[1]"]),
    lambda inner: st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner)
    | st.builds(str.format, st.sampled_from(FORMS), inner),
    max_leaves=5,
)


@settings(max_examples=400)
@given(expression=expressions)
def test_any_expression_has_jinja2s_value(renderer, expression):
    assert_agree(renderer, "{{ " + expression + " }}")
