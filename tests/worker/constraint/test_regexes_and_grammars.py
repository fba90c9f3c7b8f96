"""Regular expressions, judged by Python's `re`, and GBNF."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


def all_texts(letters, longest):
    return ["".join(t) for n in range(longest + 1) for t in itertools.product(letters, repeat=n)]


TEXTS = all_texts('ab"é', 4)
ATOMS = st.sampled_from(["a", "b", "é", ".", "[ab]", "[^a]", r"\S", "[\\x22-a]", "()"])
REPEATS = st.sampled_from(["*", "+", "?", "{2}", "{0,2}", "{2,}", "*?", "{,1}"])
PATTERNS = st.recursive(
    ATOMS,
    lambda inner: st.builds("(?:{}){}".format, inner, REPEATS)
    | st.builds("{}{}".format, inner, inner)
    | st.builds("({}|{})".format, inner, inner),
    max_leaves=7,
)


@settings(max_examples=200)
@given(PATTERNS, st.just("") | st.builds("^(?{}{})".format, st.sampled_from("=!"), PATTERNS))
def test_a_regex_matches_what_python_does(probe, body, condition):
    pattern = condition + body
    expected = [bool(re.fullmatch(pattern, text)) for text in TEXTS]
    answer = probe(regex=pattern, texts=TEXTS, walks=3)
    if "error" in answer:
        assert "cannot be met" in answer["error"]
        assert not any(expected)
    else:
        assert answer["matches"] == expected


@pytest.mark.parametrize(
    "pattern",
    [r"\d\w\s", r"\D\W\S", r"[^\d\s]{3}", r"[^\W\d]+", r"^a{|[\w.-]}$", "[é-😀]+"],
)
def test_a_reply_passes_in_python_whose_classes_are_wider(probe, pattern):
    replies = probe(regex=pattern, walks=200)["replies"]
    assert len(replies) > 100
    for reply in replies:
        assert re.fullmatch(pattern, reply), reply


def test_a_range_has_exactly_its_characters(probe):
    edges = [0x7F, 0x80, 0x7FF, 0x800, 0xFFF, 0x1000, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF]
    near = {code + step for code in edges for step in (-65, -1, 0, 1, 65)}
    codes = sorted(code for code in near if not 0xD800 <= code < 0xE000 and code <= 0x10FFFF)
    for first, last in itertools.combinations(codes[::3], 2):
        answer = probe(regex=f"[\\U{first:08x}-\\U{last:08x}]", texts=[*map(chr, codes)], walks=2)
        assert answer["matches"] == [first <= code <= last for code in codes]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("a(?=b)", "look-ahead"),
        ("(?<!a)b", "look-behind"),
        (r"\bword", r"has \b"),
        ("(?i)a", "flags"),
        ("a^b", "has ^ or $"),
        ("a**", "repeats"),
        ("(a", "lacks ')', at character 3"),
        ("[b-a]", "wrong order"),
        ("[[:alpha:]]", "POSIX"),
        ("a{99999999999}", "above"),
        ("(" * 100, "nests deeper"),
        ("a" * 70_000, "the limit is"),
    ],
    ids=lambda value: value[:12],
)
def test_a_regex_that_cannot_be_enforced_is_refused(probe, pattern, words):
    assert words in probe(regex=pattern)["error"]


def is_balanced(text):
    while "ab" in text:
        text = text.replace("ab", "")
    return not text


@pytest.mark.parametrize(
    ("grammar", "judge"),
    [
        ('root ::= ("a" root "b")*', is_balanced),
        ('root ::= | "a" | "b" | "a" root "a" | "b" root "b"', lambda text: text == text[::-1]),
        ('root ::= "a"{ 1, 2 }', re.compile("aa?").fullmatch),
        ('root ::= root "b" root | "a"', re.compile("a(ba)*").fullmatch),
        (
            'root ::= x{2,3}\nx ::= "a"? | "b" never\nnever ::= "b" never',
            re.compile("a{,3}").fullmatch,
        ),
        (
            '\ufeff# Saved on Windows\r\nroot ::=\r\n  "\\x61" # first\r\n  | [^a] .\r\n',
            re.compile("a|b.").fullmatch,
        ),
    ],
)
def test_a_grammar_has_exactly_its_texts(probe, grammar, judge):
    texts = all_texts("ab", 8)
    answer = probe(gbnf=grammar, texts=texts, walks=10)
    assert answer["matches"] == [bool(judge(text)) for text in texts]


@pytest.mark.parametrize(
    ("grammar", "words"),
    [
        ('start: "a"', "is not GBNF"),
        ('other ::= "a"', "no rule 'root'"),
        ('root ::= "a"\nroot ::= "b"', "twice, at line 2"),
        ('root ::= "a', "lacks '\"'"),
        ("root ::= <[5]>", "names a token"),
        ('root ::= x "a" | "b"\nx ::= root', "left recursion"),
        ('root ::= "a" root', "cannot be met"),
        (
            "root ::= r0\n"
            + "".join(f'r{i} ::= r{i + 1} | "a"\n' for i in range(5000))
            + "r5000 ::=",
            "too complex",
        ),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_grammar_is_refused(probe, grammar, words):
    assert words in probe(gbnf=grammar)["error"]


def test_free_text_holds_no_marker(probe):
    texts = all_texts("abc", 6)
    answer = probe(markers=["aab", "bc"], texts=texts, walks=10)
    assert answer["matches"] == ["aab" not in text and "bc" not in text for text in texts]


def test_a_long_or_deep_reply_is_followed_while_memory_is_freed(probe):
    texts = ['"' + "é" * length + '"' for length in (60_000, 60_001)]
    assert probe(schema={"maxLength": 60_000}, texts=texts)["matches"] == [True, False]
    texts = ["[" * 20_000 + "]" * count for count in (20_000, 19_999)]
    assert probe(schema={}, texts=texts)["matches"] == [True, False]
