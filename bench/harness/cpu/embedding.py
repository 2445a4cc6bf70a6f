"""Sentences embedded a second: Quire through HTTP, taking turns with sentence-transformers."""

import base64
import json
import math
import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from harness import markdown
from harness.cpu.setting import Setting
from harness.server import Server

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = 1024
REQUEST_SIZE = 256
BATCH_SIZES = [16, 32, 128]
QUIRE = "Quire"

PASSAGE = """The keeper of the lighthouse wrote in his log every evening, whatever the weather. He
noted the ships that passed, the height of the tide and the direction of the wind, and sometimes
he added a few words about the birds that rested on the gallery. In 1904 a storm carried away the
landing stage, so for three weeks no supplies could reach the island. His daughter, who later
studied medicine in Edinburgh, remembered that they lived on potatoes and salted herring until the
government sent a steamer with engineers, timber and an apologetic letter."""


def make_sentences(count: int) -> list[str]:
    """Their lengths are log-normal, as in prose: half have under 15 words, and a few over 50."""
    rng, words = random.Random(0), PASSAGE.split()
    lengths = [min(120, math.ceil(rng.lognormvariate(2.65, 0.6))) for _ in range(count)]
    return [" ".join(rng.choices(words, k=length)) for length in lengths]


def find_model(setting: Setting) -> Path:
    from huggingface_hub import snapshot_download
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizer

    if not setting.tiny:
        wanted, unwanted = ["*.json", "vocab.txt", "model.safetensors"], ["onnx/*", "openvino/*"]
        return Path(snapshot_download(MODEL, allow_patterns=wanted, ignore_patterns=unwanted))
    folder = setting.scratch / "embedder"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(PASSAGE.lower().split()))]
    BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 96, "num_attention_heads": 3, "intermediate_size": 96}
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    BertModel(config).save_pretrained(folder)
    SentenceTransformer(str(folder)).save(str(folder), create_model_card=False)
    return folder


def through_http(server: Server, sentences: list[str]) -> Any:
    """One request at a time, in Base64 as OpenAI's client asks for it."""
    import numpy

    vectors = []
    for first in range(0, len(sentences), REQUEST_SIZE):
        body = {"input": sentences[first : first + REQUEST_SIZE], "encoding_format": "base64"}
        reply = json.loads(server.exchange("/v1/embeddings", json.dumps(body).encode()))
        vectors += [base64.b64decode(entry["embedding"]) for entry in reply["data"]]
    return numpy.frombuffer(b"".join(vectors), numpy.float32).reshape(len(sentences), -1)


def least_cosine(ours: Any, theirs: Any) -> float:
    lengths = ((ours * ours).sum(1) * (theirs * theirs).sum(1)) ** 0.5
    return float(((ours * theirs).sum(1) / lengths).min())


def take_turns(
    contenders: dict[str, Callable[[list[str]], Any]], sentences: list[str], rounds: int
) -> tuple[dict[str, list[float]], dict[str, Any]]:
    """Each one's rate in every round, and its vectors."""
    rates, vectors = defaultdict(list), {}
    for number in range(rounds):
        # There and back, so that a drift of the machine favours nobody.
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            contenders[name](sentences[:32])  # Meanwhile the last one's threads stop spinning.
            start = time.monotonic()
            vectors[name] = contenders[name](sentences)
            rates[name].append(len(sentences) / (time.monotonic() - start))
            print(f"Embedding, {name}: {rates[name][-1]:.1f}", flush=True)
    return rates, vectors


def run(setting: Setting) -> str:
    import torch
    from sentence_transformers import SentenceTransformer

    os.environ.pop("TOKENIZERS_PARALLELISM", None)  # An earlier stage turns it off.
    folder, log = find_model(setting), setting.out / "embedding.log"
    flags = ("--device", "cpu", "--threads", str(setting.wanted_threads))
    with closing(Server(setting.quire, folder, flags, log)) as server:
        torch.set_num_threads(server.threads())
        model = SentenceTransformer(str(folder), device="cpu").float()
        peers = {
            f"sentence-transformers, batches of {size}": partial(model.encode, batch_size=size)
            for size in BATCH_SIZES
        }
        sentences = make_sentences(setting.length(SENTENCES))
        contenders = {QUIRE: partial(through_http, server), **peers}
        rates, vectors = take_turns(dict(contenders), sentences, setting.rounds)

    medians = {name: statistics.median(each) for name, each in rates.items()}
    best = max(peers, key=lambda name: medians[name])
    ratios = [ours / theirs for ours, theirs in zip(rates[QUIRE], rates[best], strict=True)]
    rows = [(f"Sentences a second, {name}", f"{rate:,.1f}") for name, rate in medians.items()]
    rows.append(("Quire over the fastest of those", f"{statistics.median(ratios):.2f}"))
    cosine = least_cosine(vectors[QUIRE], vectors[best])
    rows.append(("Least cosine between their vectors", f"{cosine:.5f}"))
    return markdown.table(["Measure", "Result"], rows)
