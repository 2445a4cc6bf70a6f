"""The drafts of EAGLE, EAGLE-3 and MTP heads, against PyTorch."""

import copy
import json
import random
import subprocess
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.accuracy import HAS_GPU, flags_for
from support.checkpoints import copy_checkpoint, edit_json
from support.families import CASES
from support.heads import Eagle, Eagle3, Mtp
from support.ranks import on_ranks

EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}
SPECULATORS = {"norm_before_fc": True, "eagle_aux_hidden_state_layer_ids": [1, 6, 7]}
# Every expert is chosen, as a choice that rounding tips would change a draft.
SETUPS = {
    "eagle": ("llama", {}, Eagle),
    "eagle-with-a-bias": ("qwen2-sliding", {}, lambda model: Eagle(model, bias=True)),
    "eagle3": ("llama", {"num_hidden_layers": 9}, Eagle3),
    "speculators": ("qwen3", {"num_hidden_layers": 7}, lambda m: Eagle3(m, **SPECULATORS)),
    "deepseek": ("deepseek-v3", {"num_experts_per_tok": 12, "topk_group": 4}, Mtp),
    "qwen3.5": ("qwen3.5", {}, Mtp),
    "qwen3.5-moe": ("qwen3.5-moe", {"num_experts_per_tok": 10}, Mtp),
    "qwen3-next": ("qwen3-next", {"num_experts_per_tok": 10}, Mtp),
}
DRAFTS = 3


@pytest.fixture(scope="module", params=SETUPS)
def files(request, tmp_path_factory):
    family, changes, make_head = SETUPS[request.param]
    case, folder = CASES[family], tmp_path_factory.mktemp(request.param)
    replace(case, config=case.config | changes).write(folder)
    head = make_head(case.loader.from_pretrained(folder, dtype=torch.float32, **EAGER)).fill()
    return folder, head, head.write(folder if isinstance(head, Mtp) else folder / "head")


def run_probe(build_dir, folder, config, prompts, *flags):
    config = config | {"num_speculative_tokens": DRAFTS, "adaptive": False}
    command = [build_dir / "tests/draft_probe", "--model", folder, "-sc", json.dumps(config)]
    command += ["--max-num-batched-tokens", "24", "--kv-cache-memory-bytes", "200M", *flags]
    return subprocess.run(command, input=json.dumps(prompts), capture_output=True, text=True)


def rounds_of(result, prompts):
    """The tokens so far, how many are new, and the drafts after them."""
    assert result.returncode == 0, result.stderr
    histories = [list(prompt) for prompt in prompts]
    for line in map(json.loads, result.stdout.splitlines()):
        histories[line["request"]] += line["tokens"]
        yield list(histories[line["request"]]), len(line["tokens"]), line["drafts"]


@pytest.mark.parametrize("target", ["float32", *(["cuda"] if HAS_GPU else [])])
@pytest.mark.parametrize("ranks", [1, 2])
def test_drafts(build_dir, files, target, ranks):
    folder, head, config = files
    rng = random.Random(0)
    common = [rng.randrange(500) for _ in range(64)]
    prompts = [[7], common[:53], [*common[:48], 9, 9], common]
    flags = [*flags_for(target), "--async-scheduling", *map(str, on_ranks(target, tp=ranks))]
    flags += ["--dtype", "float16"] if target == "cuda" else []

    rounds = list(rounds_of(run_probe(build_dir, folder, config, prompts, *flags), prompts))
    assert {new for _, new, _ in rounds} == set(range(1, DRAFTS + 2))
    checked = [(tokens, drafts) for tokens, _, drafts in rounds[::3]]
    exact = torch.stack([row for one in checked for row in head.draft_logits(*one)])
    chosen = torch.tensor([draft for _, drafts in checked for draft in drafts])
    shortfalls = exact.max(-1).values - exact[range(len(chosen)), chosen]
    assert len(shortfalls) > 40
    if target == "float32":
        assert shortfalls.max() <= 1e-4
        return

    # Rounding may tip a close choice, by as much as it moves two logits in PyTorch's own float16.
    rounded = copy.deepcopy(head).half()
    rounded.shared[0].half()
    theirs = torch.stack([row for one in checked for row in rounded.draft_logits(*one)])
    errors = (theirs - exact).nan_to_num().abs().max(-1).values
    print(f"{shortfalls[shortfalls > 0]} against {errors[shortfalls > 0]}, of {len(chosen)}")
    assert (shortfalls <= 2 * errors).all()
    assert (shortfalls > 0).float().mean() < 0.1


@pytest.mark.parametrize("files", ["speculators"], indirect=True)
def test_a_head_that_does_not_fit_is_refused(build_dir, files, small_model, tmp_path):
    folder, _, config = files

    def refusal(model=folder, settings=None, change=None):
        head = copy_checkpoint(config["model"], tmp_path)
        edit_json(head / "config.json", **settings or {})
        tensors = load_file(head / "model.safetensors")
        save_file(tensors | (change(tensors) if change else {}), head / "model.safetensors")
        result = run_probe(build_dir, model, {"model": str(head)}, [])
        assert result.returncode == 1
        return result.stderr

    assert "reads the input of layer 6, and the model has 3" in refusal(model=small_model)
    assert "vocab_size is 600, but the model's is 523" in refusal(settings={"vocab_size": 600})
    assert "target_hidden_size is 64" in refusal(settings={"target_hidden_size": 64})
    assert "d2t takes token 0 out" in refusal(change=lambda t: {"d2t": t["d2t"] - 999})
    assert "d2t has 5 tokens" in refusal(change=lambda t: {"d2t": t["d2t"][:5].clone()})
    assert "d2t is not a vector of integers" in refusal(change=lambda t: {"d2t": t["d2t"] / 2})
    assert "fc.weight has shape [3, 3]" in refusal(change=lambda _: {"fc.weight": torch.ones(3, 3)})


@pytest.mark.parametrize("files", ["deepseek"], indirect=True)
def test_naming_the_served_model_means_its_mtp_head(build_dir, files):
    folder, _, config = files
    named, asked = (
        run_probe(build_dir, folder, c, [[7]]) for c in ({"model": str(folder)}, config)
    )
    assert named.stdout == asked.stdout != ""
    assert "not part of the model" not in asked.stderr


def test_a_model_with_no_mtp_head_is_refused(build_dir, small_model, tmp_path):
    assert "MTP heads only for" in run_probe(build_dir, small_model, {"method": "mtp"}, []).stderr
    CASES["qwen3.5"].write(tmp_path)
    assert "lack mtp.pre_fc_norm" in run_probe(build_dir, tmp_path, {"method": "mtp"}, []).stderr
