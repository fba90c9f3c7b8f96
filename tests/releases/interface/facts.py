"""An interface as sets of short statements, so that an addition leaves every old one true."""

import re

Facts = set[str]
Topics = dict[str, Facts]

# Programs branch on the values of these fields. Of the others, only the type is promised.
_ENUMERATIONS = ("object", "role", "finish_reason", "reason", "type", "code", "param", "state")
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "list"}


def of_json(value: object, path: str = "") -> Facts:
    facts = {f"{path} is present"} if path else set()
    if isinstance(value, dict):
        return facts.union(*(of_json(member, f"{path}.{name}") for name, member in value.items()))
    if value is None:
        return facts
    if path.rpartition(".")[2] in _ENUMERATIONS:
        return {f"{path} is {value!r}"}
    items = value if isinstance(value, list) else []
    facts = {f"{path} is a {_TYPES[type(value)]}"}
    return facts.union(*(of_json(item, f"{path}[]") for item in items))


def of_metrics(text: str) -> Facts:
    """Each metric's type, and each label of each series with those values that are fixed."""
    facts = {f"{name} is a {kind}" for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", text, re.M)}
    for name, labels in re.findall(r"^(\w+)\{(.*)\} ", text, re.M):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            facts.add(f"{name} has {label}" + ("" if label in ("le", "tenant") else f"={value}"))
    return facts
