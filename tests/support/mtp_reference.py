"""A tiny GLM with an MTP layer, in PyTorch.

transformers has no such layer. But past its input it is a GLM of one layer, whose final norm is
`shared_head.norm`, so that much of the reference is transformers' own.
"""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file
from support import checkpoints
from transformers.models.glm_moe_dsa.modeling_glm_moe_dsa import GlmMoeDsaRMSNorm

# The latent, rotary and index widths are those that CUDA needs.
TINY_GLM = {
    "num_hidden_layers": 2,
    "num_nextn_predict_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 64,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 64,
    "v_head_dim": 64,
    "index_n_heads": 16,
    "index_head_dim": 128,
    "index_topk": 24,
    "first_k_dense_replace": 1,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 160,
    "rms_norm_eps": 1e-5,
    "initializer_range": 0.06,
}


def _glm(changes):
    fields = checkpoints.tiny_config("glm_moe_dsa", **TINY_GLM | changes)
    config = transformers.AutoConfig.for_model(**fields)
    return transformers.AutoModelForCausalLM.from_config(config)


class GlmWithMtp(torch.nn.Module):
    """`changes` replace fields of TINY_GLM."""

    def __init__(self, **changes):
        super().__init__()
        torch.manual_seed(0)
        self.main = _glm(changes)
        self.block = _glm(changes | {"num_hidden_layers": 1, "first_k_dense_replace": 0})
        config = self.main.config
        self.enorm = GlmMoeDsaRMSNorm(config.hidden_size, config.rms_norm_eps)
        self.hnorm = GlmMoeDsaRMSNorm(config.hidden_size, config.rms_norm_eps)
        self.eh_proj = torch.nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
        # They start as ones and zeros, which would hide one that is dropped or misplaced.
        for name, parameter in self.named_parameters():
            if parameter.ndim == 1:
                torch.nn.init.normal_(parameter, 0.0 if name.endswith("bias") else 1.0, 0.3)

    def states(self, tokens):
        """The model's, after its final norm."""
        return self.main.model(tokens, use_cache=False).last_hidden_state

    def mtp_states(self, states, next_tokens):
        """Row i joins a state at position i to token i + 1, and predicts token i + 2."""
        halves = self.enorm(self.main.model.embed_tokens(next_tokens)), self.hnorm(states)
        joined = self.eh_proj(torch.cat(halves, dim=-1))
        return self.block.model(inputs_embeds=joined, use_cache=False).last_hidden_state

    def logits(self, states):
        return self.main.lm_head(states)

    def round_to_bf16(self):
        """Leaves buffers alone, for transformers keeps the rotary frequencies in fp32."""
        for parameter in self.parameters():
            parameter.data = parameter.data.bfloat16()
        return self

    def write(self, folder):
        """Stores the MTP layer as GLM-5 does, after the last layer. Returns the folder."""
        self.block.save_pretrained(folder)
        block = load_file(folder / "model.safetensors")
        mtp = {
            name.removeprefix("model.layers.0."): tensor.clone()
            for name, tensor in block.items()
            if name.startswith("model.layers.0.")
        }
        mtp["shared_head.norm.weight"] = self.block.model.norm.weight.data
        for name in ("enorm", "hnorm", "eh_proj"):
            mtp[f"{name}.weight"] = getattr(self, name).weight.data

        self.main.save_pretrained(folder)
        layer = json.loads((folder / "config.json").read_bytes())["num_hidden_layers"]
        tensors = load_file(folder / "model.safetensors")
        tensors |= {f"model.layers.{layer}.{name}": tensor for name, tensor in mtp.items()}
        save_file(tensors, folder / "model.safetensors")
        checkpoints.write_text_files(folder)
        return folder
