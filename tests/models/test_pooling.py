"""Models that pool, against transformers. Run with `-s` to see the figures."""

import json
import random

import pytest
import torch
from huggingface_hub import snapshot_download
from support.accuracy import HAS_GPU, TARGETS, Oracle, flags_for
from support.checkpoints import CORPUS, edit_json, write_checkpoint
from support.pooling import PAD, pooled, scored, write_dense, write_modules, write_pooler
from support.ranks import on_ranks
from support.server import serve
from tokenizers import Tokenizer
from torch.nn.functional import linear, normalize
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

POOLING_TARGETS = ["float32", TARGETS[0], *(["cuda"] if HAS_GPU else [])]
POOLS = {"cls": lambda x: x[0], "mean": lambda x: x.mean(0), "lasttoken": lambda x: x[-1]}

# The family, the pooling mode, and the modules after it.
EMBEDDERS = {
    "bert": ("bert", "mean", ["Normalize"]),
    "bert-dense": ("bert", "cls", ["Dense", "Normalize"]),
    "roberta": ("roberta", "mean", []),
    "xlm-roberta": ("xlm-roberta", "cls", ["Normalize"]),
    "qwen3": ("qwen3", "lasttoken", ["Normalize"]),
    "qwen3-mean": ("qwen3", "mean", ["Dense"]),
}
FAMILIES = ["bert", "roberta", "xlm-roberta", "qwen3"]

SENTENCES = [
    "A heron waits in the rain for the ebb.",
    "How many people live in Berlin?",
    "Berlin has a population of 3,520,031 registered inhabitants in an area of 891.82 km².",
    "Der Leuchtturmwärter schrieb jeden Abend in sein Buch.",
    "灯台守は毎晩日誌を書いた。",
    "",
    *CORPUS.split(", "),
    CORPUS * 4,
]


def random_prompts(*lengths):
    rng = random.Random(0)
    return [[rng.randrange(PAD + 1, 523) for _ in range(length)] for length in lengths]


def random_texts(count):
    rng, words = random.Random(count), CORPUS.split()
    return [" ".join(rng.choices(words, k=rng.randint(1, 20))) for _ in range(count)]


PROMPTS = random_prompts(1, 17, 333, 64, 400, *range(2, 60, 3))


def start(build_dir, folder, target, *flags):
    # A request takes several steps, and a decoder's long prompts are split.
    limits = ["--max-model-len", 400, "--max-num-batched-tokens", 400, "--max-num-seqs", 8]
    limits += ["--long-prefill-token-threshold", 150, "--kv-cache-memory-bytes", "100M"]
    return serve(build_dir, folder, *flags_for(target), *limits, *flags)


def flat(rows):
    return torch.cat([torch.as_tensor(row).float().cpu().flatten() for row in rows])


@torch.no_grad()
def check(target, ours, oracle, inputs, head):
    """The mean error is at most twice that of transformers in bf16, and in fp32 a fiftieth."""

    def run(model, given):
        fields = given if isinstance(given, dict) else {"input_ids": given}
        return head(
            model(**{k: torch.tensor([v], device=oracle.device) for k, v in fields.items()})
        )

    exact, rounded = (flat(run(model, given) for given in inputs) for model in oracle.models)
    assert flat(ours).shape == exact.shape
    error, theirs = (flat(ours) - exact).abs().mean(), (rounded - exact).abs().mean()
    print(f"{target}: error {error:.6f}, transformers in bf16 {theirs:.6f}")
    assert error <= (0.02 if target == "float32" else 2) * theirs


def embeddings(server, inputs):
    reply = server.post("/v1/embeddings", input=inputs).json()
    return [entry["embedding"] for entry in reply["data"]]


def logits(output):
    return output.logits[0]


@pytest.fixture(scope="module", params=EMBEDDERS)
def embedder(request, tmp_path_factory):
    """The oracle, the pooling, and what follows it."""
    family, mode, later = EMBEDDERS[request.param]
    folder = write_pooler(tmp_path_factory.mktemp(request.param), family)
    oracle = Oracle(folder, AutoModel)
    write_modules(folder, mode, *later)
    if family == "qwen3":  # As Qwen3-Embedding is published.
        edit_json(folder / "config.json", architectures=["Qwen3ForCausalLM"])
    width = oracle.models[0].config.hidden_size
    dense = write_dense(folder / "2_Dense", width, 50) if "Dense" in later else None

    def finish(x):
        if dense:
            x = linear(x, *(tensor.to(x) for tensor in dense)).tanh()
        return normalize(x, dim=-1) if "Normalize" in later else x

    return oracle, POOLS[mode], finish


@pytest.mark.parametrize("target", POOLING_TARGETS)
def test_embeddings(build_dir, embedder, target):
    oracle, pool, finish = embedder
    with start(build_dir, oracle.folder, target) as server:
        whole = embeddings(server, PROMPTS)
        each = pooled(server, PROMPTS[:4], task="token_embed")
    check(target, whole, oracle, PROMPTS, lambda out: finish(pool(out.last_hidden_state[0])))
    check(target, each, oracle, PROMPTS[:4], lambda out: finish(out.last_hidden_state[0]))


@pytest.mark.parametrize("target", ["float32", *POOLING_TARGETS[2:]])
def test_embeddings_on_ranks(build_dir, embedder, target):
    oracle, pool, finish = embedder
    with start(build_dir, oracle.folder, target, *on_ranks(target, tp=2, pp=2)) as server:
        whole = embeddings(server, PROMPTS)
    check(target, whole, oracle, PROMPTS, lambda out: finish(pool(out.last_hidden_state[0])))


