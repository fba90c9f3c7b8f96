"""EAGLE-3 and DFlash drafters in PyTorch, over a model of transformers.

A tap is the model's residual stream where it enters a layer, and is known by that layer's number.
An anchor is the position of the latest token, which the model has picked but not yet run. Both
kinds map taps, tokens and anchors to states of shape [text, anchor, draft, hidden], from the taps
before each anchor. Draft j at anchor a is a guess at token a + j + 1.
"""

import json

import torch
import transformers
from safetensors.torch import save_file
from torch import nn
from transformers.models.llama import modeling_llama as llama

# A drafter's layers have the model's values of these, unless it is given others.
_INHERITED = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "max_position_embeddings",
    "rms_norm_eps",
)


def run_model(model, tokens, taps):
    """The taps side by side, and the states after the final norm."""
    seen = []
    hooks = [
        model.model.layers[tap - 1].register_forward_hook(lambda _, __, out: seen.append(out))
        for tap in taps
    ]
    states = model.model(tokens, use_cache=False).last_hidden_state
    for hook in hooks:
        hook.remove()
    return torch.cat(seen, dim=-1), states


def _norm(config, width=None):
    return llama.LlamaRMSNorm(width or config.hidden_size, config.rms_norm_eps)


class _Attention(nn.Module):
    def __init__(self, config, width, normed):
        super().__init__()
        self.head_dim, bias = config.head_dim, config.attention_bias
        queries = config.num_attention_heads * self.head_dim
        keys = config.num_key_value_heads * self.head_dim
        self.q_proj = nn.Linear(width, queries, bias)
        self.k_proj = nn.Linear(width, keys, bias)
        self.v_proj = nn.Linear(width, keys, bias)
        self.o_proj = nn.Linear(queries, config.hidden_size, bias)
        self.q_norm = _norm(config, self.head_dim) if normed else nn.Identity()
        self.k_norm = _norm(config, self.head_dim) if normed else nn.Identity()
        self.rotary = llama.LlamaRotaryEmbedding(config)

    def _heads(self, rows):
        return rows.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)

    def _rotate(self, heads, positions):
        cos, sin = self.rotary(heads, positions[None])
        return heads * cos + llama.rotate_half(heads) * sin

    def keys_and_values(self, rows, positions):
        keys = self._rotate(self.k_norm(self._heads(self.k_proj(rows))), positions)
        return keys, self._heads(self.v_proj(rows))

    def forward(self, rows, positions, sources, visible):
        """`sources` are results of `keys_and_values`, and `visible` is [row, their keys]."""
        queries = self._rotate(self.q_norm(self._heads(self.q_proj(rows))), positions)
        keys, values = (torch.cat(parts, dim=2) for parts in zip(*sources, strict=True))
        mixed = nn.functional.scaled_dot_product_attention(
            queries, keys, values, visible, enable_gqa=True
        )
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class _Layer(nn.Module):
    def __init__(self, config, index, width, normed_heads):
        super().__init__()
        self.input_layernorm = _norm(config)
        self.self_attn = _Attention(config, width, normed_heads)
        self.post_attention_layernorm = _norm(config)
        self.mlp = llama.LlamaMLP(config)
        types = getattr(config, "layer_types", None)
        sliding = types and types[index] == "sliding_attention"
        self.window = config.sliding_window if sliding else None

    def feed_forward(self, residual):
        return residual + self.mlp(self.post_attention_layernorm(residual))


