"""The texts that a JSON schema maps to, judged by the jsonschema library."""

import datetime
import decimal
import enum
import json
import re
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.public_data import DATA


def judge(schema):
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return kind(schema, format_checker=kind.FORMAT_CHECKER)


def check_walks(schema, answer):
    validator = judge(schema)
    for reply in answer["replies"]:
        assert validator.is_valid(json.loads(reply)), (schema, reply)


def texts_of(values, **style):
    return [json.dumps(value, ensure_ascii=False, **style) for value in values]


def objects(properties, **more):
    return {"type": "object", "properties": properties, **more}


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
NUMBERS = [-1000, -11, -10, -2.5, -1, -0.25, 0, 0.001, 0.1, 0.25, 1, 2.5, 7, 10, 99, 100, 2**63]
SERIAL = 10**20 - 1  # Neither a double nor a 64-bit integer holds it.
STRINGS = ["", "a", "ab", "abc", "ab-1", "é😀", 'q"\\', "a\nb", "x" * 20, "x" * 400]
ARRAYS = [[], [1], [1, "a"], [1, 2], [1, 2, 3], ["a", 1, 1], [[], [[]]], [1, "a", None]]
OBJECTS = [{}, {"a": 1}, {"a": "x"}, {"b": "x"}, {"a": 1, "b": "x"}, {"a": 1, "ab": 2}]
OBJECTS += [{"a": 1, "b": "x", "c": 1}, {'"': 1}, {"x1": 1, "y": "s"}, {"a": {"a": {}}}]
VALUES = [None, True, False, *NUMBERS, SERIAL, *STRINGS, *ARRAYS, *OBJECTS]

SCHEMAS = [
    {},
    {"type": ["string", "null"]},
    {"minimum": -10, "exclusiveMaximum": 2.5},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 0.25},
    {"type": "number", "minimum": -0.25, "maximum": -0.25},
    {"type": "integer", "exclusiveMinimum": -10.5, "exclusiveMaximum": 100},
    {"type": "integer", "minimum": -(2**53) + 1, "maximum": 2**63 - 1},
    {"type": "number", "multipleOf": 5, "minimum": -12, "maximum": 100},
    {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": True},
    {"minLength": 2, "maxLength": 3},
    {"type": "string", "maxLength": 500},
    {"type": "string", "pattern": "b"},
    {"type": "string", "pattern": "^a$|^[^a-z]"},
    {"type": "string", "pattern": r"^[\w-]+$", "minLength": 2, "maxLength": 20},
    {"type": "string", "pattern": "^[a-z]+$", "maxLength": 1000},
    {"type": "string", "pattern": r"^(?!.*b)(?=.)[\s\S]*$"},
    {"enum": [1, "a", None, [1, 2], {"a": 1}, 2.5], "type": ["integer", "array", "object"]},
    {"enum": ["a", "ab", "abc", 1, 7], "minLength": 2, "pattern": "b$", "minimum": 2},
    {"enum": [SERIAL, 1], "type": "integer"},
    {"type": "integer", "minimum": -(10**30), "maximum": 2**64, "maxLength": 10**30},
    {"const": 'q"\\'},
    {"items": INTEGER, "minItems": 2, "maxItems": 2},
    {"type": "array", "maxItems": 0},
    {"type": "array", "prefixItems": [INTEGER, STRING], "items": False, "minItems": 1},
    {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "items": [{}],
        "additionalItems": INTEGER,
    },
    {"type": "array", "items": {"$ref": "#"}},
    objects({"a": INTEGER, "b": STRING}),
    objects({"a": INTEGER, "b": STRING}, required=["b"], additionalProperties=False),
    objects({"a": INTEGER}, required=["a", "b"], additionalProperties=STRING),
    objects({"a": INTEGER, "b": STRING}, required=["a"], minProperties=2, maxProperties=2),
    objects({'"': STRING, "a": False}, minProperties=1),
    objects({"a": {"$ref": "#"}}, additionalProperties=False),
    objects({"a": {}}, patternProperties={"^a": INTEGER, r"\d": {"maximum": 1}}),
    {"patternProperties": {"^[xy]": {}}, "additionalProperties": False},
    {"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INTEGER},
    {"propertyNames": {"maxLength": 1}, "maxProperties": 2},
    {"allOf": [objects({"a": INTEGER}, required=["a"]), objects({"a": {"minimum": 1}, "b": {}})]},
    {"anyOf": [INTEGER, {"maxLength": 1}, {"not": {}}], "minimum": 1},
    {"oneOf": [INTEGER, STRING, objects({"a": INTEGER}, required=["a"])]},
    {"type": "object", "required": ["a"], "oneOf": [objects({"a": t}) for t in (INTEGER, STRING)]},
    {"$ref": "#/$defs/a~1b%20c", "maximum": 7, "title": "T", "$defs": {"a/b c": INTEGER}},
]


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_a_schema_admits_just_its_instances(probe, schema):
    expected = [judge(schema).is_valid(value) for value in VALUES]
    for style in ({}, {"separators": (",", ":")}, {"indent": 4}):
        answer = probe(schema=schema, texts=texts_of(VALUES, **style), walks=0 if style else 40)
        assert dict(zip(map(repr, VALUES), answer["matches"], strict=True)) == dict(
            zip(map(repr, VALUES), expected, strict=True)
        )
        assert style or answer["replies"]
        check_walks(schema, answer)


BOUNDS = st.integers(-1200, 1200) | st.integers(-(2**63), 2**64 - 1) | st.floats(-1e21, 1e21)


@settings(max_examples=150)
@given(BOUNDS, BOUNDS, st.sampled_from(["integer", "number"]), st.booleans())
def test_no_number_gets_past_its_bounds(probe, one, other, kind, exclusive):
    keywords = ("exclusiveMinimum", "exclusiveMaximum") if exclusive else ("minimum", "maximum")
    schema = dict(zip(keywords, sorted([one, other]), strict=True), type=kind)
    near = [int(bound) + step for bound in (one, other) for step in (-1, 0, 1)]
    edges = [f"{decimal.Decimal(repr(b)):.{places}f}" for b in (one, other) for places in (1, 18)]
    texts = [*map(str, near), *edges]
    answer = probe(schema=schema, texts=texts, walks=5)
    if "error" in answer:
        assert "cannot be met" in answer["error"]
        answer = {"matches": [False] * len(texts), "replies": []}
    check_walks(schema, answer)
    for text, matches in zip(texts, answer["matches"], strict=True):
        valid = judge(schema).is_valid(json.loads(text))
        assert matches == valid if "." not in text and len(text) < 15 else matches <= valid, text


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ('{"a": 1, "b": "\\u00e9\\ud83d\\ude00\\/"}', True),
        ("{\n" + " " * 32 + '"a":1 }', True),
        ("{\n" + " " * 33 + '"a":1}', False),
        ('{\n\n"a":1}', False),
        ('{"a" :1}', False),
        (' {"a":1}', False),
        ('{"b": "", "a": 1}', False),
        ('{"a": 1, "a": "again"}', False),
        ('{"\\u0061": "escaped"}', False),
        ('{"b": "\\ud83d"}', False),
        ('{"b": "\t"}', False),
        ('{"a": 1' + "0" * 19 + "}", True),
        ('{"a": 1' + "0" * 20 + "}", False),
        ('{"a": 01}', False),
    ],
)
def test_the_form_of_json_is_as_the_manual_says(probe, text, matches):
    assert probe(schema=objects({"a": INTEGER, "b": STRING}), texts=[text])["matches"] == [matches]


