"""A tiny model that counts through a cycle of ids, and drafters that can follow it.

The weights are set and not trained, so it is known what each draft rests on. An embedding holds its
id's place in the cycle as two remainders, each one-hot, and counting on rolls them both. A drafter
takes the first from a cached row some way back, and the second from the latest token. It is right
only if it gets both. Its attention has another shape than the model's.
"""

import re

import torch
import transformers
from support import checkpoints
from support.drafter_reference import DFlash, Eagle3
from tokenizers import Tokenizer

MODULI = (14, 15)
FIRST, SECOND = slice(0, MODULI[0]), slice(MODULI[0], sum(MODULI))
HIDDEN = 64  # And the width of a head.
SHAPE = {
    "num_hidden_layers": 7,
    "hidden_size": HIDDEN,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.02,
}


def _roll(part, places):
    """The matrix that counts one remainder on, and drops all else."""
    matrix = torch.zeros(HIDDEN, HIDDEN)
    matrix[part, part] = torch.eye(part.stop - part.start).roll(places, dims=0)
    return matrix


@torch.no_grad()
def write_model(folder):
    """Returns the model and its cycle, which is of printable tokens in a shuffled order."""
    torch.manual_seed(0)
    checkpoints.write_text_files(folder)
    text = Tokenizer.from_file(str(folder / "tokenizer.json")).decode
    ids = [i for i in range(checkpoints.TOKENIZER_SIZE) if re.fullmatch("[ -~]+", text([i]))]
    places = torch.arange(MODULI[0] * MODULI[1])
    cycle = torch.tensor(ids)[torch.randperm(len(ids))[: len(places)]]
    config = transformers.AutoConfig.for_model(**checkpoints.tiny_config(**SHAPE))
    model = transformers.AutoModelForCausalLM.from_config(config)
    codes = torch.zeros(config.vocab_size, HIDDEN)
    codes[:, -1] = 1  # For ids outside the cycle, of which the mask is one.
    codes[cycle] = 0
    codes[cycle, FIRST.start + places % MODULI[0]] = 1
    codes[cycle, SECOND.start + places % MODULI[1]] = 1
    # It outweighs the layers. At a temperature of 1, about one token in forty goes astray.
    model.model.embed_tokens.weight.copy_(8 * codes)
    model.lm_head.weight.copy_(1.25 * codes @ (_roll(FIRST, 1) + _roll(SECOND, 1)))
    model.bfloat16().save_pretrained(folder)
    return model, cycle.tolist()


def _aim(attention, values, heads):
    """Each of `heads` is how many positions back it looks, and a matrix for what it finds."""
    for parameter in attention.parameters():
        parameter.zero_()
    sharpness = 6

    def turned(positions):
        angles = positions * attention.rotary.inv_freq
        return sharpness * 2**0.5 * torch.cat([angles.cos(), angles.sin()])

    key_heads = attention.k_proj.out_features // HIDDEN
    attention.q_proj.bias.copy_(torch.cat([turned(-back) for back, _ in heads]))
    attention.k_proj.bias.copy_(turned(0).repeat(key_heads))
    for gain in [*attention.q_norm.parameters(), *attention.k_norm.parameters()]:
        gain.fill_(sharpness)
    attention.v_proj.weight.copy_(values.repeat(key_heads, 1))
    # It outweighs the residual and the feed-forward block.
    attention.o_proj.weight.copy_(10 * torch.cat([matrix for _, matrix in heads], dim=1))


@torch.no_grad()
def eagle3(model, cycle):
    """Its first drafts read rows that were made from taps, and its last one a draft's row."""
    others = [i for i in range(model.config.vocab_size) if i not in cycle]
    vocabulary = torch.tensor(sorted(cycle + others[: 256 - len(cycle)]))
    drafter = Eagle3(
        model,
        vocabulary=vocabulary,
        norm_before_residual=True,
        num_key_value_heads=2,
        attention_bias=True,
    )
    drafter.fc.weight.copy_(_roll(FIRST, 0).repeat(1, len(drafter.taps)))
    drafter.lm_head.weight.copy_(model.lm_head.weight[vocabulary])
    # A row's state is that of the token before it, so two rows back is three tokens back.
    heads = [(2, _roll(FIRST, 3)), (0, _roll(SECOND, 0))]
    _aim(drafter.layers[0].self_attn, torch.cat([_roll(SECOND, 0), _roll(FIRST, 0)], 1), heads)
    return drafter


@torch.no_grad()
def dflash(model, block=8):
    """Its second layer is random and adds little, but has a window for the cache to serve."""
    drafter = DFlash(
        model,
        (1, 3, 6),
        block_size=block,
        mask_token_id=model.config.vocab_size - 1,
        num_attention_heads=block,
        num_key_value_heads=2,
        attention_bias=True,
        layer_types=["full_attention", "sliding_attention"],
        sliding_window=24,
    )
    drafter.fc.weight.copy_(_roll(FIRST, 0).repeat(1, len(drafter.taps)))
    # One head looks into the context. Of the rest, one finds the anchor, and only it has a SECOND.
    heads = [(block, _roll(FIRST, block - 1))]
    heads += [(back, _roll(SECOND, back - 1)) for back in range(1, block)]
    _aim(drafter.layers[0].self_attn, torch.eye(HIDDEN), heads)
    return drafter