class _Drafter(nn.Module):
    """What both kinds have.

    `vocabulary` is the ascending ids that it can guess, if not all. Such a drafter has a head of
    its own. `fields` are those of its layers' config.
    """

    def __init__(self, model, taps, vocabulary=None, own_head=False, own_embedding=False, **fields):
        super().__init__()
        self.model, self.taps = model, list(taps)
        self.fields = {name: getattr(model.config, name) for name in _INHERITED}
        self.fields |= {"hidden_act": "silu", "attention_bias": False, "rope_theta": 1e4} | fields
        if "sliding_window" in fields:
            self.fields["use_sliding_window"] = True
        self.config = transformers.AutoConfig.for_model(**json.loads(json.dumps(self.fields)))
        self.config.mlp_bias = False
        hidden, ids = self.config.hidden_size, self.config.vocab_size
        self.reduced = vocabulary is not None
        vocabulary = vocabulary if self.reduced else torch.arange(ids)
        self.register_buffer("vocabulary", vocabulary, persistent=False)
        self.fc = nn.Linear(len(self.taps) * hidden, hidden, bias=False)
        self.norm = _norm(self.config)
        self.embed_tokens = nn.Embedding(ids, hidden) if own_embedding else None
        own_head = own_head or self.reduced
        self.lm_head = nn.Linear(hidden, len(vocabulary), bias=False) if own_head else None

    def own_parameters(self):
        return {name: p for name, p in self.named_parameters() if not name.startswith("model.")}

    def embed(self, tokens):
        return (self.embed_tokens or self.model.model.embed_tokens)(tokens)

    def logits(self, states):
        """Over `vocabulary`."""
        return (self.lm_head or self.model.lm_head)(states)

    def _tensors(self):
        tensors = {name: _stored(p) for name, p in self.own_parameters().items()}
        if self.reduced:
            vocabulary = self.vocabulary.cpu()
            tensors["d2t"] = vocabulary - torch.arange(len(vocabulary))
            tensors["t2d"] = torch.isin(torch.arange(self.config.vocab_size), vocabulary)
        return tensors

    def _write_for_speculators(self, folder, kind, settings, tensors):
        verifier = {
            "name_or_path": self.model.name_or_path or None,
            "architectures": [type(self.model).__name__],
        }
        proposal = {"proposal_type": "greedy", "speculative_tokens": self.drafts}
        config = settings | {
            "architectures": [f"{type(self).__name__}DraftModel"],
            "speculators_model_type": kind,
            "speculators_config": {
                "algorithm": kind,
                "default_proposal_method": "greedy",
                "proposal_methods": [proposal],
                "verifier": verifier,
            },
            "draft_vocab_size": len(self.vocabulary),
            "transformer_layer_config": self.fields,
        }
        return _write(folder, config, tensors)


def _stored(parameter):
    return parameter.data.to("cpu", torch.bfloat16, copy=True)


def _write(folder, config, tensors, pickled=False):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    if pickled:
        halves = {name: t.half() if t.is_floating_point() else t for name, t in tensors.items()}
        torch.save(halves, folder / "pytorch_model.bin")
    else:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


