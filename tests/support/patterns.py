"""The expressions with which published tokenizers cut words where their case changes."""

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"


def _cased(ending, digits, trailing, less=""):
    upper, lower = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + less, r"\p{Ll}\p{Lm}\p{Lo}\p{M}" + less
    lead = r"[^\r\n\p{L}\p{N}]?"
    words = [f"{lead}[{upper}]*[{lower}]+{ending}", f"{lead}[{upper}]+[{lower}]*{ending}"]
    symbols = r" ?[^\s\p{L}\p{N}]+" + trailing
    return "|".join([*words, r"\p{N}" + digits, symbols, r"\s*[\r\n]+|\s+(?!\S)|\s+"])


O200K = _cased(_CONTRACTION, "{1,3}", r"[\r\n/]*")
TEKKEN = _cased("", "", r"[\r\n/]*")
KIMI = r"[\p{Han}]+|" + _cased(_CONTRACTION, "{1,3}", r"[\r\n]*", less=r"&&[^\p{Han}]")
