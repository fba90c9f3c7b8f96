"""Prints unicode_runs.inc, by asking the `tokenizers` library about every code point.

Its regular expressions, its digit test and its normalizer each follow a different version of
Unicode, and a distribution's libraries follow others again. With the answers in a table, a text has
the same ids on every machine.

    python common/text/make_unicode_runs.py > common/text/unicode_runs.inc
"""

import itertools
import unicodedata
from collections.abc import Iterable

import tokenizers
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

CHARACTERS = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
NFC = normalizers.NFC().normalize_str
NFD = normalizers.NFD().normalize_str


def matching(pattern: str) -> set[str]:
    split = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
    return {c for piece, _ in split.pre_tokenize_str("".join(CHARACTERS)) for c in piece}


def numerals() -> set[str]:
    digits = pre_tokenizers.Digits(individual_digits=True)
    return {c for c in CHARACTERS if len(digits.pre_tokenize_str(c + c)) == 2}


def word_characters() -> set[str]:
    """Those beside which a `single_word` token does not match."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.add_tokens([AddedToken("ab", single_word=True)])
    return {c for c in CHARACTERS if not tokenizer.encode(c + "ab").ids}


def nfc_triggers(decomposable: Iterable[str]) -> set[str]:
    """Those that NFC may replace, reorder, or join to what comes before."""
    highest, lowest = "\u0345", "\u0334"  # By combining class.
    reordered = {c for c in CHARACTERS if NFD(highest + c + lowest) != highest + NFD(c) + lowest}
    marks = {c for c in reordered if unicodedata.combining(c)}
    replaced = {c for c in decomposable if NFC(c) != c}
    joined = {part for c in decomposable if NFC(c) == c for part in NFD(c)[1:]}
    return marks | replaced | joined


def main() -> None:
    decomposable = {c for c in CHARACTERS if NFD(c) != c}
    # In the order of CharacterClass's bits.
    classes = [
        matching(r"\p{L}"),
        matching(r"\p{N}"),
        matching(r"\s"),
        numerals(),
        word_characters(),
        decomposable,
        nfc_triggers(decomposable),
        matching(r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"),
        matching(r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"),
        matching(r"\p{Han}"),
    ]

    def bits(character: str) -> int:
        return sum(1 << bit for bit, members in enumerate(classes) if character in members)

    runs = [f"0x{ord(next(run)):06X}{key:03X}," for key, run in itertools.groupby(CHARACTERS, bits)]
    print(f"// Written by make_unicode_runs.py from tokenizers {tokenizers.__version__}.")
    print(
        "// Each entry is the first code point of a run, then three digits of CharacterClass bits."
    )
    for start in range(0, len(runs), 7):
        print(*runs[start : start + 7])


if __name__ == "__main__":
    main()
