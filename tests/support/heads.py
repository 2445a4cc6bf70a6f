"""Random draft heads in their published layouts, each with its arithmetic in PyTorch."""

import copy
import json

import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import edit_json, randomize
from torch import nn
from transformers import AutoConfig
from transformers.models.llama import modeling_llama as llama


class Head(nn.Module):
    """`forward` takes the embeddings of the next tokens and the features, of whole sequences, and
    gives the logits and the features for the draft after that."""

    own_embeddings = False

    def __init__(self, model):
        super().__init__()
        self.config = copy.deepcopy(model.config.get_text_config())
        self.shared = [model]  # In a list, so that it is no part of the state.

    def fill(self):
        torch.manual_seed(1)
        randomize(self)
        return self.bfloat16().float().eval()

    def features(self, hidden_states):
        """From the input of each layer, and the output of the last."""
        return self.shared[0].get_decoder().norm(hidden_states[-1])

    def attention_inputs(self, rotary, x):
        positions = torch.arange(x.shape[1])[None]
        if "qwen3_5" in self.config.model_type:  # Time, height and width.
            positions = positions.expand(3, 1, -1)
        mask = torch.full((x.shape[1],) * 2, -torch.inf, dtype=x.dtype).triu(1)[None, None]
        return {"position_embeddings": rotary(x, positions), "attention_mask": mask}

    @torch.no_grad()
    def draft_logits(self, tokens, drafts):
        """For each draft after `tokens`, given those before it."""
        model = self.shared[0]
        embed = self.embed_tokens if self.own_embeddings else model.get_input_embeddings()
        states = []
        decoder = model.get_decoder()
        hooks = [
            module.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0]))
            for module in (*decoder.layers, decoder.norm)
        ]
        model(torch.tensor([tokens[:-1]]))
        for hook in hooks:
            hook.remove()
        features, rows = self.features(states), []
        for count in range(len(drafts)):
            logits, carried = self(embed(torch.tensor([tokens[1:] + drafts[:count]])), features)
            features = torch.cat([features, carried[:, -1:]], dim=1)
            rows.append(logits[0, -1])
        return rows


