"""Seconds for a transcript: Quire through the official client, taking turns with transformers."""

import io
import statistics
import subprocess
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from harness import markdown
from harness.cpu.embedding import PASSAGE, QUIRE
from harness.cpu.setting import Setting
from harness.server import Server

MODEL = "openai/whisper-base"
TINY_MODEL = "openai/whisper-tiny"
PEER = "transformers"
RATE = 16000
WINDOW = 30 * RATE

# The words of each recording, and the language that is named.
WORKLOADS = [(20, None), (70, None), (70, "en"), (180, None)]


def speak(words: int) -> bytes:
    text = " ".join((PASSAGE.split() * 2)[:words])
    command = ["espeak-ng", "-v", "en-us", "-s", "160", "--stdout", text]
    return subprocess.run(command, check=True, capture_output=True).stdout


def read_samples(file: bytes) -> Any:
    import soundfile
    import soxr

    samples, rate = soundfile.read(io.BytesIO(file), dtype="float32")
    return soxr.resample(samples, rate, RATE)


def through_client(client: Any, file: bytes, language: str | None) -> str:
    named: dict[str, Any] = {"language": language} if language else {}
    named["extra_body"] = {"cache_salt": uuid.uuid4().hex}  # So the encoder always runs.
    return str(client.audio.transcriptions.create(model="m", file=("a.wav", file), **named).text)


def through_transformers(model: Any, processor: Any, file: bytes, language: str | None) -> str:
    samples = read_samples(file)
    is_long = len(samples) > WINDOW
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    inputs = processor(samples, sampling_rate=RATE, return_tensors="pt", **whole if is_long else {})
    tokens = model.generate(**inputs, language=language, return_timestamps=is_long)
    return str(processor.decode(tokens[0], skip_special_tokens=True)).strip()


def take_turns(
    contenders: dict[str, Callable[[], str]], rounds: int
) -> tuple[dict[str, list[float]], bool]:
    """Each one's times after a first round, and whether all transcripts are one."""
    times, texts = defaultdict(list), set()
    for number in range(1 + rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            time.sleep(0.05)  # The last one's threads stop spinning.
            start = time.monotonic()
            texts.add(contenders[name]())
            if number > 0:
                times[name].append(time.monotonic() - start)
    return times, len(texts) == 1


def run(setting: Setting) -> str:
    import openai
    import torch
    import transformers
    from huggingface_hub import snapshot_download

    name = TINY_MODEL if setting.tiny else MODEL
    folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    transformers.logging.set_verbosity_error()
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype="float32")
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    threads = str(setting.wanted_threads)
    flags = ("--device", "cpu", "--threads", threads, "--served-model-name", "m")
    rows = []
    with closing(Server(setting.quire, folder, flags, setting.out / "speech.log")) as server:
        torch.set_num_threads(server.threads())
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
        for words, language in WORKLOADS[:1] if setting.tiny else WORKLOADS:
            file = speak(words)
            contenders: dict[str, Callable[[], str]] = {
                QUIRE: partial(through_client, client, file, language),
                PEER: partial(through_transformers, model, processor, file, language),
            }
            times, agree = take_turns(contenders, setting.rounds)
            ratios = [theirs / ours for ours, theirs in zip(times[QUIRE], times[PEER], strict=True)]
            rows.append(
                (
                    f"{len(read_samples(file)) / RATE:.0f} s, language "
                    + ("named" if language else "detected"),
                    *(f"{statistics.median(times[name]):.2f}" for name in contenders),
                    f"{statistics.median(ratios):.2f}",
                    "yes" if agree else "no",
                )
            )
    return markdown.table(["Recording", "Quire, s", "transformers, s", "Ratio", "Same text"], rows)