def test_strings_may_be_raw_and_keys_bare(probe):
    schema = objects({"a": {"maxLength": 3, **STRING}, "b": {"enum": ["x\n", "|>"]}, "c": STRING})
    good = ['{a:|>"\\|>,b:|>x\n|>}', "{c:|>|>,d:[|>e|>]}"]
    bad = ['{"a":|>x|>}', "{a:|>four|>}", "{b:|>|>|>}", "{c:|>|>|>}", '{c:"x"}']
    answer = probe(schema=schema, raw_marker="|>", texts=good + bad)
    assert answer["matches"] == [True] * len(good) + [False] * len(bad)


FORMATS = {
    "date": (
        ["2024-02-29", "2000-02-29", "1999-12-31"],
        ["2023-02-29", "1900-02-29", "2024-04-31"],
    ),
    "time": (["23:59:59.5Z", "00:00:00+05:30"], ["24:00:00Z", "12:00:00"]),
    "date-time": (["2024-01-05T09:30:00Z"], ["2024-01-05 09:30"]),
    "duration": (["P1Y2M3DT4H", "PT5M", "P2W"], ["P", "PT", "1D"]),
    "email": (["a.b+c@ex-ample.co.uk"], ["a@b", "a..b@c.de"]),
    "hostname": (["a.example.com", "localhost"], ["-a", "a_b"]),
    "ipv4": (["192.168.0.255"], ["256.1.1.1", "01.1.1.1"]),
    "ipv6": (["::", "::1", "fe80::1:2", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2:3"]),
    "uri": (["https://u@a.b:80/c%20d?e=f#g", "urn:a:b"], ["a b", "/path", "http://a/%z"]),
    "uri-reference": (["../a?b", "//host/a", "http://a", ""], ["a b"]),
    "uuid": ([str(uuid.UUID(int=5))], ["5"]),
    "json-pointer": (["", "/a~1b/0"], ["a", "/~"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_enforced(probe, name):
    good, bad = FORMATS[name]
    schema = {"type": "string", "format": name}
    answer = probe(schema=schema, texts=texts_of(good + bad), walks=50)
    assert answer["matches"] == [True] * len(good) + [False] * len(bad)
    check_walks(schema, answer)


@pytest.mark.parametrize(
    ("rules", "start", "end"),
    [
        ({"format": "email", "maxLength": 320}, "alice", "@example.com"),
        ({"format": "uri", "minLength": 1, "maxLength": 2083}, "https://u@a.b:1/%20", "?c#d"),
        ({"format": "uri-reference", "maxLength": 1000}, "../", "?c"),
        ({"pattern": r"^\w+( \w+)*$", "maxLength": 300}, "internationalization", " is long"),
        ({"pattern": "^x[a-z]+yz$", "minLength": 4, "maxLength": 100_000}, "xa", "yz"),
        ({"pattern": "^x(aa)+$", "minLength": 2, "maxLength": 301}, "xaa", ""),
    ],
)
def test_a_pattern_may_use_all_of_its_length_in_any_part(probe, rules, start, end):
    room = rules["maxLength"] - len(start + end)
    texts = [start + "a" * count + end for count in (0, room, room + 1, room + 2)]
    answer = probe(schema=STRING | rules, texts=texts_of(texts), walks=5)
    assert answer["matches"] == [True, True, False, False]
    check_walks(STRING | rules, answer)


def test_many_urls_fit_in_one_schema(probe):
    url = pydantic.TypeAdapter(pydantic.HttpUrl).json_schema()
    assert probe(schema=objects(dict.fromkeys("abcdefgh", url)))["bytes"] < 700_000


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"patternProperties": {r"^\w+$": INTEGER}},
            {"a": 1, "-": "x"},
            [{"é": "x"}, {"a\n": "x"}],
        ),
        ({"patternProperties": {"^.*$": INTEGER}}, {"a\nb": "x"}, [{"\r": "x"}]),
        ({"patternProperties": {r"^[^\d]$": INTEGER}}, {"1": "x"}, [{"²": "x"}]),
        (objects({"é": {}}, patternProperties={r"^\w$": INTEGER}), {"é": 1}, [{"é": "x"}]),
        ({"pattern": r"^(?!\d).+$"}, "a1", ["٣a"]),
        ({"pattern": r"^(?!admin$)[\s\S]+$"}, "admin\n\n", ["admin", "admin\n"]),
        ({"propertyNames": {"pattern": r"^(?![\w])"}}, {"-": 1}, [{"é": 1}]),
    ],
)
def test_what_may_match_is_not_taken_to_be_no_match(probe, schema, good, bad):
    values = [good, *bad]
    expected = [True] + [False] * len(bad)
    assert [judge(schema).is_valid(value) for value in values] == expected
    assert probe(schema=schema, texts=texts_of(values))["matches"] == expected


REMARKS = {f"x{i}": 0 for i in range(5000)}


@pytest.mark.parametrize(
    "schema",
    [
        {"d": {"discriminator": REMARKS}, "prefixItems": [{"$ref": "#/d"}] * 2000},
        REMARKS | {"prefixItems": [True] * 2000},
        REMARKS | {"enum": [1] * 2000},
        {"minimum": 10**4000, "type": "null", "anyOf": [{}] * 2000},
        {"const": "a" * 100_000, "enum": ["a" * 99_999 + "b"], "anyOf": [{}] * 2000},
    ],
    ids=["discriminator", "items", "values", "numeral", "comparison"],
)
def test_reading_a_large_part_again_and_again_is_charged(probe, schema):
    assert "too complex" in probe(schema=schema).get("error", "")


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    colour: Colour = pydantic.Field(description="A description beside a reference")


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    friends: list["Dog"] = pydantic.Field(default=[], max_length=2)


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=40)
    age: int | None = pydantic.Field(ge=0, lt=150)
    born: datetime.datetime
    id: uuid.UUID
    page: pydantic.HttpUrl
    price: decimal.Decimal
    place: tuple[float, float]
    counts: dict[Colour, int]
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