class LlamaHead(Head):
    def __init__(self, model, **changes):
        super().__init__(model)
        names = ["vocab_size", "hidden_size", "num_attention_heads", "num_key_value_heads"]
        self.settings = {name: getattr(self.config, name) for name in names} | changes
        self.settings |= {"intermediate_size": 120, "num_hidden_layers": 1, "rope_theta": 7e4}
        self.settings["head_dim"] = 32
        self.config = AutoConfig.for_model("llama", **self.settings, attn_implementation="eager")
        self.settings |= {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
        self.rotary = [llama.LlamaRotaryEmbedding(self.config)]
        self.width = self.config.hidden_size

    def new_norm(self, width=None):
        return llama.LlamaRMSNorm(width or self.width, self.config.rms_norm_eps)


class Eagle(LlamaHead):
    """As yuhuili/EAGLE-*: a pickle, with embeddings of its own and no norm before attention."""

    own_embeddings = True

    def __init__(self, model, bias=False):
        super().__init__(model, bias=bias)
        self.embed_tokens = nn.Embedding(self.config.vocab_size, self.width)
        self.fc = nn.Linear(2 * self.width, self.width, bias=bias)
        self.layers = nn.ModuleList([llama.LlamaDecoderLayer(self.config, 0)])
        self.layers[0].input_layernorm = nn.Identity()

    def fill(self):
        """With no norm, the features would grow with each draft, and attention would be so sharp
        that rounding decided it. A trained head keeps their size."""
        super().fill().fc.weight.data /= 8
        return self

    def forward(self, embedded, features):
        x = self.fc(torch.cat([embedded, features], dim=-1))
        x = self.layers[0](x, **self.attention_inputs(self.rotary[0], x))
        return self.shared[0].lm_head(x), x

    def write(self, folder):
        folder.mkdir()
        torch.save(self.state_dict(), folder / "pytorch_model.bin")
        (folder / "config.json").write_text(json.dumps(self.settings))
        return {"model": str(folder), "method": "eagle"}


class Eagle3(LlamaHead):
    """As yuhuili/EAGLE3-*, or with options, as the speculators library saves it."""

    def __init__(self, model, **options):
        super().__init__(model)
        self.options, self.size = options, min(200, self.config.vocab_size - 1)
        count = model.config.num_hidden_layers
        self.taps = options.get("eagle_aux_hidden_state_layer_ids", [2, count // 2, count - 3])
        self.fc = nn.Linear(len(self.taps) * self.width, self.width, bias=False)
        if options.get("norm_before_fc"):
            self.input_norm = self.new_norm(self.fc.in_features)
        layer = self.midlayer = llama.LlamaDecoderLayer(self.config, 0)
        layer.hidden_norm = self.new_norm()
        for name in ("q_proj", "k_proj", "v_proj"):
            outputs = getattr(layer.self_attn, name).out_features
            setattr(layer.self_attn, name, nn.Linear(2 * self.width, outputs, bias=False))
        self.norm = self.new_norm()
        self.lm_head = nn.Linear(self.width, self.size, bias=False)
        self.own_embeddings = bool(options)
        if options:
            self.embed_tokens = nn.Embedding(self.config.vocab_size, self.width)
        seeded = torch.Generator().manual_seed(0)
        kept = torch.randperm(self.config.vocab_size, generator=seeded)[: self.size].sort().values
        self.register_buffer("d2t", kept - torch.arange(self.size))
        self.register_buffer("t2d", torch.isin(torch.arange(self.config.vocab_size), kept))

    def features(self, hidden_states):
        joined = torch.cat([hidden_states[layer] for layer in self.taps], dim=-1)
        return self.fc(self.input_norm(joined) if self.options.get("norm_before_fc") else joined)

    def forward(self, embedded, features):
        layer = self.midlayer
        normed = layer.hidden_norm(features)
        both = torch.cat([layer.input_layernorm(embedded), normed], dim=-1)
        x = normed if self.options else features
        x = x + layer.self_attn(both, **self.attention_inputs(self.rotary[0], x))[0]
        x = x + layer.mlp(layer.post_attention_layernorm(x))
        logits = torch.full((*x.shape[:2], self.config.vocab_size), -torch.inf, dtype=x.dtype)
        logits[..., self.t2d] = self.lm_head(self.norm(x))
        return logits, self.norm(x) if self.options.get("norm_output") else x

    def write(self, folder):
        folder.mkdir()
        tensors, settings = self.state_dict(), self.settings
        if self.options:
            tensors = {name.replace("midlayer", "layers.0"): t for name, t in tensors.items()}
            save_file(tensors, folder / "model.safetensors")
            settings = self.options | {
                "architectures": ["Eagle3Speculator"],
                "speculators_model_type": "eagle3",
                "transformer_layer_config": self.config.to_dict(),
            }
        else:
            torch.save(tensors, folder / "pytorch_model.bin")
        (folder / "config.json").write_text(json.dumps(settings | {"draft_vocab_size": self.size}))
        return {"model": str(folder)}


class Mtp(Head):
    """transformers' own layer, saved among the model's tensors as DeepSeek or Qwen does."""

    def __init__(self, model):
        super().__init__(model)
        decoder = model.get_decoder()
        kinds = getattr(self.config, "layer_types", None) or ["full_attention"] * 3
        self.block = type(decoder.layers[-1])(self.config, kinds[1:].index("full_attention") + 1)
        width, self.is_deepseek = self.config.hidden_size, "deepseek" in self.config.model_type
        self.enorm, self.hnorm, self.norm = (copy.deepcopy(decoder.norm) for _ in range(3))
        self.eh_proj = nn.Linear(2 * width, width, bias=False)

    def forward(self, embedded, features):
        model = self.shared[0]
        x = self.eh_proj(torch.cat([self.enorm(embedded), self.hnorm(features)], dim=-1))
        x = self.norm(self.block(x, **self.attention_inputs(model.get_decoder().rotary_emb, x)))
        return model.lm_head(x), x

    def write(self, folder):
        """Into the model's own folder."""
        layer = f"model.layers.{self.config.num_hidden_layers}."
        own = ["block.", "enorm.", "hnorm.", "eh_proj.", "norm."]
        deepseek = [layer + name for name in ("", *own[1:4], "shared_head.norm.")]
        qwen = ["layers.0.", "pre_fc_norm_embedding.", "pre_fc_norm_hidden.", "fc.", "norm."]
        names = dict(
            zip(own, deepseek if self.is_deepseek else ["mtp." + n for n in qwen], strict=True)
        )
        tensors = load_file(folder / "model.safetensors")
        for name, tensor in one_by_one(self.state_dict()):
            start = name[: name.index(".") + 1]
            tensors[names[start] + name.removeprefix(start)] = tensor.bfloat16().contiguous()
        if self.is_deepseek:
            tensors[layer + "embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
            tensors[layer + "shared_head.head.weight"] = tensors["lm_head.weight"].clone()
            edit_json(folder / "config.json", num_nextn_predict_layers=1)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return {"method": "deepseek_mtp" if self.is_deepseek else "mtp"}


def one_by_one(tensors):
    """Published checkpoints have a module for each expert."""
    for name, tensor in tensors.items():
        stem, _, last = name.rpartition(".")
        if not stem.endswith(".experts"):
            yield name, tensor
            continue
        parts = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
        for index, matrix in enumerate(tensor):
            for part, rows in zip(parts, matrix.chunk(len(parts)), strict=True):
                yield f"{stem}.{index}.{part}.weight", rows
