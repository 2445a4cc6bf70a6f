"""Images through each protocol: what is cached, where they may come from, and what is refused."""

import base64
import contextlib
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anthropic
import httpx
import pytest
from PIL import Image
from support.checkpoints import CHAT_TEMPLATE, copy_checkpoint
from support.ranks import metric
from support.server import launch, serve
from support.vision import SIGHTS, data_url, file_of, image_part, picture, user

RED, BLUE = file_of(picture(84, 112, 1)), file_of(picture(84, 112, 2))
FLAGS = ["--device", "cpu", "--kv-cache-memory-bytes", "64M"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return SIGHTS["qwen2.5-vl"].write(tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    return tmp_path_factory.mktemp("shelf")


@pytest.fixture(scope="module")
def seer(build_dir, folder, shelf):
    flags = ["--limit-mm-per-prompt.image", 3, "--allowed-local-media-path", shelf]
    flags += ["--enable-prompt-tokens-details", "--served-model-name", "m"]
    env = {"VLLM_MAX_IMAGE_PIXELS": "4000000", "VLLM_ENABLE_RESPONSES_API_STORE": "1"}
    with serve(build_dir, folder, *FLAGS, *flags, env=env) as server:
        yield server


def chat(server, *parts, **fields):
    own = {"max_tokens": 12, "temperature": 0, "logprobs": True} | fields
    return server.post("/v1/chat/completions", messages=[user(*parts)], **own)


def answer(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"][0]["logprobs"]


def refusal(reply):
    assert reply.status_code == 400, reply.text
    return reply.json()["error"]["message"]


def at(url):
    return {"type": "image_url", "image_url": {"url": url}}


def encoded(server):
    return metric(server, "mm_cache_queries_total")[0] - metric(server, "mm_cache_hits_total")[0]


@contextlib.contextmanager
def web_server(release=None):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if release:
                release.wait(30)
            self.send_response(302 if self.path.endswith("?moved") else 200)
            self.send_header("Location", "/a.png")
            self.end_headers()
            self.wfile.write(RED)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/a.png", asked
        finally:
            server.shutdown()


def test_the_same_image_skips_the_encoder_and_another_shares_nothing(seer):
    def cached(reply):
        return (reply.json()["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)

    one, other = (image_part(file_of(picture(280, 280, seed))) for seed in (11, 12))
    before = encoded(seer)
    first = chat(seer, one, "What?")
    assert encoded(seer) == before + 1
    # Other text before it leaves nothing to the prefix cache.
    moved = chat(seer, "Here is a picture.", one, "What?")
    assert (cached(moved), encoded(seer)) == (0, before + 1)
    again = chat(seer, one, "What?")
    assert answer(again) == answer(first)
    assert cached(again) > 100
    second = chat(seer, other, "What?")
    assert (cached(second), encoded(seer)) == (0, before + 2)
    assert answer(second) != answer(first)
    assert answer(chat(seer, one, "What?", cache_salt="tenant")) == answer(first)
    assert encoded(seer) == before + 3


def test_every_protocol_makes_the_same_prompt(seer):
    reply = chat(seer, image_part(RED), "What?").json()
    expected = reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]
    assert (
        seer.post("/tokenize", messages=[user(image_part(RED), "What?")]).json()["count"]
        == expected[1]
    )

    parts = [
        {"type": "input_image", "image_url": data_url(RED), "detail": "auto"},
        {"type": "input_text", "text": "What?"},
    ]
    own = {"model": "m", "max_output_tokens": 12, "temperature": 0}
    response = seer.client.responses.create(input=[{"role": "user", "content": parts}], **own)
    assert (response.output_text, response.usage.input_tokens) == expected
    later = seer.client.responses.create(input="More", previous_response_id=response.id, **own)
    assert later.usage.input_tokens > expected[1]

    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(RED).decode()}
    messages = [user({"type": "image", "source": source}, "What?")]
    client = anthropic.Anthropic(base_url=seer.url, api_key="unused")
    message = client.messages.create(
        model="m", max_tokens=12, extra_body={"temperature": 0}, messages=messages
    )
    assert message.content[0].text == expected[0]
    assert client.messages.count_tokens(model="m", messages=messages).input_tokens == expected[1]

    def result_tokens(*blocks):
        result = {"type": "tool_result", "tool_use_id": "1", "content": list(blocks)}
        return client.messages.count_tokens(model="m", messages=[user(result)]).input_tokens

    assert result_tokens({"type": "image", "source": source}) == result_tokens() + 12 + 2


def test_choices_and_beams_see_the_image(seer):
    def texts(file, **fields):
        reply = chat(seer, image_part(file), n=2, logprobs=False, **fields)
        return [one["message"]["content"] for one in reply.json()["choices"]]

    greedy = chat(seer, image_part(RED)).json()["choices"][0]["message"]["content"]
    assert texts(RED, temperature=1, top_k=1) == [greedy] * 2
    assert texts(RED, use_beam_search=True) != texts(BLUE, use_beam_search=True)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([image_part(RED[:-200])], "messages[0].content[0] cannot be used: the PNG"),
        (
            ["Hi", image_part(file_of(picture(9, 9), "GIF"))],
            "content[1] cannot be used: it is a GIF",
        ),
        ([image_part(file_of(picture(9, 9).resize((3000, 3000))))], "the limit is 4000000"),
        ([image_part(file_of(picture(2, 900)))], "200 times as long"),
        ([image_part(RED)] * 4, "At most 3 image(s)"),
        ([image_part(RED), "<|image_pad|>"], "2 of the placeholder <|image_pad|> for 1"),
        ([at("data:image/png;base64,@@")], "Base64"),
        ([at("gopher://127.0.0.1/a")], "cannot be used"),
        ([{"type": "image_url", "image_url": {}}], "image_url.url must be a string"),
        ([{"type": "video", "video": []}], "frames"),
        (
            [{"type": "video", "video": [data_url(RED), data_url(file_of(picture(9, 9)))]}],
            "differ in size",
        ),
        ([{"type": "input_audio", "input_audio": {}}], "takes no audio"),
    ],
)
def test_refusals(seer, parts, words):
    assert words in refusal(chat(seer, *parts))
    assert answer(chat(seer, image_part(RED)))


def test_limits_of_the_prompt(seer):
    image = image_part(RED)
    assert "cannot be truncated" in refusal(chat(seer, image, truncate_prompt_tokens=5))
    assert "sharpen" in refusal(chat(seer, image, mm_processor_kwargs={"sharpen": 1}))
    huge = {"min_pixels": 2**30, "max_pixels": 2**30}
    assert "the context has room for" in refusal(chat(seer, image, mm_processor_kwargs=huge))
    system = seer.post("/v1/chat/completions", messages=[user(image) | {"role": "system"}])
    assert "in a system message" in refusal(system)


def test_local_files_only_from_the_allowed_folder(seer, shelf, tmp_path):
    (shelf / "a.png").write_bytes(RED)
    (tmp_path / "b.png").write_bytes(RED)
    (shelf / "link.png").symlink_to(tmp_path / "b.png")
    assert answer(chat(seer, at(f"file://{shelf}/a.png"))) == answer(chat(seer, image_part(RED)))
    for path in tmp_path / "b.png", shelf / "link.png":
        assert "--allowed-local-media-path" in refusal(chat(seer, at(f"file://{path}")))


def test_private_addresses_are_refused_by_default(seer):
    with web_server() as (url, asked):
        assert "--allow-private-media-addresses" in refusal(chat(seer, at(url)))
        assert not asked


def test_redirects_can_be_forbidden(build_dir, folder):
    flags = [*FLAGS, "--allow-private-media-addresses"]
    name = "VLLM_MEDIA_URL_ALLOW_REDIRECTS"
    with web_server() as (url, asked):
        with serve(build_dir, folder, *flags, env={name: "0"}) as server:
            assert name in refusal(chat(server, at(url + "?moved")))
            assert asked == ["/a.png?moved"]
            expected = answer(chat(server, at(url)))
        with serve(build_dir, folder, *flags) as server:
            assert answer(chat(server, at(url + "?moved"))) == expected


def test_slow_downloads_hold_up_no_other_request(build_dir, folder):
    flags = ["--allow-private-media-addresses", "--allowed-media-domains", "127.0.0.1"]
    release = threading.Event()
    with (
        serve(build_dir, folder, *FLAGS, *flags, env={"VLLM_IMAGE_FETCH_TIMEOUT": "60"}) as server,
        web_server(release) as (url, asked),
        ThreadPoolExecutor(50) as pool,
    ):
        slow = [pool.submit(chat, server, at(url)) for _ in range(50)]
        deadline = time.monotonic() + 20
        while len(asked) < len(slow) and time.monotonic() < deadline:
            time.sleep(0.02)
        expected = answer(chat(server, image_part(RED)))
        assert len(asked) == len(slow)
        assert not any(one.done() for one in slow)
        release.set()
        assert [answer(one.result()) for one in slow] == [expected] * len(slow)
        assert "--allowed-media-domains" in refusal(
            chat(server, at(url.replace("127.0.0.1", "localhost")))
        )


@pytest.mark.parametrize("route", ["chat/completions", "responses", "messages"])
def test_a_client_that_leaves_ends_its_downloads(build_dir, folder, route):
    release = threading.Event()
    with (
        serve(build_dir, folder, *FLAGS, "--allow-private-media-addresses") as server,
        web_server(release) as (url, asked),
    ):
        body = {
            "chat/completions": {"messages": [user(*[at(url)] * 3)]},
            "responses": {"input": [user(*[{"type": "input_image", "image_url": url}] * 3)]},
            "messages": {
                "max_tokens": 1,
                "messages": [user(*[{"type": "image", "source": {"type": "url", "url": url}}] * 3)],
            },
        }[route]
        with pytest.raises(httpx.ReadTimeout):
            server.http.post(f"{server.url}/v1/{route}", json=body, timeout=0.5)
        time.sleep(0.3)
        release.set()
        time.sleep(0.3)
        assert len(asked) == 1


def test_frames_shrink_as_they_are_decoded(build_dir, folder):
    frames = [data_url(file_of(Image.new("1", (3000, 3000))))] * 24  # 648 MB in all.
    with serve(build_dir, folder, *FLAGS) as server:
        assert answer(chat(server, {"type": "video", "video": frames}))
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        if not server.has_library("san.so"):
            assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 400_000


def test_responses_takes_settings_and_names_its_own_parts(seer):
    def ask(url, **fields):
        image = {"type": "input_image", "image_url": url}
        return seer.post("/v1/responses", input=[user(image)], max_output_tokens=1, **fields)

    def tokens(**fields):
        return ask(data_url(RED), **fields).json()["usage"]["input_tokens"]

    assert tokens(mm_processor_kwargs={"max_pixels": 3136}) == tokens() - 12 + 2
    assert "media_io_kwargs" in refusal(ask(data_url(RED), media_io_kwargs={"video": {}}))
    assert refusal(ask("data:,", instructions="Be brief.")).startswith("input[0].content[0] ")


def test_a_mistyped_setting_stops_the_start(build_dir, folder):
    with launch(build_dir, folder, *FLAGS, "--mm-processor-kwargs.max_pixel", 9) as server:
        assert server.process.wait(60) != 0
        assert "max_pixel" in server.log()


def test_a_whole_image_does_not_wait_for_other_answers(build_dir, tmp_path):
    folder = SIGHTS["gemma3"].write(tmp_path)
    with serve(build_dir, folder, *FLAGS, "--max-num-batched-tokens", 8) as server:
        body = {"prompt": "Moss", "max_tokens": 2000, "ignore_eos": True, "stream": True}
        with server.http.stream("POST", f"{server.url}/v1/completions", json=body) as long:
            next(lines := long.iter_lines())
            assert answer(chat(server, image_part(RED)))
            assert metric(server, "generation_tokens_total")[0] < 2000
            lines.close()


def test_a_template_that_knows_no_parts_gets_the_placeholder(build_dir, folder):
    with serve(build_dir, folder, *FLAGS, "--chat-template", CHAT_TEMPLATE) as server:
        tokens = server.post("/tokenize", messages=[user("a", image_part(RED))]).json()["tokens"]
        text = server.post("/detokenize", tokens=tokens).json()["prompt"]
        assert "a\n<|vision_start|>" + "<|image_pad|>" * 12 + "<|vision_end|></s>" in text


def test_a_model_whose_encoder_is_unused_or_unusable_serves_text(build_dir, folder, seer, tmp_path):
    broken = copy_checkpoint(folder, tmp_path)
    (broken / "processor_config.json").unlink()
    expected = answer(chat(seer, "Moss"))
    for model, flags, reason in (
        (folder, ["--language-model-only"], "for text alone"),
        (broken, [], "has no preprocessor_config.json"),
    ):
        with serve(build_dir, model, *FLAGS, *flags) as server:
            assert answer(chat(server, "Moss")) == expected
            assert reason in refusal(chat(server, image_part(RED)))


def test_a_sleep_forgets_the_features(build_dir, folder):
    with serve(
        build_dir, folder, *FLAGS, "--enable-sleep-mode", env={"VLLM_SERVER_DEV_MODE": "1"}
    ) as server:
        before = answer(chat(server, image_part(RED)))
        assert [server.post(path).status_code for path in ("/sleep", "/wake_up")] == [200] * 2
        assert answer(chat(server, image_part(RED))) == before
        assert encoded(server) == 2