def test_a_model_of_pydantic_works(probe):
    owner = Owner(
        name="Zoë",
        age=None,
        born=datetime.datetime(2001, 2, 3, tzinfo=datetime.UTC),
        id=uuid.UUID(int=7),
        page="https://example.com/a?b=c",
        price="1.50",
        place=(0.5, -1e-07),
        counts={Colour.RED: 2},
        pet=Dog(friends=[Dog()]),
    )
    schema = Owner.model_json_schema()
    answer = probe(schema=schema, texts=[owner.model_dump_json()], walks=30)
    assert answer["matches"] == [True]
    assert answer["replies"]
    check_walks(schema, answer)


def test_a_schema_as_zod_writes_it_works(probe):
    email = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"  # noqa: E501
    properties = {
        "to": {"type": "string", "format": "email", "pattern": email, "maxLength": 254},
        "count": {"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
        "note": {"anyOf": [{"anyOf": [{"not": {}}, STRING]}, {"type": "null"}]},
        "copy": {"$ref": "#/properties/to", "description": "Another"},
        "tags": {"type": "object", "propertyNames": STRING, "additionalProperties": INTEGER},
    }
    schema = objects(properties, required=[*properties], additionalProperties=False)
    value = {"to": "a.b@c.de", "count": -3, "note": None, "copy": "x@y.zz", "tags": {"k": 1}}
    answer = probe(schema=schema, texts=texts_of([value, value | {"to": ".a@c.de"}]), walks=30)
    assert answer["matches"] == [True, False]
    check_walks(schema, answer)


def nested(depth, wrap):
    schema = INTEGER
    for _ in range(depth):
        schema = wrap(schema)
    return schema


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (objects({"a": {"not": STRING}}), "'not' at #/properties/a/not, which is not supported"),
        ({"if": STRING, "then": {}}, "'if'"),
        ({"contains": INTEGER}, "'contains'"),
        ({"dependentRequired": {"a": ["b"]}}, "'dependentRequired'"),
        ({"unevaluatedProperties": False}, "'unevaluatedProperties'"),
        ({"type": "array", "uniqueItems": True}, "'uniqueItems'"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "'oneOf'"),
        (
            {"oneOf": [{"required": ["a"], "properties": {"a": {"const": c}}} for c in "xy"]},
            "'oneOf'",
        ),
        ({"multipleOf": 0.5}, "'multipleOf'"),
        ({"multipleOf": 2}, "'multipleOf'"),
        ({"minProperties": 2}, "'minProperties'"),
        ({"enum": [[1]], "minItems": 2}, "'minItems'"),
        ({"format": "regex"}, "'format'"),
        ({"pattern": r"(a)\1"}, "'pattern' at #/pattern, which has a back-reference"),
        ({"$ref": "other.json"}, "'$ref'"),
        ({"$ref": "#/$defs/missing"}, "points to no schema"),
        ({"anyOf": [{"$ref": "#"}, STRING]}, "leads to itself"),
        ({"items": {"$id": "other", "$ref": "#"}}, "'$id'"),
        ({"items": {"id": "other", "items": {"$ref": "#"}}}, "'id'"),
        ({"$ref": "#/a/items", "a": {"$id": "other", "items": {"$ref": "#/b"}}, "b": {}}, "'$id'"),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "prefixItems": []},
            "'prefixItems'",
        ),
        ({"pattern": "^a{1, 2}$"}, "has a space among the counts"),
        ({"format": "email", "maxLength": 100_000}, "'maxLength'"),
        ({"type": ["null"] * 8}, "'type'"),
        ({"type": "text"}, "'type'"),
        ({"required": True}, "'required'"),
        ({"maxLength": -1}, "'maxLength'"),
        ([], "must be a JSON schema"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "cannot be met"),
        (objects({"a": {"$ref": "#"}}, required=["a"]), "cannot be met"),
        (nested(100, lambda inner: {"allOf": [inner]}), "'allOf'"),
        ({"allOf": [{"anyOf": [{}, {}]}] * 40}, "too complex"),
        ({"pattern": "a.{40}b?$", "minLength": 50}, "too complex"),
        (objects({f"p{i}": {} for i in range(3000)}, additionalProperties=False), "too complex"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused_by_name(probe, schema, words):
    assert words in probe(schema=schema).get("error", "")


def test_public_schemas(probe):
    if not (DATA / "schemas.jsonl").exists():
        pytest.skip("there is no folder of public data")
    cases = [json.loads(line) for line in (DATA / "schemas.jsonl").read_bytes().splitlines()]
    accepted, too_strict, walks = 0, [], 0
    for case in cases:
        tests = case["tests"]
        answer = probe(schema=case["schema"], texts=texts_of(t["data"] for t in tests), walks=10)
        if "error" in answer:
            assert re.match("schema has the keyword '", answer["error"]), case["name"]
            continue
        accepted += 1
        outcomes = {(t["valid"], m) for t, m in zip(tests, answer["matches"], strict=True)}
        assert (False, True) not in outcomes, case["name"]
        too_strict += [case["name"]] * ((True, False) in outcomes)
        check_walks(case["schema"], answer)
        walks += len(answer["replies"])
    print(f"{accepted} of {len(cases)} accepted, {walks} walks; too strict: {too_strict}")
    assert accepted >= 0.8 * len(cases)
    assert len(too_strict) <= 0.01 * accepted
    assert walks > 5 * accepted
