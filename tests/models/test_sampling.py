"""Draws through the server, against the logits processors of transformers.

The models give the same logits at every position, exactly so in any precision. What is left to go
wrong is the sampler. Every request has a seed, so no test passes or fails by chance.
"""

import functools
from pathlib import Path

import pytest
import torch
import transformers
from scipy import stats
from support.checkpoints import SMALL, copy_checkpoint, edit_json
from support.server import serve

DEVICES = ["cpu", "cuda"] if Path("/dev/nvidiactl").exists() else ["cpu"]
SIGNIFICANCE = 1e-4

# Distinct values that bfloat16 holds, from 3.9 down to -7.8.
GRADED = torch.arange(125, -250, -3) / 32
PROMPT = [3, 17, 17, 60, 101, 42]

CASES = {
    "plain": {},
    "cold": {"temperature": 0.3},
    "hot": {"temperature": 2},
    "top-k": {"top_k": 7},
    "top-p": {"top_p": 0.6},
    "min-p": {"min_p": 0.2},
    "filters-in-order": {"temperature": 1.7, "min_p": 0.1, "top_k": 30, "top_p": 0.8},
    "repetition": {"repetition_penalty": 1.8, "temperature": 1.5},
    "presence": {"presence_penalty": 1.5},
    "frequency": {"frequency_penalty": 0.6},
    "bias": {"logit_bias": {"0": -100, "9": 6.5, "124": 3, "42": -1.25}},
    "allowed": {"allowed_token_ids": [1, 31, 32, 63, 64, 96, 124], "temperature": 2, "top_k": 5},
    "everything": {
        "allowed_token_ids": list(range(0, 125, 3)),
        "logit_bias": {"3": 2.2, "60": -0.7, "1": 100},
        "repetition_penalty": 1.3,
        "presence_penalty": -0.4,
        "frequency_penalty": 0.27,
        "temperature": 0.9,
        "min_p": 0.02,
        "top_k": 20,
        "top_p": 0.93,
    },
}


def shuffled(values):
    return values[torch.randperm(len(values), generator=torch.Generator().manual_seed(0))]


def write_constant_model(folder, logits):
    """Its layers add nothing to an embedding of ones, and its head has one column."""
    sizes = {"vocab_size": len(logits), "hidden_size": 64, "intermediate_size": 64, "head_dim": 64}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(**SMALL | sizes | heads, rms_norm_eps=1e-12)
    model = transformers.LlamaForCausalLM(config).bfloat16().requires_grad_(False)
    for name, tensor in model.named_parameters():
        tensor.fill_(1 if "norm" in name or "embed" in name else 0)
    model.lm_head.weight[:, 0] = logits
    assert torch.equal(model(torch.tensor([PROMPT])).logits[0, -1].float(), logits)
    model.save_pretrained(folder)
    return folder


class Model:
    def __init__(self, build_dir, folder, logits):
        self.logits = logits
        self.folder = write_constant_model(folder, logits)
        self.build_dir = build_dir

    def serve(self, device, *flags, folder=None):
        basics = ["--skip-tokenizer-init", "--kv-cache-memory-bytes", "64M", "--threads", 1]
        return serve(self.build_dir, folder or self.folder, "--device", device, *basics, *flags)

    def processed(self, outputs, fields):
        """The logits that the token after each row of `outputs` is drawn from."""
        history = torch.cat([torch.tensor(PROMPT).expand(len(outputs), -1), outputs], dim=1)
        scores = self.logits.double().repeat(len(outputs), 1)
        for process in processors(fields):
            scores = process(history, scores)
        return scores


