"""A small random model of each family, as transformers configures and saves it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from support.checkpoints import SMALL, write_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText


@dataclass
class Case:
    model_type: str
    config: dict
    base: dict = field(default_factory=lambda: SMALL | {"pad_token_id": 2})
    wrapper: tuple[str, dict] | None = None  # A multimodal model's type, and its other settings.
    adjust: Callable | None = None
    saving: dict = field(default_factory=dict)
    flags: tuple[str, ...] = ()

    @property
    def loader(self):
        return AutoModelForImageTextToText if self.wrapper else AutoModelForCausalLM

    def write(self, folder):
        text = {k: v for k, v in (self.base | self.config).items() if v is not ABSENT}
        settings = AutoConfig.for_model(self.model_type, **text)
        if self.wrapper:
            kind, rest = self.wrapper
            settings = AutoConfig.for_model(kind, text_config=settings.to_dict(), **rest)
        return write_model(folder, settings, self.loader, adjust=self.adjust, **self.saving)


def calm_gemma(name, tensor):
    """Leaves scores and logits in the range of a trained model's."""
    if "q_norm" in name:
        tensor *= 0.2
    if "embed_tokens_per_layer" in name:
        tensor *= 2


def centre_norms(name, tensor):
    """For norms that store their scale less 1."""
    if "norm" in name and "linear_attn" not in name:
        tensor -= 1


def longrope(pairs):
    return {
        "rope_type": "longrope",
        "rope_theta": 10000.0,
        "partial_rotary_factor": pairs / 28,
        "short_factor": [1 + i / 10 for i in range(pairs)],
        "long_factor": [1.0 + i for i in range(pairs)],
    }


ABSENT = object()
IDS = {"vocab_size": 523, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
WINDOW = {"sliding_window": 45}
EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 72}
QWEN_EXPERTS = EXPERTS | {"num_experts": 10}
SHARED_EXPERT = {"shared_expert_intermediate_size": 88}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 1,
    "out_hidden_size": 168,
}
PHI = {"head_dim": ABSENT, "num_attention_heads": 3, "num_key_value_heads": 1}
MROPE = PHI | {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 10, 10]}
}
GEMMA3 = WINDOW | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention"] * 2 + ["full_attention", "sliding_attention"],
    "query_pre_attn_scalar": 40,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
    },
}
GEMMA4 = WINDOW | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "final_logit_softcapping": 5.0,
    "vocab_size_per_layer_input": 523,
}
LATENT = {
    "head_dim": ABSENT,
    "num_key_value_heads": 6,
    "qk_nope_head_dim": 40,
    "qk_rope_head_dim": 16,
    "v_head_dim": 24,
    "kv_lora_rank": 72,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.5,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 10000.0,
        "factor": 8.0,
        "original_max_position_embeddings": 256,
        "mscale": 0.7,
        "mscale_all_dim": 0.7,
    },
} | EXPERTS
DELTA = {
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 48,
}
OPT = {"hidden_size": 168, "ffn_dim": 344, "num_hidden_layers": 3, "num_attention_heads": 3}

