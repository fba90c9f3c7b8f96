"""The interpreter against Jinja2, on templates drawn from a seed."""

import contextlib
import os
import random

import pytest
from support.renderer import Rejected, Renderer, render_with_jinja2

SEEDS = range(int(os.environ.get("REPRISE_TEST_SEEDS", 1500)))


@pytest.fixture(scope="module")
def renderer():
    with contextlib.closing(Renderer()) as renderer:
        yield renderer


class Program:
    """Nested statements that set and print a few names, so that every rule of scope shows."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.macros = []

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self):
        return self.pick("a", "b", "c")

    def value(self):
        number = str(self.random.randrange(9))
        return self.pick(number, self.name(), "ns.v", f"{self.name()} ~ {number}")

    def condition(self):
        return self.pick(self.name(), f"{self.name()} is defined", f"{self.value()} == 1", "false")

    def block(self, depth, in_loop=False):
        kinds = [self.print, self.print, self.set, self.set, self.call]
        kinds += [self.use_loop] * in_loop
        if depth > 0:
            kinds += [self.branch, self.loop, self.loop, self.scope, self.capture, self.macro]
        count = self.random.randint(1, 4)
        return "".join(self.pick(*kinds)(depth - 1, in_loop) for _ in range(count))

    def print(self, *_):
        return f"{{{{ {self.value()} }}}},"

    def set(self, *_):
        return tag(f"set {self.pick(self.name(), self.name(), 'ns.v')} = {self.value()}")

    def use_loop(self, *_):
        jump = tag(f"if {self.condition()}") + tag(self.pick("break", "continue")) + tag("endif")
        member = self.pick("index", "last", "revindex", "previtem", "nextitem", "changed(a)")
        return self.pick(jump, f"{{{{ loop.{member} }}}}")

    def branch(self, depth, in_loop):
        heads = [f"if {self.condition()}", f"elif {self.condition()}", "else"]
        heads = [heads[0], *(head for head in heads[1:] if self.pick(True, False))]
        return "".join(tag(head) + self.block(depth, in_loop) for head in heads) + tag("endif")

    def loop(self, depth, _):
        head = f"for {self.name()} in {self.pick('[]', '[1]', 'range(3)', '[a, b]')}"
        head += self.pick("", "", f" if {self.condition()}")
        body = self.block(depth, in_loop=True)
        otherwise = tag("else") + self.block(depth) if self.pick(True, False, False) else ""
        return tag(head) + body + otherwise + tag("endfor")

    def scope(self, depth, in_loop):
        head = f"with {self.name()} = {self.value()}"
        return tag(head) + self.block(depth, in_loop) + tag("endwith")

    def capture(self, depth, _):
        head, end = self.pick((f"set {self.name()}", "endset"), ("filter upper", "endfilter"))
        return tag(head) + self.block(depth) + tag(end)

    def macro(self, depth, _):
        body = self.block(depth)
        name = f"m{len(self.macros)}"
        self.macros.append(name)
        return tag(f"macro {name}({self.name()}=7)") + body + tag("endmacro")

    def call(self, *_):
        name = self.pick(*self.macros) if self.macros else "nothing"
        return f"{{{{ {name}({self.pick('', self.value())}) if {name} is defined }}}}"


def tag(inside):
    return f"{{% {inside} %}}"


def test_any_program_renders_as_in_jinja2(renderer):
    for seed in SEEDS:
        # Reading `a` first keeps clear of a known difference: see docs/reference/prompts.md.
        template = "{{ a }}" + tag("set ns = namespace(v=0)") + Program(seed).block(depth=3)
        expected = render_with_jinja2(template, {"a": "A"})
        assert isinstance(expected, str), template
        assert renderer.render(template, {"a": "A"}) == expected, template


VALUES = {
    "empty": "",
    "text": " It's é-b,\n<a> ",
    "letter": "a",
    "digits": " 1_0",
    "decimal": "-2.50",
    "hexadecimal": "0x1A",
    "long": "9" * 20,
    "zero": 0,
    "two": 2,
    "minus": -3,
    "big": 2**62,
    "half": 2.5,
    "round": 2.0**53,
    "tiny": -1e-7,
    "yes": True,
    "null": None,
    "nothing": [],
    "numbers": [3, 1.5, True, 1],
    "words": ["b", "A", "a", ""],
    "rows": [{"a": 2, "b": "x"}, {"a": 1}],
    "table": {"b": [1], "a": None, "B": "é"},
}
FILTERS = """abs capitalize count default dictsort first float format indent int items join
last length list lower max min reject rejectattr replace reverse round select selectattr sort
string sum title tojson trim unique upper"""
TESTS = """boolean callable defined divisibleby eq even false float ge gt in integer iterable le
lower lt mapping ne none number odd sequence string true undefined upper"""
METHODS = """capitalize copy count endswith find format get index isalnum isalpha isdigit islower
isspace isupper items join keys lower lstrip partition removeprefix removesuffix replace rfind
rindex rpartition rsplit rstrip split splitlines startswith strip title upper values"""
OPERATORS = ["+", "-", "*", "/", "//", "%", "~", "==", "<", ">=", "in", "and", "or"]


def any_operation(generator, depth):
    """A builtin or an operator on values of any type, whether or not it takes them."""
    pick = generator.choice
    if depth == 0:
        return pick([*VALUES, "missing"])
    subject = any_operation(generator, generator.randrange(depth))
    other = any_operation(generator, 0)
    arguments = ", ".join(any_operation(generator, 0) for _ in range(pick([0, 0, 1, 1, 2])))
    operator = pick(OPERATORS)
    if operator == "*" and "big" in subject + other:
        operator = "+"  # Python would try to repeat a string that often.
    filtered = f"({subject} | {pick(FILTERS.split())}({arguments}))"
    forms = [f"({subject} is {pick(TESTS.split())}({arguments}))", f"{subject}[{other}]"]
    forms += [
        f"{subject}.{pick(METHODS.split())}({arguments})",
        f"({subject} {operator} {other})",
    ] * 2
    return pick(forms + [filtered] * 4)


def test_no_operation_gives_other_text_than_in_jinja2(renderer):
    """With operands of the wrong type, one engine may refuse what the other lets pass."""
    rendered = 0
    for seed in range(len(SEEDS) * 4):
        operation = any_operation(random.Random(seed), depth=2)
        for template in (f"{{{{ [{operation}] }}}}", f"{{{{ {operation} | list }}}}"):
            ours = renderer.render(template, VALUES)
            if isinstance(ours, Rejected):
                continue
            theirs = render_with_jinja2(template, VALUES)
            assert isinstance(theirs, Rejected) or ours == theirs, template
            rendered += ours == theirs
            break
    assert rendered > len(SEEDS)
