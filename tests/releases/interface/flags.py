"""Commands, flags and their defaults, as --help shows them."""

import re
from pathlib import Path

from releases.interface.facts import Facts, Topics
from support.programs import run

_CHOICES = {
    "--device": ["auto", "cpu", "cuda"],
    "--draft": ["auto", "off", "ngram", "mtp"],
    "--routing": ["prefix", "longest-prefix", "round-robin"],
    "--kv-ttl": ["250ms", "5s", "2m", "24h", "inf"],
}


def _of_command(*command: str) -> Facts:
    facts = set()
    entries = r"^  (--[\w-]+)( \S+)?(.*(?:\n {4,}.*)*)"
    for flag, placeholder, rest in re.findall(entries, run(*command, "--help").stdout, re.M):
        facts.add(f"{flag} takes a value" if placeholder else f"{flag} is a switch")
        if default := re.search(r"\(default: (.*)\)$", " ".join(rest.split())):
            facts.add(f"{flag} defaults to {default[1]}")
        elif not placeholder:
            facts.add(f"{flag} defaults to false")
        for choice in _CHOICES.get(flag, []):
            if run(*command, flag, choice, "--help").returncode == 0:
                facts.add(f"{flag} accepts {choice}")
    return facts


def observe() -> Topics:
    names = re.findall(r"^  (\w+) ", run("reprise", "--help").stdout, re.M)
    commands = ["reprise-worker", "reprise-scheduler", *(f"reprise {name}" for name in names)]
    return {f"flags of {command}": _of_command(*command.split()) for command in commands}


def promised(topics: Topics, manual: Path) -> Topics:
    """Leaves out each default that only --help gives, such as a 0 that stands for "it depends"."""
    tables = "".join(next(manual.rglob(page)).read_text() for page in ("flags.md", "cli.md"))
    stated = set()
    for names, cell in re.findall(r"^\| (`--.*?) \|(.*?)\|", tables, re.M):
        for flag in re.findall(r"--[\w-]+", names):
            stated |= {f"{flag} defaults to {each.strip() or 'false'}" for each in cell.split(",")}
    return {
        topic: {fact for fact in facts if " defaults to " not in fact or fact in stated}
        for topic, facts in topics.items()
    }