class Eagle3(_Drafter):
    """One layer, whose row joins a token to the taps before it, or to the layer's last state."""

    def __init__(
        self,
        model,
        taps=None,
        *,
        drafts=4,
        norm_before_residual=False,
        norm_before_fc=False,
        fc_norm=False,
        norm_output=False,
        **options,
    ):
        layers = model.config.num_hidden_layers
        options = {"model_type": "llama", "num_hidden_layers": 1} | options
        super().__init__(model, taps or (2, layers // 2, layers - 3), **options)
        self.drafts, self.names_taps = drafts, taps is not None
        self.switches = {
            "norm_before_residual": norm_before_residual,
            "norm_before_fc": norm_before_fc,
            "fc_norm": fc_norm,
            "norm_output": norm_output,
        }
        self.input_norm = _norm(self.config, self.fc.in_features) if norm_before_fc else None
        self.fc_norm = nn.ModuleList(_norm(self.config) for _ in self.taps if fc_norm)
        width, normed_heads = 2 * self.config.hidden_size, self.config.model_type == "qwen3"
        self.layers = nn.ModuleList([_Layer(self.config, 0, width, normed_heads)])
        self.layers[0].hidden_norm = _norm(self.config)

    def _join(self, taps):
        if self.input_norm:
            taps = self.input_norm(taps)
        if self.fc_norm:
            parts = zip(self.fc_norm, taps.chunk(len(self.taps), dim=-1), strict=True)
            taps = torch.cat([norm(part) for norm, part in parts], dim=-1)
        return self.fc(taps)

    def forward(self, taps, tokens, anchors):
        """Later drafts are given the text's tokens, not the guesses before them."""
        (layer,) = self.layers
        context = torch.arange(1, tokens.shape[1], device=tokens.device)
        tokens = nn.functional.pad(tokens, (0, self.drafts))
        state, positions, key_positions = self._join(taps[:, :-1]), context, []
        sources, results = [], []
        for draft in range(self.drafts):
            normed = layer.hidden_norm(state)
            rows = torch.cat([layer.input_layernorm(self.embed(tokens[:, positions])), normed], -1)
            sources.append(layer.self_attn.keys_and_values(rows, positions))
            key_positions.append(positions)
            if draft == 0:  # Every token has a key, but only the anchors go on.
                state, normed, rows = (part[:, anchors - 1] for part in (state, normed, rows))
                positions = anchors
            # A row sees those made from taps up to its anchor, and then only its own chain.
            chain = anchors[:, None] == anchors
            visible = torch.cat([context <= anchors[:, None], *[chain] * draft], dim=1)
            if layer.window:
                visible &= torch.cat(key_positions) > positions[:, None] - layer.window
            residual = normed if self.switches["norm_before_residual"] else state
            state = layer.feed_forward(
                residual + layer.self_attn(rows, positions, sources, visible)
            )
            results.append(self.norm(state))
            if self.switches["norm_output"]:
                state = results[-1]
            positions = positions + 1
        return torch.stack(results, dim=2)

    def write_as_published(self, folder, architecture="LlamaForCausalLMEagle3", pickled=False):
        """As EAGLE's authors and SpecForge do. `pickled` is pytorch_model.bin, in fp16."""
        assert not any(self.switches.values())
        config = self.fields | {
            "architectures": [architecture],
            "draft_vocab_size": len(self.vocabulary),
            "tie_word_embeddings": False,
            "torch_dtype": "float16" if pickled else "bfloat16",
        }
        if self.names_taps:
            after = [tap - 1 for tap in self.taps]
            config["eagle_config"] = {"eagle_aux_hidden_state_layer_ids": after}
        tensors = {name.replace("layers.0", "midlayer"): t for name, t in self._tensors().items()}
        return _write(folder, config, tensors, pickled)

    def write_for_speculators(self, folder):
        """With an embedding and a head in any case, as speculators' own EAGLE-3 files are."""
        lent = {"embed_tokens": self.model.model.embed_tokens, "lm_head": self.model.lm_head}
        tensors = {f"{name}.weight": _stored(part.weight) for name, part in lent.items()}
        tensors |= self._tensors()
        taps = {"eagle_aux_hidden_state_layer_ids": self.taps if self.names_taps else None}
        return self._write_for_speculators(folder, "eagle3", self.switches | taps, tensors)


class DFlash(_Drafter):
    """Layers that fill in a block of an anchor's token and masks, with keys made from the taps."""

    def __init__(
        self,
        model,
        taps,
        *,
        block_size,
        mask_token_id,
        sample_from_anchor=False,
        sliding_window_non_causal=False,
        **options,
    ):
        super().__init__(model, taps, **{"model_type": "qwen3", "num_hidden_layers": 2} | options)
        self.block_size, self.mask_token_id = block_size, mask_token_id
        self.switches = {
            "sample_from_anchor": sample_from_anchor,
            "sliding_window_non_causal": sliding_window_non_causal,
        }
        self.drafts = block_size if sample_from_anchor else block_size - 1
        self.hidden_norm = _norm(self.config)
        # The layers are Qwen3's, even where speculators calls their type llama.
        self.layers = nn.ModuleList(
            _Layer(self.config, index, self.config.hidden_size, normed_heads=True)
            for index in range(self.config.num_hidden_layers)
        )

    def _visible(self, layer, context, starts, positions):
        """[row, key], for the keys of the context and then those of every block."""
        visible = torch.cat([context < starts[:, None], starts == starts[:, None]], dim=1)
        if not layer.window:
            return visible
        keys = torch.cat([context, positions])
        whole_block = self.switches["sliding_window_non_causal"]
        last = (starts + self.block_size - 1 if whole_block else positions)[:, None]
        return visible & (keys <= last) & (keys > last - layer.window)

    def forward(self, taps, tokens, anchors):
        context = self.hidden_norm(self.fc(taps))
        context_positions = torch.arange(tokens.shape[1], device=tokens.device)
        starts = anchors.repeat_interleave(self.block_size)
        positions = starts + torch.arange(len(starts), device=tokens.device) % self.block_size
        state = self.embed(torch.where(positions == starts, tokens[:, starts], self.mask_token_id))
        for layer in self.layers:
            rows = layer.input_layernorm(state)
            sources = [
                layer.self_attn.keys_and_values(context, context_positions),
                layer.self_attn.keys_and_values(rows, positions),
            ]
            visible = self._visible(layer, context_positions, starts, positions)
            state = layer.feed_forward(state + layer.self_attn(rows, positions, sources, visible))
        return self.norm(state).unflatten(1, (-1, self.block_size))[:, :, -self.drafts :]

    def write_as_published(self, folder):
        """As z-lab does, which numbers a tap by the layer that it comes after."""
        assert not any(self.switches.values()) and not self.reduced
        config = self.fields | {
            "architectures": ["DFlashDraftModel"],
            "auto_map": {"AutoModel": "dflash.DFlashDraftModel"},
            "block_size": self.block_size,
            "dflash_config": {
                "mask_token_id": self.mask_token_id,
                "target_layer_ids": [tap - 1 for tap in self.taps],
            },
            "dtype": "bfloat16",
            "num_target_layers": self.model.config.num_hidden_layers,
        }
        return _write(folder, config, self._tensors())

    def write_for_speculators(self, folder):
        settings = self.switches | {
            "aux_hidden_state_layer_ids": self.taps,
            "block_size": self.block_size,
            "mask_token_id": self.mask_token_id,
        }
        return self._write_for_speculators(folder, "dflash", settings, self._tensors())
