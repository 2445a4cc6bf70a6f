import codecs
import contextlib
import gzip
import json
import resource
import signal
import socket
import subprocess

import pytest
from support.checkpoints import copy_checkpoint, write_tokenizer
from support.server import serve

MODEL = ["--load-format", "dummy", "--device", "cpu", "--threads", 1, "--served-model-name", "m"]
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello, heron. é𓅓\u2028"}]


def request(custom_id, url=COMPLETIONS, **fields):
    prompt = {"messages": HELLO} if url == CHAT else {"prompt": f"Tide {custom_id}"}
    body = {"model": "m", "max_tokens": 3, "temperature": 0, "ignore_eos": True} | prompt | fields
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def encode(line):
    return line if isinstance(line, bytes) else json.dumps(line, ensure_ascii=False).encode()


def jsonl(*lines):
    return b"".join(encode(line) + b"\n" for line in lines)


def parse(data):
    *lines, rest = data.split(b"\n")
    assert rest == b"", "the last line is not whole"
    return [json.loads(line) for line in lines]


def answers(results):
    return {r["custom_id"]: r["response"]["body"]["choices"] for r in results}


@pytest.fixture
def batch(quire, shape, tmp_path):
    def run(data, *flags, model=shape):
        source, target = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
        source.write_bytes(data)
        log = quire("run-batch", "-i", source, "-o", target, "--model", model, *MODEL, *flags)
        results = parse(target.read_bytes())
        failed = sum(result["error"] is not None for result in results)
        assert f"{len(results) - failed} answered and {failed} failed" in log.stderr
        assert not log.stdout
        return results

    return run


