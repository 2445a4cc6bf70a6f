import pytest
from support.server import serve

SMALL_SERVER = ["--load-format", "dummy", "--device", "cpu", "--threads", 1]


@pytest.fixture
def config(tmp_path):
    file = tmp_path / "serve.yaml"
    file.write_text(
        "enable-prefix-caching: false\nserved-model-name: heron\nenable_prompt_tokens_details: on"
    )
    return file


def model_name(server):
    return server.get("/v1/models").json()["data"][0]["id"]


def cached_on_repeat(server):
    for _ in range(2):
        reply = server.post("/v1/completions", prompt=list(range(5, 205)), max_tokens=1)
    return (reply.json()["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)


@pytest.mark.parametrize("joined", [False, True])
def test_false_in_a_config_file_is_honoured(build_dir, shape, config, joined):
    flags = [f"--config={config}"] if joined else ["--config", config]
    with serve(build_dir, shape, *SMALL_SERVER, *flags) as server:
        assert model_name(server) == "heron"
        assert cached_on_repeat(server) == 0


def test_the_command_line_beats_the_file(build_dir, shape, config):
    flags = ["--served-model-name", "egret", "--enable-prefix-caching", "--config", config]
    with serve(build_dir, f"--model={shape}", *SMALL_SERVER, *flags) as server:
        assert model_name(server) == "egret"
        assert cached_on_repeat(server) > 0
        assert "--model is deprecated" in server.log()


def test_the_clients_talk_to_the_server(build_dir, shape, quire):
    with serve(
        build_dir,
        shape,
        *SMALL_SERVER,
        "--override-generation-config.temperature",
        0,
        env={"VLLM_API_KEY": "sesame"},
    ) as server:
        flags = ["--url", server.url + "/v1", "--max-tokens", 12, "-q", "Kelp"]
        assert "--api-key" in quire("chat", *flags, status=1).stderr
        server.http.headers["Authorization"] = "Bearer sesame"

        reply = server.post("/v1/completions", prompt="Kelp", max_tokens=12).json()
        assert (
            quire("complete", *flags, "--api-key", "sesame").stdout
            == reply["choices"][0]["text"] + "\n"
        )

        messages = [{"role": "user", "content": "Kelp"}]
        reply = server.post("/v1/chat/completions", messages=messages, max_tokens=12).json()
        result = quire("chat", *flags, "--stats", env={"OPENAI_API_KEY": "sesame"})
        assert result.stdout == reply["choices"][0]["message"]["content"] + "\n"
        assert f"({reply['usage']['completion_tokens']} tokens)" in result.stderr


def test_a_wrong_url_gets_advice_and_keeps_its_password(build_dir, shape, quire):
    with serve(build_dir, shape, *SMALL_SERVER) as server:
        url = server.url.replace("://", "://heron:sesame@")
        line = quire("chat", "--url", url, "-q", "Kelp", status=1).stderr
        assert "ends in /v1" in line and "://***@127.0.0.1" in line and "sesame" not in line


def test_the_log_escapes_controls_and_bad_utf8(build_dir, shape):
    with serve(build_dir, shape, *SMALL_SERVER, "--served-model-name", "é\udce9\n\x1b") as server:
        assert r"Serving é\xe9\n\x1b at" in server.log()
