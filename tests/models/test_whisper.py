"""A small random Whisper against transformers, from the sound file to logprobs."""

import io
import json
import math
import re
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
import transformers as hf
from support.accuracy import HAS_GPU, TARGETS, Oracle, flags_for, start
from support.checkpoints import TOKENIZER_SIZE, write_model
from support.ranks import metric
from support.server import serve
from support.vision import data_url
from tokenizers import Tokenizer

# With just one timestamp, a window is one segment that holds all its tokens.
NAMES = "endoftext startoftranscript en fr translate transcribe startofprev nospeech notimestamps"
IDS = {name: TOKENIZER_SIZE + index for index, name in enumerate([*NAMES.split(), "0.00"])}
PROMPT = [IDS["startoftranscript"], IDS["fr"], IDS["transcribe"]]
LENGTH = 20


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    sizes = {"layers": 2, "attention_heads": 3, "ffn_dim": 200}
    config = hf.WhisperConfig(
        vocab_size=TOKENIZER_SIZE + len(IDS),
        d_model=192,
        **{f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()},
        **{f"{role}_token_id": IDS["endoftext"] for role in ("pad", "bos", "eos")},
        decoder_start_token_id=IDS["startoftranscript"],
    )
    write_model(folder, config, hf.AutoModelForSpeechSeq2Seq)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens([f"<|{name}|>" for name in IDS])
    tokenizer.save(str(folder / "tokenizer.json"))
    banned = [0, 1, 2, *(IDS[name] for name in NAMES.split())]
    settings = {"is_multilingual": True, "suppress_tokens": banned}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    hf.WhisperFeatureExtractor().save_pretrained(folder)
    return Oracle(folder, hf.AutoModelForSpeechSeq2Seq)


def chirp(seed):
    rng = numpy.random.default_rng(seed)
    time = numpy.arange(rng.integers(8000, 480_000)) / 16000
    tone = numpy.sin(time * rng.uniform(500, 9000) + time**2 * rng.uniform(10, 400))
    return (9000 * tone + rng.normal(0, 300, len(time))).astype("<i2")


def transcribe(server, samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    reply = server.post(
        "/v1/audio/transcriptions",
        file_url=data_url(file.getvalue(), "audio/wav"),
        language="fr",
        response_format="verbose_json",
        max_completion_tokens=LENGTH,
        temperature=1,
        seed=len(samples),
    )
    assert reply.status_code == 200, reply.text
    (segment,) = reply.json()["segments"]
    assert len(segment["tokens"]) == LENGTH
    return segment


@torch.no_grad()
def figures_of(model, samples, tokens):
    bands = hf.WhisperFeatureExtractor()(samples / 32768, sampling_rate=16000, return_tensors="pt")
    logits = model(
        bands.input_features.to(model.device, model.dtype),
        decoder_input_ids=torch.tensor([PROMPT + tokens], device=model.device),
    ).logits
    scores = logits[0].float().log_softmax(-1).cpu()
    drawn = scores[range(len(PROMPT) - 1, len(scores) - 1), tokens]
    return [scores[0, IDS["nospeech"]].item(), drawn.sum().item() / (LENGTH + 1)]


@pytest.mark.parametrize("target", ["float32", TARGETS[0], *(["cuda"] if HAS_GPU else [])])
def test_logprobs(build_dir, oracle, target):
    recordings = [chirp(seed) for seed in range(12)]
    with start(build_dir, oracle.folder, target, []) as server, ThreadPoolExecutor(12) as pool:
        segments = list(pool.map(lambda samples: transcribe(server, samples), recordings))
    rows = [
        [
            [math.log(segment["no_speech_prob"]), segment["avg_logprob"]],
            *(figures_of(model, samples, segment["tokens"]) for model in oracle.models),
        ]
        for samples, segment in zip(recordings, segments, strict=True)
    ]
    ours, exact, rounded = torch.tensor(rows).unbind(1)
    error, theirs = (ours - exact).abs().mean(0), (rounded - exact).abs().mean(0)
    print(f"{target}: errors {error}, transformers in bf16 {theirs}")
    assert (error <= (0.02 if target == "float32" else 2) * theirs).all()


def test_sources_take_half_of_a_fixed_cache(build_dir, oracle):
    token = 2 * 2 * 192 * 4  # Layers, keys and values, width, bytes.
    source = 1504 * token
    flags = [*flags_for("float32"), "--kv-cache-memory-bytes", 5 * source]
    with serve(build_dir, oracle.folder, *flags) as server, ThreadPoolExecutor(6) as pool:
        assert int(re.search(r"the cache holds (\d+)", server.log())[1]) == 3 * 1504
        recordings = [chirp(seed) for seed in range(6)]
        together = list(pool.map(lambda samples: transcribe(server, samples), recordings))
        assert together == [transcribe(server, samples) for samples in recordings]


def test_replicas_encode_a_window_once(build_dir, oracle):
    with start(build_dir, oracle.folder, "float32", ["-dp", 2]) as server:
        for seed in 0, 1, 1, 0:
            transcribe(server, chirp(seed))
        assert metric(server, "mm_cache_queries_total") == [4, 4]
        assert metric(server, "mm_cache_hits_total") == [3, 3]


def test_replicas_divide_the_memory(build_dir, oracle):
    def windows(replicas):
        flags = ["-dp", replicas, "--gpu-memory-utilization", 0.1, "--max-num-seqs", 4096]
        flags += ["--max-num-batched-tokens", 4096, "--num-gpu-blocks-override", 100]
        with serve(build_dir, oracle.folder, *flags_for("float32"), *flags) as server:
            return int(re.search(r"The store holds (\d+)", server.log())[1])

    assert windows(2) == pytest.approx(windows(1) / 2, rel=0.1)