@pytest.fixture
def start(build_dir, shape):
    @contextlib.contextmanager
    def start(source="-", target="-", **options):
        words = ["run-batch", "-i", source, "-o", target, "--model", shape, *MODEL]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(
            [build_dir / "quire", *map(str, words)], **pipes | options
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


def test_results_are_those_of_the_server(batch, build_dir, shape):
    lines = [
        request("chat", CHAT, logprobs=True),
        request("completion", prompt=["Moss", "Rain"], n=2, temperature=1, seed=4),
        request("beam", use_beam_search=True, n=2),
        request("schema", structured_outputs={"choice": ["ebb", "flood"]}, ignore_eos=False),
    ]
    results = batch(jsonl(*lines))
    with serve(build_dir, shape, *MODEL) as server:
        expected = {line["custom_id"]: server.post(line["url"], **line["body"]) for line in lines}
    assert answers(results) == {key: reply.json()["choices"] for key, reply in expected.items()}
    assert len({result["id"] for result in results}) == len(lines)
    for result in results:
        assert list(result) == ["id", "custom_id", "response", "error"]
        assert list(result["response"]) == ["status_code", "request_id", "body"]
        assert (result["response"]["status_code"], result["error"]) == (200, None)


def test_the_other_protocols_work_too(batch):
    bodies = {
        "/v1/responses": {"input": "Tide", "max_output_tokens": 2},
        "/v1/messages": {"model": "m", "messages": HELLO, "max_tokens": 2},
        "/tokenize": {"prompt": "Tide"},
    }
    results = batch(jsonl(*(request(url, url) | {"body": body} for url, body in bodies.items())))
    replies = {result["custom_id"]: result["response"]["body"] for result in results}
    assert replies["/v1/responses"]["object"] == "response"
    assert replies["/v1/messages"]["type"] == "message"
    assert replies["/tokenize"]["count"] > 0


def test_a_chat_has_one_bos(batch, shape, tmp_path):
    model = copy_checkpoint(shape, tmp_path / "model")
    write_tokenizer(model, add_bos=True)
    lines = [request("chat", CHAT, return_token_ids=True), request("ids", "/tokenize")]
    lines[1]["body"] = {"messages": HELLO}
    replies = {r["custom_id"]: r["response"]["body"] for r in batch(jsonl(*lines), model=model)}
    ids = replies["chat"]["prompt_token_ids"]
    assert ids.count(0) == 1 and ids == replies["ids"]["tokens"]


def test_a_bad_line_gets_its_own_error(batch):
    named = {
        "unknown model": (request("", model="other"), 404, "other"),
        "unknown url": (request("", "/v1/nothing"), 400, "/v1/nothing"),
        "not a generation": (request("", "/health"), 400, "/health"),
        "stream": (request("", stream=True), 400, "stream"),
        "background": (request("", "/v1/responses", background=True), 400, "background"),
        "method": (request("") | {"method": "GET"}, 400, "POST"),
        "no body": (request("") | {"body": None}, 400, "body"),
        "bad value": (request("", top_p=7), 400, "top_p"),
        "too long": (request("", max_tokens=10**6), 400, "maximum context length"),
        7: (request(""), 400, "custom_id must be a string"),
    }
    unreadable = [
        ("cut", encode(request("cut"))[:-9], "not valid JSON"),
        ("nan", request("nan", top_p=float("nan")), "not valid JSON"),
        ("latin", encode(request("latin")).replace(b"Tide", b"mar\xe9e"), "UTF-8"),
        ("nul", encode(request("nul")) + b"\0{}", "NUL"),
        ("huge", request("huge", prompt="x" * (33 << 20)), "32 MiB"),
        (None, b'{"body": {"custom_id": "inner", ', "not valid JSON"),
        (None, b"[1]", "object"),
        (None, b"[" * 10000, "nested"),
        (None, {"method": "POST", "url": CHAT, "body": {}}, "custom_id is missing"),
    ]
    results = batch(
        jsonl(
            request("first"),
            *(line for _, line, _ in unreadable),
            *(line | {"custom_id": key} for key, (line, _, _) in named.items()),
            request("last"),
        )
    )
    assert len(results) == len(named) + len(unreadable) + 2
    assert set(answers(r for r in results if r["error"] is None)) == {"first", "last"}
    by_id = {result["custom_id"]: result for result in results}
    for key, (_, status, words) in named.items():
        response, error = by_id[key]["response"], by_id[key]["error"]["error"]
        assert (response["status_code"], response["body"], error["code"]) == (status, None, status)
        assert words in error["message"]
    errors = [(r["custom_id"], r["error"]["error"]["message"]) for r in results if r["error"]]
    for index, (custom_id, _, words) in enumerate(unreadable):
        found, message = errors[index]
        assert found == custom_id and message.startswith(f"Line {index + 2}: ") and words in message


def test_how_the_file_was_saved_changes_nothing(batch):
    plain = jsonl(request("a"), request("b", CHAT), request("c"))
    expected = answers(batch(plain))
    for data in [
        codecs.BOM_UTF8 + plain.replace(b"\n", b"\r\n"),
        plain.replace(b"\n", b"\r"),
        plain.replace(b"\n", b"\n" + codecs.BOM_UTF8),
        b"\n \t\n" + plain.replace(b"\n", b" \r\n\r\n"),
        plain.rstrip(),
    ]:
        results = batch(data)
        assert len(results) == 3 and answers(results) == expected
    assert batch(b"") == []


def test_lines_are_numbered_as_an_editor_would(batch):
    # One CRLF straddles the end of the 64 KiB that are read first.
    (result,) = batch(b" " * 65535 + b"\r\n\r\n\nbad")
    assert result["error"]["error"]["message"].startswith("Line 4: ")


def test_a_run_without_seeds_repeats(batch):
    data = jsonl(*(request(str(i), prompt="Tide", temperature=1) for i in range(30)))
    first = answers(batch(data))
    assert first == answers(batch(data)) != answers(batch(data, "--seed", 1))


def test_more_choices_than_a_server_would_queue(batch):
    lines = [request(str(i), prompt=[5], max_tokens=1, n=4096 if i < 3 else 1) for i in range(500)]
    tiny = '{"num_hidden_layers": 1, "intermediate_size": 8}'
    results = answers(batch(jsonl(*lines), "--hf-overrides", tiny))
    assert {key: len(choices) for key, choices in results.items()} == {
        line["custom_id"]: line["body"]["n"] for line in lines
    }


def test_a_pipe_gets_each_result_as_it_finishes(start):
    with start() as process:
        process.stdin.write(jsonl(request("slow", max_tokens=300), request("quick", max_tokens=1)))
        process.stdin.flush()
        order = [json.loads(process.stdout.readline())["custom_id"] for _ in range(2)]
        assert order == ["quick", "slow"]
        process.stdin.close()
        assert process.wait(30) == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_whole_lines(start, tmp_path, stop):
    source = tmp_path / "in.jsonl"
    source.write_bytes(jsonl(*(request(str(i)) for i in range(20000))))
    with start(source, bufsize=0) as process:
        first = process.stdout.readline()
        process.send_signal(stop)
        rest, log = process.communicate(timeout=30)
    assert process.returncode == 128 + stop
    assert f"Stopped by {stop.name} after {len(parse(first + rest))} results\n" in log.decode()


def test_a_full_disk_leaves_whole_lines(start, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    target = tmp_path / "out.jsonl"
    with start(target=target, preexec_fn=limit) as process:
        _, log = process.communicate(jsonl(*(request(str(i)) for i in range(50))), timeout=30)
    results = parse(target.read_bytes())
    assert process.returncode == 1 and results
    assert f"after {len(results)} results: cannot write the output file '{target}'" in log.decode()


def test_a_closed_pipe_ends_the_run(start):
    with start() as process:
        process.stdout.close()
        process.stdin.write(jsonl(request("a")))
        process.stdin.flush()
        assert process.wait(30) == 1
        assert b"cannot write standard output" in process.stderr.read()


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("absent", "old", "cannot open the input file 'absent'"),
        (".", "old", "Is a directory"),
        ("in", "absent/out", "cannot open the output file 'absent/out'"),
        ("in", "in", "is also the input"),
        ("in", "link", "is also the input"),
        ("wide", "old", "UTF-16"),
        ("packed", "old", "compressed"),
        ("in", "old", "there is no folder './model'"),
    ],
)
def test_files_are_checked_before_the_model_and_kept(
    quire, tmp_path, monkeypatch, source, target, message
):
    data = jsonl(request("a"))
    files = {
        "in": data,
        "old": b"results\n",
        "wide": data.decode().encode("utf-16"),
        "packed": gzip.compress(data),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to("in")
    monkeypatch.chdir(tmp_path)
    result = quire("run-batch", "-i", source, "-o", target, "--model", "./model", status=1)
    assert message in result.stderr
    assert {name: (tmp_path / name).read_bytes() for name in files} == files


@pytest.mark.parametrize("flag", ["--input-file", "--output-file"])
def test_a_url_is_refused_by_name(quire, shape, flag):
    with socket.create_server(("127.0.0.1", 0)) as store:
        url = f"http://127.0.0.1:{store.getsockname()[1]}/batch?signature=sesame"
        log = quire("run-batch", shape, "-i", "-", "-o", "-", flag, url, status=2).stderr
    assert f"{flag} is a URL" in log and "sesame" not in log