@pytest.mark.parametrize("target", POOLING_TARGETS)
def test_roberta_gives_padding_no_position(build_dir, tmp_path, target):
    write_pooler(tmp_path, "roberta")
    oracle = Oracle(tmp_path, AutoModel)
    prompts = [[PAD if token % 5 == 0 else token for token in one] for one in PROMPTS]
    with start(build_dir, tmp_path, target) as server:
        each = pooled(server, prompts, task="token_embed", use_activation=False)
    check(target, each, oracle, prompts, lambda out: out.last_hidden_state[0])


def test_the_batch_changes_no_bit(build_dir, embedder):
    order = random.Random(1).sample(range(len(PROMPTS)), len(PROMPTS))
    with start(build_dir, embedder[0].folder, TARGETS[0]) as server:
        alone = [pooled(server, [prompt], cache_salt="alone")[0] for prompt in PROMPTS]
        assert pooled(server, PROMPTS) == alone
        # A decoder now finds most of each prompt in its cache.
        assert pooled(server, [PROMPTS[i] for i in order]) == [alone[i] for i in order]


@pytest.fixture(scope="module", params=FAMILIES)
def classifiers(request, tmp_path_factory):
    """Oracles with five classes, and with one."""
    folders = [write_pooler(tmp_path_factory.mktemp("classes"), request.param, n) for n in (5, 1)]
    return [Oracle(folder, AutoModelForSequenceClassification) for folder in folders]


@pytest.mark.parametrize("target", POOLING_TARGETS)
def test_classes(build_dir, classifiers, target):
    oracle = classifiers[0]
    with start(build_dir, oracle.folder, target) as server:
        raw = pooled(server, PROMPTS, use_activation=False)
        entries = server.post("/classify", input=PROMPTS).json()["data"]
        assert server.post("/score", queries="a", documents="b").status_code == 404
    check(target, raw, oracle, PROMPTS, logits)
    check(target, [e["probs"] for e in entries], oracle, PROMPTS, lambda o: logits(o).softmax(0))
    for index, entry in enumerate(entries):
        best = entry["probs"].index(max(entry["probs"]))
        assert (entry["index"], entry["label"], entry["num_classes"]) == (index, f"class {best}", 5)


@pytest.mark.parametrize("target", POOLING_TARGETS)
def test_cross_encoders(build_dir, classifiers, target):
    oracle, (query, *documents) = classifiers[1], random_texts(41)
    tokenizer = Tokenizer.from_file(str(oracle.folder / "tokenizer.json"))
    pairs = [tokenizer.encode(query, document) for document in documents]
    inputs = [
        {"input_ids": pair.ids} | ({"token_type_ids": pair.type_ids} if any(pair.type_ids) else {})
        for pair in pairs
    ]
    with start(build_dir, oracle.folder, target) as server:
        scores = scored(server, query, documents)
    check(target, scores, oracle, inputs, lambda out: logits(out).sigmoid())


@pytest.mark.parametrize("target", POOLING_TARGETS)
@pytest.mark.parametrize("tied", [False, True])
def test_a_language_model_as_a_reranker(build_dir, tmp_path, target, tied):
    oracle = Oracle(write_checkpoint(tmp_path, "qwen3", tie_word_embeddings=tied))
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    no, yes = tokenizer.token_to_id("n"), tokenizer.token_to_id("y")
    overrides = {
        "architectures": ["Qwen3ForSequenceClassification"],
        "classifier_from_token": ["n", "y"],
        "is_original_qwen3_reranker": True,
    }
    template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}?"
    flags = ["--hf-overrides", json.dumps(overrides), *(["--chat-template", template] * tied)]
    query, *documents = random_texts(41)
    with start(build_dir, tmp_path, target, *flags) as server:
        scores = scored(server, query, documents)
    form = "<query>{}<document>{}?" if tied else "{}{}"
    inputs = [tokenizer.encode(form.format(query, document)).ids for document in documents]
    check(target, scores, oracle, inputs, lambda out: logits(out)[-1, [no, yes]].softmax(0)[1])


def download(name):
    patterns = ["*.json", "vocab.txt", "model.safetensors"]
    return snapshot_download(
        name, allow_patterns=patterns, ignore_patterns=["onnx/*", "openvino/*"]
    )


@pytest.mark.parametrize("target", POOLING_TARGETS)
@pytest.mark.parametrize(
    ("name", "mode", "context"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "mean", 256),
        ("FacebookAI/xlm-roberta-base", "cls", 512),
    ],
)
def test_real_model_embeddings(build_dir, name, mode, context, target):
    folder = download(name)
    with serve(build_dir, folder, *flags_for(target)) as server:
        assert server.client.models.list().data[0].max_model_len == context
        ours = embeddings(server, SENTENCES)
    inputs = AutoTokenizer.from_pretrained(folder)(SENTENCES).input_ids

    def head(output):
        return normalize(POOLS[mode](output.last_hidden_state[0]), dim=0)

    check(target, ours, Oracle(folder, AutoModel), inputs, head)


@pytest.mark.parametrize("target", POOLING_TARGETS)
def test_real_model_cross_encoder(build_dir, target):
    folder = download("cross-encoder/ms-marco-MiniLM-L6-v2")
    pairs = [(query, document) for query in SENTENCES[:3] for document in SENTENCES if document]
    with serve(build_dir, folder, *flags_for(target)) as server:
        ours = scored(server, *zip(*pairs, strict=True))
        reply = server.post("/rerank", query=SENTENCES[1], documents=SENTENCES[2:] + SENTENCES[:1])
    assert reply.json()["results"][0]["document"]["text"] == SENTENCES[2]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    oracle = Oracle(folder, AutoModelForSequenceClassification)
    # Its config names Identity as the activation.
    check(target, ours, oracle, [dict(tokenizer(*pair)) for pair in pairs], logits)
