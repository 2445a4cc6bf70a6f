"""Synthesised speech, and Whisper in transformers."""

import io
import subprocess
from pathlib import Path

import soundfile
import soxr
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

SENTENCES = [
    "The lighthouse keeper wrote that the tide ran north, and then turned south.",
    "Moss grows on the stones beside the river, where the heron waits in the rain.",
    "Please bring three apples and a bottle of water to the station before noon.",
    "The children walked home from school, and their mother opened the door.",
    "Next week the weather will be cold, with snow in the mountains and wind on the coast.",
]


def download(name):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


def speak(text, voice="en-us"):
    """A WAV file at 22,050 Hz, with the open length that a pipe leaves in its header."""
    command = ["espeak-ng", "-v", voice, "-s", "150", "--stdout", text]
    return subprocess.run(command, check=True, capture_output=True).stdout


def samples_of(file):
    samples, rate = soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, 16000)


class Listener:
    def __init__(self, folder):
        self.processor = WhisperProcessor.from_pretrained(folder)
        self.model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)

    def generate(self, file, prompt=None, **options):
        samples = samples_of(file)
        whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
        inputs = self.processor(
            samples,
            sampling_rate=16000,
            return_tensors="pt",
            **(whole if len(samples) > 480_000 else {}),
        )
        if prompt:
            options["prompt_ids"] = self.processor.get_prompt_ids(prompt, return_tensors="pt")
        return self.model.generate(**inputs, **options)

    def decode(self, tokens):
        return self.processor.decode(tokens, skip_special_tokens=True)

    def text(self, file, **options):
        return self.decode(self.generate(file, **options)[0]).strip()

    def segments(self, file, **options):
        result = self.generate(file, return_timestamps=True, return_segments=True, **options)
        return [
            (round(float(one["start"]), 2), round(float(one["end"]), 2), self.decode(one["tokens"]))
            for one in result["segments"][0]
        ]