def processors(fields):
    def output_penalties(history, scores):
        drawn = history[:, len(PROMPT) :]
        counts = torch.zeros_like(scores).scatter_add(1, drawn, torch.ones_like(drawn).double())
        presence, frequency = (fields.get(f"{x}_penalty", 0) for x in ("presence", "frequency"))
        return scores - frequency * counts - presence * counts.sign()

    # transformers breaks a tie at the edge of the nucleus by the order of its sort.
    def nucleus(history, scores):
        kept = transformers.TopPLogitsWarper(fields["top_p"])(history, scores)
        least = kept.nan_to_num(neginf=torch.inf).amin(dim=1, keepdim=True)
        return scores.masked_fill(scores < least, -torch.inf)

    if allowed := fields.get("allowed_token_ids"):
        yield transformers.PrefixConstrainedLogitsProcessor(lambda *_: allowed, num_beams=1)
    if biases := fields.get("logit_bias"):
        yield transformers.SequenceBiasLogitsProcessor(
            {(int(token),): float(bias) for token, bias in biases.items()}
        )
    yield transformers.RepetitionPenaltyLogitsProcessor(float(fields.get("repetition_penalty", 1)))
    yield output_penalties
    yield transformers.TemperatureLogitsWarper(float(fields.get("temperature", 1)))
    if "min_p" in fields:
        yield transformers.MinPLogitsWarper(fields["min_p"])
    if "top_k" in fields:
        yield transformers.TopKLogitsWarper(fields["top_k"])
    if "top_p" in fields:
        yield nucleus


def complete(server, **fields):
    defaults = {"prompt": PROMPT, "n": 256, "max_tokens": 32, "seed": 1, "ignore_eos": True}
    reply = server.post("/v1/completions", **defaults | fields)
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"]


def draw(server, **fields):
    """[choice][position]"""
    return torch.tensor([choice["token_ids"] for choice in complete(server, **fields)])


def chi_square(observed, expected, bins):
    """The p-value, with neighbours pooled into `bins` of about equal weight at most."""
    least = max(20, float(expected.sum()) / bins)
    pools = [[0, 0]]
    for seen, due in zip(observed.tolist(), expected.tolist(), strict=True):
        if pools[-1][1] >= least:
            pools.append([0, 0])
        pools[-1][0] += seen
        pools[-1][1] += due
    if pools[-1][1] < 20:
        rest = pools.pop()
        pools[-1] = [a + b for a, b in zip(pools[-1], rest, strict=True)]
    return stats.chisquare(*zip(*pools, strict=True)).pvalue


def fit(model, draws, fields):
    """The least p-value of several views of the draws. It is 0 if one of them was impossible."""
    expected = torch.zeros(len(model.logits), dtype=torch.float64)
    remembers = any(name.endswith("penalty") for name in fields)
    for position in range(draws.shape[1]) if remembers else [0]:
        chances = model.processed(draws[: None if remembers else 1, :position], fields).softmax(1)
        drawn = draws[:, position, None] if remembers else draws.view(1, -1)
        if not chances.gather(1, drawn).all():
            return 0
        expected += chances.sum(0) * drawn.shape[1]
    observed = draws.flatten().bincount(minlength=len(expected))
    orders = [torch.arange(len(expected)), expected.argsort(stable=True)]
    return min(chi_square(observed[o], expected[o], bins) for o in orders for bins in (8, 400))


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def small(build_dir, tmp_path_factory):
    return Model(build_dir, tmp_path_factory.mktemp("graded"), shuffled(GRADED))


@pytest.fixture(scope="module")
def large(build_dir, tmp_path_factory):
    """Three tokens, and 50,018 so unlikely that a float32 running sum would lose each of them."""
    tail = -16 - torch.arange(50018) % 9 / 8
    logits = shuffled(torch.cat([torch.tensor([0, -1, -2]), tail]))
    return Model(build_dir, tmp_path_factory.mktemp("tail"), logits)


@pytest.fixture(scope="module")
def server(small, device):
    with small.serve(device) as server:
        yield server


@pytest.fixture(scope="module")
def large_server(large, device):
    with large.serve(device) as server:
        yield server


@pytest.mark.parametrize("case", CASES)
def test_draws_follow_the_distribution(small, server, case):
    assert fit(small, draw(server, **CASES[case]), CASES[case]) > SIGNIFICANCE


