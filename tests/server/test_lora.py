"""Loading, naming and unloading adapters."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hub.mock_hub import NAME, MockHub
from prometheus_client.parser import text_string_to_metric_families
from safetensors.torch import load_file, save_file
from server.helpers import CHAT, COMPLETIONS, chunks, ok, refused, user, wait_for_load, wait_until
from support import quantizers
from support.adapters import lora_flags, write_adapter
from support.checkpoints import copy_checkpoint, edit_json
from support.server import serve

LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
WEIGHTS = "adapter_model.safetensors"
STEM = "base_model.model.model.layers.0.self_attn.q_proj"
DOWN, UP = STEM + ".lora_A.weight", STEM + ".lora_B.weight"


@pytest.fixture(scope="module")
def adapters(small_model, tmp_path_factory):
    names = ["ebb", "flow"]
    return {
        n: write_adapter(small_model, tmp_path_factory.mktemp(n), i) for i, n in enumerate(names)
    }


@pytest.fixture(scope="module")
def start(build_dir, small_model):
    def start(*flags, env=None):
        basics = ["--device", "cpu", "--threads", 1, "--served-model-name", "base"]
        return serve(build_dir, small_model, *basics, *flags, env=env)

    return start


@pytest.fixture(scope="module")
def server(start, adapters):
    flags = lora_flags(adapters, "--enable-prompt-tokens-details", "--enable-sleep-mode")
    with start(
        *flags, env={"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "VLLM_SERVER_DEV_MODE": "1"}
    ) as server:
        yield server


def answer(server, model, **fields):
    basics = {"prompt": [5, 6], "temperature": 0, "logprobs": 0, "ignore_eos": True}
    reply = ok(server.post(COMPLETIONS, model=model, **basics | fields))
    assert reply["model"] == model
    return reply["choices"][0]["logprobs"]["token_logprobs"]


def test_every_protocol_takes_and_gives_the_name(server, adapters):
    cards = {card["id"]: card for card in ok(server.get("/v1/models"))["data"]}
    assert (cards["ebb"]["parent"], cards["ebb"]["root"]) == ("base", str(adapters["ebb"]))
    texts = {}
    for model in ("base", "ebb"):
        fields = {"model": model, "temperature": 0}
        chat = fields | {"messages": user("Tide"), "max_tokens": 16}
        replies = [
            ok(server.post(CHAT, **chat)),
            ok(server.post("/v1/messages", **chat)),
            ok(server.post("/v1/responses", input="Tide", max_output_tokens=16, **fields)),
            *chunks(server.post(CHAT, stream=True, **chat)),
        ]
        assert {reply["model"] for reply in replies} == {model}
        texts[model] = replies[0]["choices"][0]["message"]["content"]
        assert replies[1]["content"][0]["text"] == texts[model]
        assert replies[2]["output"][0]["content"][0]["text"] == texts[model]
    assert texts["base"] != texts["ebb"]
    assert answer(server, "ebb", use_beam_search=True, max_tokens=1) == answer(server, "ebb")[:1]
    ok(server.post("/tokenize", model="ebb", prompt="Tide"))


def test_adapters_share_no_cached_prefix(server):
    def cached(model):
        reply = ok(server.post(COMPLETIONS, model=model, prompt=list(range(60, 100))))
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert list(map(cached, ["base", "ebb", "flow"] * 2)) == [0, 0, 0, 32, 32, 32]


def test_loading_replacing_and_unloading(server, adapters, tmp_path):
    def load(folder, **fields):
        return server.post(LOAD, lora_name="new", lora_path=str(folder), **fields)

    long = {"prompt": list(range(200, 240))}
    assert load(adapters["ebb"]).text == "Success: LoRA adapter 'new' added successfully."
    assert answer(server, "new", **long) == answer(server, "ebb", **long)
    assert "already been loaded" in refused(load(adapters["flow"]), "lora_name")
    assert load(tmp_path, load_inplace=True).status_code == 400
    assert answer(server, "new") == answer(server, "ebb")

    pickled = copy_checkpoint(adapters["flow"], tmp_path)
    torch.save(load_file(pickled / WEIGHTS), pickled / "adapter_model.bin")
    (pickled / WEIGHTS).unlink()
    assert load(pickled, load_inplace=True).status_code == 200
    assert answer(server, "new", **long) == answer(server, "flow", **long)

    assert server.post(UNLOAD, lora_name="new").text.endswith("'new' removed successfully.")
    refused(server.post(UNLOAD, lora_name="new"), "lora_name", 404)
    refused(server.post(COMPLETIONS, model="new", prompt=[5]), "model", 404)
    refused(load(tmp_path / "absent"), "lora_path", 404)
    refused(server.post(LOAD, lora_name="base", lora_path=str(pickled)), "lora_name")


def test_unloading_harms_no_request(server, adapters, tmp_path):
    def names():
        (info,) = [
            f
            for f in text_string_to_metric_families(server.get("/metrics").text)
            if f.name == "vllm:lora_requests_info"
        ]
        (sample,) = info.samples
        return [
            sample.labels[key]
            for key in ("max_lora", "running_lora_adapters", "waiting_lora_adapters")
        ]

    long = {"max_tokens": 1500}
    expected = [answer(server, "ebb", **long), answer(server, "flow")]
    for name, folder in adapters.items():
        copy = copy_checkpoint(folder, tmp_path / name)
        assert server.post(LOAD, lora_name=f'"{name}', lora_path=str(copy)).status_code == 200
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(answer, server, '"ebb', n=8, **long)
        wait_for_load(server, running=8)
        waiting = pool.submit(answer, server, '"flow')
        wait_until(lambda: names() == ["1", '"ebb', '"flow'])
        for name in adapters:
            shutil.rmtree(tmp_path / name)
            assert server.post(UNLOAD, lora_name=f'"{name}').status_code == 200
        assert not running.done()
        assert [running.result(), waiting.result()] == expected
    assert names() == ["1", "", ""]


def test_an_evicted_adapter_is_read_again_unless_it_has_changed(start, adapters, tmp_path):
    own = adapters | {"ebb": copy_checkpoint(adapters["ebb"], tmp_path)}
    with start(*lora_flags(own, "--max-cpu-loras", 1)) as server:
        first = answer(server, "ebb")
        assert answer(server, "flow") != first == answer(server, "ebb")
        answer(server, "flow")
        shutil.copy(adapters["flow"] / WEIGHTS, tmp_path)
        reply = server.post(COMPLETIONS, model="ebb", prompt=[5])
        assert "files have changed" in refused(reply, None, 500)


def test_a_trained_head_is_refused_for_a_quantized_one(build_dir, small_model, tmp_path):
    served, _ = quantizers.write_pair(
        small_model,
        tmp_path,
        quantizers.CompressedTensors("W8A8", "int-quantized"),
        "lm_head",
        None,
    )
    adapter = write_adapter(small_model, tmp_path / "lora", modules_to_save=["lm_head"])
    flags = lora_flags({"a": adapter}, "--device", "cpu")
    with (
        pytest.raises(RuntimeError, match="lm_head.weight would replace"),
        serve(build_dir, served, *flags),
    ):
        pass


def test_adapters_outlast_a_sleep(server):
    before = answer(server, "ebb")
    assert server.post("/sleep").status_code == server.post("/wake_up").status_code == 200
    assert answer(server, "ebb") == before


@pytest.mark.parametrize(
    ("config", "tensors", "words"),
    [
        ({}, {DOWN: torch.ones(8, 169)}, DOWN + " has shape [8, 169]"),
        ({}, {UP: torch.ones(288, 4)}, UP + " has shape [288, 4]"),
        ({}, {DOWN: torch.ones(17, 168), UP: torch.ones(288, 17)}, "--max-lora-rank is 16"),
        ({}, {UP: None}, DOWN + " lacks its other half"),
        ({}, {UP: torch.full((288, 8), torch.nan)}, UP + " holds a number that is not finite"),
        ({}, {UP: torch.ones(288, 8, dtype=torch.int32)}, UP + " is not a matrix of floats"),
        ({}, {n.replace(".0.", ".3."): torch.ones(8, 8) for n in (DOWN, UP)}, "layers.3"),
        ({}, {STEM + ".lora_magnitude_vector": torch.ones(288)}, "lora_magnitude_vector"),
        ({}, {"base_model.model.lm_head.weight": torch.ones(523, 168)}, "lm_head.weight differs"),
        ({}, {"base_model.model.lm_head.weight": torch.ones(530, 168)}, "shape [530, 168]"),
        ({"use_dora": True}, {}, "use_dora"),
        ({"peft_type": "IA3"}, {}, "IA3"),
        ({"init_lora_weights": "pissa"}, {}, "pissa"),
        ({"lora_alpha": "16"}, {}, "lora_alpha"),
        ({"alpha_pattern": {"(": 1}}, {}, "alpha_pattern"),
        ({"alpha_pattern": 5}, {}, "alpha_pattern"),
    ],
)
def test_what_does_not_fit_is_named(server, adapters, tmp_path, config, tensors, words):
    copy_checkpoint(adapters["ebb"], tmp_path)
    edit_json(tmp_path / "adapter_config.json", **config)
    tensors = load_file(adapters["ebb"] / WEIGHTS) | tensors
    save_file({name: one for name, one in tensors.items() if one is not None}, tmp_path / WEIGHTS)
    assert words in refused(server.post(LOAD, lora_name="bad", lora_path=str(tmp_path)), None)
    assert "bad" not in [card["id"] for card in ok(server.get("/v1/models"))["data"]]


def test_the_flags(start, adapters, server, small_model, tmp_path):
    narrow = write_adapter(small_model, tmp_path, target_modules=["up_proj"])
    named = json.dumps({"name": "up", "path": str(narrow), "base_model_name": "elder"})
    with start(
        "--enable-lora", "--lora-target-modules", "up_proj", "--lora-modules", named
    ) as other:
        assert ok(other.get("/v1/models"))["data"][1]["parent"] == "elder"
        assert answer(other, "base") == answer(server, "base") != answer(other, "up")
        assert other.post(LOAD, lora_name="a", lora_path=str(narrow)).status_code == 404
    for flags, words in [
        (lora_flags(adapters, "--lora-target-modules", "q_proj"), "down_proj.*leaves out"),
        (["--enable-lora", "--lora-target-modules", "q_prj"], "q_prj"),
        (lora_flags(adapters)[1:], "needs --enable-lora"),
        (lora_flags({"base": narrow}), "a name of the model itself"),
        (["--enable-lora", "--lora-modules", "ebb"], "NAME=PATH"),
    ]:
        with pytest.raises(RuntimeError, match=words), start(*flags):
            pass


def test_an_adapter_from_the_hub(start, server, adapters, tmp_path):
    files = {file.name: file.read_bytes() for file in adapters["ebb"].iterdir()}
    with MockHub() as hub:
        hub.publish(files | {"tokenizer.json": b"{}", "merged.gguf": b"GGUF"})
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
        with start(*lora_flags({"ebb": NAME}, "--download-dir", tmp_path), env=env) as other:
            assert answer(other, "ebb") == answer(server, "ebb")
        assert hub.files_served() == ["adapter_config.json", WEIGHTS]


def test_the_load_client_spreads_its_requests(build_dir, server):
    command = [
        build_dir / "quire",
        "bench",
        "serve",
        "--base-url",
        server.url,
        "--num-prompts",
        "4",
    ]
    command += [
        "--random-input-len",
        "8",
        "--random-output-len",
        "2",
        "--lora-assignment",
        "round-robin",
    ]
    done = subprocess.run(
        [*command, "--lora-modules", "ebb", "absent"], capture_output=True, text=True
    )
    assert re.search(r"Successful requests: +2 ", done.stdout), done.stdout + done.stderr
