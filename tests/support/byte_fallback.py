"""Tokenizers with byte fallback, in the forms that Gemma, Mistral and Phi-3 publish."""

import json

from tokenizers import Tokenizer, decoders, models, normalizers
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

MARK = "\u2581"
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
_REPLACE = normalizers.Replace(" ", MARK)

# Name: the normalizer, the pre-tokenizer, and whether decoding strips a space.
FORMS = {
    "gemma": (_REPLACE, pre.Split(" ", "merged_with_previous"), False),
    "phi3": (normalizers.Sequence([normalizers.Prepend(MARK), _REPLACE]), None, True),
    "mistral": (None, pre.Metaspace(MARK, "first", split=False), True),
    "metaspace-words": (None, pre.Metaspace(MARK, "always", split=True), True),
}


def train(form, texts, size):
    """The bytes take the first ids. Some tokens have a mark inside, and some letters no token."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = _REPLACE
    trainer = BpeTrainer(
        vocab_size=size, special_tokens=BYTES, limit_alphabet=50, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer = Tokenizer.from_str(
        json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []})
    )
    tokenizer.normalizer, tokenizer.pre_tokenizer, strips = FORMS[form]
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strips)
    return tokenizer