@pytest.mark.parametrize(
    ("asked", "mistaken"),
    [
        ({}, {"temperature": 1.1}),
        ({"top_k": 7}, {"top_k": 8}),
        ({"top_p": 0.6}, {"top_p": 0.56}),
        ({"frequency_penalty": 0.6}, {"presence_penalty": 0.6}),
        ({"repetition_penalty": 1.8}, {"repetition_penalty": 1.5}),
    ],
)
def test_a_small_mistake_would_be_noticed(small, server, asked, mistaken):
    assert fit(small, draw(server, **asked), mistaken) < SIGNIFICANCE


def test_a_far_tail_gets_its_share(large, large_server):
    draws = draw(large_server, max_tokens=64)
    in_tail = large.logits < -10
    share = float(large.logits.double().softmax(0)[in_tail].sum())
    assert share * draws.numel() > 30
    assert stats.binomtest(int(in_tail[draws].sum()), draws.numel(), share).pvalue > SIGNIFICANCE
    assert fit(large, draws, {}) > SIGNIFICANCE


@pytest.mark.parametrize("fields", [{}, {"top_p": 0.7}, {"top_k": 20000}, {"min_p": 2.7e-4}])
def test_a_heavy_tail_is_drawn_evenly(large, large_server, fields):
    fields = fields | {"temperature": 2}
    draws = draw(large_server, max_tokens=12, **fields)
    assert len(draws.unique()) > 2000
    assert fit(large, draws, fields) > SIGNIFICANCE


def test_choice_i_uses_seed_plus_i(server):
    singles = [draw(server, n=1, seed=70 + i)[0] for i in range(5)]
    assert torch.equal(draw(server, n=5, seed=70), torch.stack(singles))


@pytest.mark.parametrize("seed", [1, None])
def test_neighbouring_draws_are_independent(small, server, seed):
    likeliest = small.logits.topk(4).indices
    draws = draw(server, seed=seed, allowed_token_ids=likeliest.tolist())
    for first, second in [(draws[::2], draws[1::2]), (draws[:, ::2], draws[:, 1::2])]:
        table = stats.contingency.crosstab(first.flatten().numpy(), second.flatten().numpy()).count
        assert stats.chi2_contingency(table).pvalue > SIGNIFICANCE


def test_generation_config_gives_the_defaults(small, device, tmp_path):
    usual = {"temperature": 1.6, "top_k": 25, "top_p": 0.9, "min_p": 0.3, "repetition_penalty": 1.2}
    folder = copy_checkpoint(small.folder, tmp_path)
    edit_json(folder / "generation_config.json", **usual)
    with small.serve(device, folder=folder) as server:
        for own in [{}, {"temperature": 0.5}, {"min_p": 0}]:
            assert fit(small, draw(server, **own), usual | own) > SIGNIFICANCE
    with small.serve(device, "--generation-config", "vllm", folder=folder) as server:
        assert fit(small, draw(server), {}) > SIGNIFICANCE


@pytest.mark.parametrize(
    "mode", ["raw_logprobs", "raw_logits", "processed_logprobs", "processed_logits"]
)
def test_logprobs_mode(small, device, mode):
    with small.serve(device, "--logprobs-mode", mode, "--max-logprobs", -1) as server:
        ask = functools.partial(
            complete, server, n=1, max_tokens=8, logprobs=-1, return_tokens_as_token_ids=True
        )
        choices = {case: ask(**fields)[0] for case, fields in CASES.items()}
    for case, choice in choices.items():
        tokens, logprobs = torch.tensor([choice["token_ids"]]), choice["logprobs"]
        for position, top in enumerate(logprobs["top_logprobs"]):
            expected = small.logits.double()
            if mode.startswith("processed"):
                expected = small.processed(tokens[:, :position], CASES[case])[0]
            if mode.endswith("logprobs"):
                expected = expected.log_softmax(0)
            expected = expected.clamp(min=-9999).tolist()
            scores = [top[f"token_id:{token}"] for token in range(len(expected))]
            assert scores == pytest.approx(expected, abs=1e-4), case
            assert logprobs["token_logprobs"][position] == scores[tokens[0, position]]
