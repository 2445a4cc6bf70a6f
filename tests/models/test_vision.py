"""Each family that sees, against transformers, from the image file to logprobs."""

import functools
import io
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from PIL import Image
from support.accuracy import HAS_GPU, TARGETS, compare, start
from support.ranks import metric, on_ranks
from support.vision import (
    SIGHTS,
    SeeingOracle,
    ask_chat,
    data_url,
    file_of,
    image_part,
    picture,
    user,
)

VISION_TARGETS = ["float32", TARGETS[0], *(["cuda"] if HAS_GPU else [])]
QWENS = [name for name in SIGHTS if name.startswith("qwen")]


def turned_photo():
    exif = Image.Exif()
    exif[0x0112] = 6
    return file_of(picture(301, 452, 1), "JPEG", progressive=True, exif=exif)


def clear_drawing():
    image = picture(61, 150, 2)
    image.putalpha(picture(61, 150, 3).convert("L"))
    return file_of(image)


SEVERAL = [
    user("What is this?", image_part(turned_photo()), image_part(clear_drawing()), "And that?"),
    {"role": "assistant", "content": "The tide."},
    user(image_part(file_of(picture(20, 20, 4).convert("L"), "WEBP")), "Now?"),
]


@pytest.fixture(scope="module")
def oracles(tmp_path_factory):
    return functools.cache(
        lambda name: SeeingOracle(SIGHTS[name].write(tmp_path_factory.mktemp(name)))
    )


def check_chat(server, oracle, target, messages, fields=None, **settings):
    compare(
        oracle,
        target,
        [oracle.look(messages, **settings)],
        [ask_chat(server, messages, **(fields or {}))],
    )


@pytest.mark.parametrize("target", VISION_TARGETS)
@pytest.mark.parametrize("family", SIGHTS)
def test_logprobs(build_dir, oracles, family, target):
    oracle = oracles(family)
    with start(build_dir, oracle.folder, target, []) as server:
        check_chat(server, oracle, target, SEVERAL)
        check_chat(server, oracle, target, [user("Moss grows on stones beside the rivers.")])


@pytest.mark.parametrize("target", ["float32", *VISION_TARGETS[2:]])
@pytest.mark.parametrize("family", QWENS)
def test_video_as_frames(build_dir, oracles, family, target):
    oracle = oracles(family)
    files = [file_of(picture(90, 170, seed), "JPEG") for seed in range(7)]
    url = "data:video/jpeg;base64," + ",".join(data_url(file).split(",")[1] for file in files)
    messages = [
        user({"type": "video_url", "video_url": {"url": url}}, image_part(files[0]), "Why?")
    ]
    frames = numpy.stack([Image.open(io.BytesIO(file)) for file in files])
    facts = {"fps": 1.5, "total_num_frames": 7, "frames_indices": list(range(7))}
    fields = {"mm_processor_kwargs": {"fps": 1.5}}
    with start(build_dir, oracle.folder, target, []) as server:
        check_chat(
            server,
            oracle,
            target,
            messages,
            fields,
            videos=[frames],
            video_metadata=[facts],
            do_sample_frames=False,
        )
        listed = [
            user(
                {"type": "video", "video": [data_url(f) for f in files]},
                *messages[0]["content"][1:],
            )
        ]
        assert (
            ask_chat(server, listed, **fields)["tokens"][:-32]
            == ask_chat(server, messages, **fields)["tokens"][:-32]
        )


@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3-vl"])
def test_video_from_a_file(build_dir, oracles, family, tmp_path):
    oracle = oracles(family)
    frames = numpy.stack([picture(64, 96, seed) for seed in range(37)])
    command = "ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 96x64 -r 10 -i -"
    command += f" -c:v ffv1 -pix_fmt bgr0 {tmp_path}/a.mkv"
    subprocess.run(command.split(), input=frames.tobytes(), check=True)
    url = data_url((tmp_path / "a.mkv").read_bytes(), "video/x-matroska")
    messages = [user({"type": "video_url", "video_url": {"url": url}}, "What happens?")]
    facts = {"fps": 10, "total_num_frames": 37}
    with start(build_dir, oracle.folder, "float32", []) as server:
        check_chat(
            server,
            oracle,
            "float32",
            messages,
            videos=[frames],
            video_metadata=[facts],
            do_sample_frames=True,
            fps=2,
        )


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen2.5-vl", {"size": {"shortest_edge": 20_000, "longest_edge": 50_000}}),
        ("gemma3", {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 40}),
        ("smolvlm", {"do_image_splitting": False}),
    ],
)
def test_settings_of_the_processor(build_dir, oracles, family, changes):
    oracle = oracles(family)
    with start(build_dir, oracle.folder, "float32", []) as server:
        check_chat(server, oracle, "float32", SEVERAL, {"mm_processor_kwargs": changes}, **changes)
    with start(
        build_dir, oracle.folder, "float32", ["--mm-processor-kwargs", json.dumps(changes)]
    ) as server:
        check_chat(server, oracle, "float32", SEVERAL, **changes)


@pytest.mark.parametrize("target", ["float32", *VISION_TARGETS[2:]])
@pytest.mark.parametrize("family", ["qwen3-vl", "gemma3"])
def test_on_ranks(build_dir, oracles, family, target):
    oracle = oracles(family)
    with start(build_dir, oracle.folder, target, on_ranks(target, tp=2, pp=2)) as server:
        check_chat(server, oracle, target, SEVERAL)


@pytest.mark.parametrize("target", VISION_TARGETS[1:])
@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3.5", "gemma3"])
def test_no_bit_depends_on_chunks_caches_drafts_or_the_batch(build_dir, oracles, family, target):
    folder = oracles(family).folder
    chats = [[user("Look:", image_part(file_of(picture(120, 200, seed))))] for seed in range(4)]
    chats += [SEVERAL, chats[0], SEVERAL]

    def ask(server, messages):
        return ask_chat(server, messages, prompt_logprobs=None)

    plain = ["--batch-invariant", "--max-num-batched-tokens", 2048, "--no-enable-prefix-caching"]
    with start(build_dir, folder, target, plain) as server:
        alone = [ask(server, one) for one in chats]
    assert alone[0] != alone[1]
    drafts = json.dumps({"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1})
    hard = ["--batch-invariant", "--max-num-batched-tokens", 41, "-sc", drafts]
    with start(build_dir, folder, target, hard) as server, ThreadPoolExecutor(8) as pool:
        for _ in range(2):
            assert list(pool.map(functools.partial(ask, server), chats)) == alone
        assert metric(server, "prefix_cache_hits_total")[0] > 0


def test_real_model(build_dir):
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "*.safetensors"]
    folder = snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=patterns)
    oracle = SeeingOracle(folder)
    messages = [user(image_part(turned_photo()), "Describe the colours.")]
    changes = {"do_image_splitting": False}  # Seventeen tiles take minutes in bf16 on a CPU.
    target = VISION_TARGETS[-1]
    with start(build_dir, folder, target, []) as server:
        fields = {"mm_processor_kwargs": changes, "banned": [49190]}
        check_chat(server, oracle, target, messages, fields, **changes)
        tokens = server.post("/tokenize", messages=messages).json()["tokens"]
        assert tokens == oracle.look(messages)
