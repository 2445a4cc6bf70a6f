"""Adapters that share steps with each other and with the model, against PEFT."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pytest
from safetensors.torch import load_file, save_file
from support import quantizers, rounding
from support.accuracy import HAS_GPU, TARGETS, Oracle, ask, compare, start
from support.adapters import LAYERS, lora_flags, with_adapter, write_adapter
from support.checkpoints import copy_checkpoint
from support.families import CASES
from support.ranks import on_ranks

LORA_TARGETS = ["float32", TARGETS[0], *(["cuda"] if HAS_GPU else [])]
EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}
ATTENTION = LAYERS[:4]
STACKS = ["experts.gate_up_proj", "experts.down_proj"]
ENDS = ["embed_tokens", "lm_head"]


def experts(*parameters, **config):
    return {"target_modules": ["q_proj"], "target_parameters": list(parameters)} | config


@dataclass
class Setup:
    family: str
    adapters: list[dict]
    changes: dict = field(default_factory=dict)
    quantizer: object = None


# Every expert is chosen, as a choice that rounding tips would hide a small fault.
SETUPS = {
    "llama": Setup(
        "llama",
        [
            {"target_modules": LAYERS + ENDS, "r": 16},
            {"r": 40, "use_rslora": True, "layers_to_transform": [0, 2]},
            {
                "target_modules": ["v_proj", "up_proj", "down_proj"],
                "r": 1,
                "rank_pattern": {"up_proj": 19, r"1\.mlp\.down_proj": 4},
                "alpha_pattern": {r"^model\.layers\.0\..*": 3, "v_proj": 40},
            },
        ],
        {"intermediate_size": 1320},
    ),
    "scaled-and-tied": Setup(
        "gemma2", [{"target_modules": LAYERS + ENDS}, {"target_modules": ENDS[1:]}]
    ),
    "fused": Setup("phi3", [{"target_modules": "all-linear"}]),
    "transposed": Setup("gpt2", [{"target_modules": ["c_attn", "c_fc", "c_proj", "wte"]}]),
    "multimodal": Setup("gemma3-multimodal", [{"target_modules": ATTENTION}]),
    "recurrent": Setup("qwen3.5", [{"target_modules": "all-linear"}]),
    "latent": Setup(
        "deepseek-v2-lite",
        [{"target_modules": ["q_proj", "kv_a_proj_with_mqa", "o_proj"]}],
        {"num_experts_per_tok": 12},
    ),
    "experts": Setup(
        "qwen3-moe",
        [
            experts(*STACKS, "gate.weight", alpha_pattern={"gate.weight": 5, "down_proj": 30}),
            experts(STACKS[1], r=20),
            experts(),
        ],
        {"num_experts": 4, "num_experts_per_tok": 4},
    ),
    "renamed-experts": Setup(
        "mixtral", [experts(*STACKS)], {"num_local_experts": 3, "num_experts_per_tok": 3}
    ),
    "interleaved-experts": Setup("gpt-oss", [experts(*STACKS)], {"num_local_experts": 4}),
    "awq": Setup(
        "llama", [{}], {"hidden_size": 192, "intermediate_size": 384}, lambda: quantizers.Awq(32)
    ),
    "fp8-experts": Setup(
        "qwen3-moe",
        [experts(*STACKS, target_modules=ATTENTION)],
        {
            "num_experts": 4,
            "num_experts_per_tok": 4,
            "hidden_size": 192,
            "moe_intermediate_size": 128,
        },
        lambda: quantizers.CompressedTensors("FP8_DYNAMIC", "float-quantized"),
    ),
}


@pytest.fixture(scope="module", params=SETUPS)
def files(request, tmp_path_factory):
    setup, folder = SETUPS[request.param], tmp_path_factory.mktemp(request.param)
    case = CASES[setup.family]
    served = plain = replace(case, config=case.config | setup.changes).write(folder / "plain")
    if setup.quantizer:
        served, plain = quantizers.write_pair(
            plain, folder, setup.quantizer(), quantizers.LAYERS, None
        )
    adapters = {
        f"a{i}": write_adapter(plain, folder / f"a{i}", i, case.loader, **config)
        for i, config in enumerate(setup.adapters)
    }
    return request.param, case, served, plain, adapters


def oracle_for(files, target, adapter):
    name, case, _, plain, adapters = files
    oracle = Oracle(plain, case.loader, **EAGER)
    rule = {
        ("awq", TARGETS[0]): rounding.int8_blocks,
        ("fp8-experts", "cuda"): rounding.fp8_tokens,
    }.get((name, target))
    if adapter:
        oracle.models = [with_adapter(model, adapters[adapter]) for model in oracle.models]
    for model in oracle.models if rule else ():
        for path, module in model.named_modules():
            if path.removesuffix(".base_layer").endswith("_proj") and not hasattr(module, "lora_A"):
                rounding.round_inputs(module, rule)
            elif type(module).__name__.endswith("Experts"):
                rounding.round_experts(module, rule)
    return oracle


@pytest.mark.parametrize("target", LORA_TARGETS)
def test_logprobs(build_dir, files, target):
    _, case, served, _, adapters = files
    oracles = {name: oracle_for(files, target, name) for name in ["", *adapters]}
    prompts = oracles[""].random_prompts(1, 130)
    flags = lora_flags(adapters, "--max-loras", 3, "--max-lora-rank", 40, *case.flags)
    with start(build_dir, served, target, flags) as server, ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda name: ask(server, prompts, model=name), oracles)
        answers = dict(zip(oracles, answers, strict=True))
        alone = ask(server, prompts[1:], model="a0")
    for name, oracle in oracles.items():
        compare(oracle, target, prompts, answers[name])
    compare(oracles["a0"], target, prompts[1:], alone)
    for name in adapters:  # The adapter matters.
        with pytest.raises(AssertionError, match="prefill"):
            compare(oracles[""], target, prompts, answers[name])


@pytest.mark.parametrize("target", ["float32", *LORA_TARGETS[2:]])
def test_logprobs_on_ranks(build_dir, files, target):
    name, case, served, _, adapters = files
    oracle = oracle_for(files, target, "a0")
    prompts = oracle.random_prompts(1, 130)
    flags = lora_flags(adapters, "--max-lora-rank", 40, *case.flags, *on_ranks(target, tp=2, pp=2))
    with start(build_dir, served, target, flags + ["-ep"] * (name == "experts")) as server:
        compare(oracle, target, prompts, ask(server, prompts, model="a0"))


@pytest.mark.parametrize("target", LORA_TARGETS[1:])
@pytest.mark.parametrize("files", ["llama", "experts"], indirect=True)
def test_neighbours_and_evictions_change_no_bit(build_dir, files, target):
    _, _, served, _, adapters = files
    flags = lora_flags(adapters, "--max-loras", 2, "--max-cpu-loras", 1, "--max-lora-rank", 64)
    prompts = [[5], list(range(3, 120))]
    with start(build_dir, served, target, [*flags, "--batch-invariant"]) as server:
        names = ["", *adapters]
        alone = [ask(server, prompts, model=name) for name in names]
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(lambda n: ask(server, prompts, model=n), names * 3)) == alone * 3


@pytest.mark.parametrize("files", ["experts"], indirect=True)
def test_experts_that_were_adapted_one_by_one(build_dir, files, tmp_path):
    """As under transformers 4, where each expert is a module."""
    _, _, served, _, adapters = files
    tensors = load_file(adapters["a1"] / "adapter_model.safetensors")
    for name in [name for name in tensors if ".experts." in name]:
        stack = tensors.pop(name)
        parts = stack.chunk(4) if "lora_A" in name else stack.unflatten(1, (-1, 4)).unbind(2)
        for i, part in enumerate(parts):
            tensors[name.replace(".experts.", f".experts.{i}.down_proj.")] = (
                part.contiguous().clone()
            )
    save_file(tensors, copy_checkpoint(adapters["a1"], tmp_path) / "adapter_model.safetensors")
    flags = lora_flags({"stacked": adapters["a1"], "apart": tmp_path}, "--max-lora-rank", 32)
    with start(build_dir, served, "float32", flags) as server:
        assert ask(server, [[5, 6]], model="apart") == ask(server, [[5, 6]], model="stacked")