CASES = {
    "llama": Case("llama", {}),
    "qwen2-sliding": Case("qwen2", WINDOW | {"use_sliding_window": True, "max_window_layers": 1}),
    "qwen3": Case("qwen3", {}),
    "mistral": Case("mistral", WINDOW),
    "mistral3-multimodal": Case(
        "mistral",
        {"sliding_window": None},
        wrapper=("mistral3", {"vision_config": VISION | {"model_type": "pixtral", "head_dim": 16}}),
    ),
    "gemma2": Case(
        "gemma2",
        WINDOW
        | {
            "query_pre_attn_scalar": 40,
            "attn_logit_softcapping": 3.0,
            "final_logit_softcapping": 4.0,
        },
        adjust=centre_norms,
    ),
    "gemma3": Case("gemma3_text", GEMMA3, adjust=centre_norms),
    "gemma3-multimodal": Case(
        "gemma3_text", GEMMA3, wrapper=("gemma3", {"vision_config": VISION}), adjust=centre_norms
    ),
    "gemma4-small": Case(
        "gemma4_text",
        GEMMA4
        | {
            "global_head_dim": 96,
            "hidden_size_per_layer_input": 24,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
        },
        adjust=calm_gemma,
    ),
    "gemma4-experts": Case(
        "gemma4_text",
        GEMMA4
        | {
            "global_head_dim": 512,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 10,
            "top_k_experts": 3,
            "moe_intermediate_size": 72,
        },
        wrapper=("gemma4", {"vision_config": None, "audio_config": None}),
        adjust=calm_gemma,
    ),
    "gemma4-unified": Case(
        "gemma4_unified_text",
        GEMMA4 | {"global_head_dim": 96, "vocab_size_per_layer_input": ABSENT},
        adjust=calm_gemma,
    ),
    "ministral": Case(
        "ministral", WINDOW | {"layer_types": ["full_attention"] + ["sliding_attention"] * 2}
    ),
    "llava": Case(
        "llama",
        {},
        wrapper=("llava", {"vision_config": VISION | {"model_type": "clip_vision_model"}}),
    ),
    "qwen2-vl": Case(
        "qwen2_vl_text",
        MROPE,
        wrapper=(
            "qwen2_vl",
            {"vision_config": {"depth": 1, "embed_dim": 16, "hidden_size": 168, "num_heads": 1}},
        ),
    ),
    "qwen2.5-vl": Case(
        "qwen2_5_vl_text", MROPE, wrapper=("qwen2_5_vl", {"vision_config": QWEN_VISION})
    ),
    "qwen3-vl": Case(
        "qwen3_vl_text",
        MROPE | {"head_dim": 56},
        wrapper=("qwen3_vl", {"vision_config": QWEN_VISION}),
    ),
    "qwen3-vl-moe": Case(
        "qwen3_vl_moe_text",
        MROPE | QWEN_EXPERTS | {"head_dim": 56},
        wrapper=("qwen3_vl_moe", {"vision_config": QWEN_VISION}),
    ),
    "phi3": Case("phi3", PHI | WINDOW),
    "phi4-mini": Case(
        "phi3",
        PHI
        | {
            "original_max_position_embeddings": 512,
            "rope_parameters": longrope(21),
            "tie_word_embeddings": True,
        },
    ),
    "phi3-long": Case(
        "phi3",
        PHI | {"original_max_position_embeddings": 32, "rope_parameters": longrope(28)},
        flags=("--max-model-len", "2048"),
    ),
    "granite": Case(
        "granite",
        {
            "embedding_multiplier": 6.0,
            "residual_multiplier": 0.3,
            "attention_multiplier": 0.07,
            "logits_scaling": 1.7,
        },
    ),
    "glm": Case("glm", {}),
    "glm4": Case("glm4", {}),
    "gpt2": Case(
        "gpt2",
        {"n_embd": 168, "n_layer": 3, "n_head": 3, "scale_attn_by_inverse_layer_idx": True},
        base=IDS,
    ),
    "opt": Case("opt", OPT, base=IDS),
    "opt-350m": Case(
        "opt", OPT | {"do_layer_norm_before": False, "word_embed_proj_dim": 88}, base=IDS
    ),
    "mixtral": Case("mixtral", {"num_local_experts": 6, "intermediate_size": 72}),
    "mixtral-stacked": Case(
        "mixtral",
        {"num_local_experts": 6, "intermediate_size": 72},
        saving={"save_original_format": False},
    ),
    "qwen2-moe": Case("qwen2_moe", QWEN_EXPERTS | SHARED_EXPERT | {"mlp_only_layers": [1]}),
    "qwen3-moe": Case("qwen3_moe", QWEN_EXPERTS | {"norm_topk_prob": True}),
    "gpt-oss": Case(
        "gpt_oss",
        WINDOW
        | {
            "num_local_experts": 10,
            "intermediate_size": 72,
            "swiglu_limit": 2.0,
            "max_position_embeddings": 131072,
        },
    ),
    "deepseek-v2-lite": Case("deepseek_v2", LATENT | {"q_lora_rank": None}),
    "deepseek-v2": Case(
        "deepseek_v2", LATENT | {"q_lora_rank": 56, "topk_method": "group_limited_greedy"}
    ),
    "deepseek-v3": Case(
        "deepseek_v3", LATENT | {"q_lora_rank": 56, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
    ),
    "qwen3-next": Case("qwen3_next", DELTA | QWEN_EXPERTS | SHARED_EXPERT, adjust=centre_norms),
    "qwen3.5": Case(
        "qwen3_5_text",
        DELTA | {"linear_key_head_dim": 128, "linear_value_head_dim": 128},
        wrapper=("qwen3_5", {"vision_config": QWEN_VISION}),
        adjust=centre_norms,
    ),
    "qwen3.5-moe": Case(
        "qwen3_5_moe_text",
        DELTA | QWEN_EXPERTS | SHARED_EXPERT | {"intermediate_size": ABSENT},
        adjust=centre_norms,
    ),
    "mamba2": Case(
        "mamba2",
        {
            "hidden_size": 144,
            "num_hidden_layers": 3,
            "num_heads": 6,
            "head_dim": 48,
            "state_size": 32,
            "n_groups": 2,
            "chunk_size": 32,
        },
        base=IDS,
    ),
}
