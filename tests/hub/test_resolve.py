import contextlib
import json
import os
import pty
import resource
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
from hub.mock_hub import (
    NAME,
    MockHub,
    answer,
    corrupt,
    cut_after,
    describe,
    redirect_to,
    stall_after,
)
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

OFFLINE = {"HF_HUB_OFFLINE": 1}
SHARD = "a.safetensors"
BUSY = answer(503, Retry_After=0)
MODULE_TEXT = """modules.json sentence_bert_config.json config_sentence_transformers.json
    1_Pooling/config.json 2_Dense/config.json 3_Dense/config.json"""
NEVER_NEEDED = """training_args.bin optimizer.bin optimizer.pt optimizer.safetensors tf_model.h5
    flax_model.msgpack rust_model.ot consolidated-00001-of-00002.safetensors onnx/config.json
    onnx/vocab.txt openvino/openvino_model.bin original/config.json original/model.safetensors
    metal/model.bin checkpoint-500/pytorch_model.bin checkpoint-500/1_Pooling/config.json
    2024_05/config.json"""


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if not f.is_dir()}


def named(names):
    return {name: name.encode() for name in names.split()}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def ranges_asked(hub):
    return [headers["Range"] for headers in hub.requests_for(SHARD)]


def partial_shard(resolve, model_files):
    return resolve.folder / f"blobs/{describe(SHARD, model_files[SHARD])['lfs']['oid']}.incomplete"


def test_downloads_only_what_is_needed_and_only_once(hub, resolve, model_files):
    assert not any("safetensors" in name for name in contents(resolve(files="text")))
    assert contents(resolve()) == model_files
    resolve()
    assert hub.files_served() == sorted(name for name in model_files if model_files[name])


@pytest.mark.parametrize(
    ("text", "weights", "spare"),
    [
        ("vocab.json merges.txt added_tokens.json", "pytorch_model.bin", ""),
        ("vocab.txt", "model.safetensors", "pytorch_model.bin pytorch_model.bin.index.json"),
        ("tokenizer.json", "model.safetensors", "vocab.json merges.txt vocab.txt"),
        ("", "weights.safetensors", "pytorch_model.bin"),
        ("", "pytorch_model.bin", "model.safetensors.index.json"),
        ("", "pytorch_model-00001-of-00002.bin pytorch_model-00002-of-00002.bin", ""),
        (
            MODULE_TEXT + " 0_BERT/config.json",
            "model.safetensors 2_Dense/model.safetensors 3_Dense/pytorch_model.bin",
            "2_Dense/pytorch_model.bin 0_BERT/pytorch_model.bin",
        ),
    ],
)
def test_older_and_embedding_repositories(hub, resolve, text, weights, spare):
    hub.publish(named(f"config.json {text} {weights} {spare} {NEVER_NEEDED}"))
    assert contents(resolve(files="text")) == named(f"config.json {text}")
    assert contents(resolve()) == named(f"config.json {text} {weights}")
    assert resolve(env=OFFLINE).is_dir() and not resolve.log


def test_pytorch_shards_give_way_to_safetensors(hub, resolve, model_files):
    index = json.dumps({"weight_map": {"x": "a.bin", "y": "b.bin"}}).encode()
    old = named("config.json a.bin b.bin") | {"pytorch_model.bin.index.json": index}
    hub.publish(old | named(NEVER_NEEDED))
    assert contents(resolve()) == old
    hub.publish(old | model_files)
    assert contents(resolve()) == model_files


def test_a_repository_with_only_a_vocabulary(hub, resolve):
    hub.publish(named("vocab.json merges.txt"))
    assert contents(resolve(files="text")) == named("vocab.json merges.txt")


@pytest.mark.parametrize("pinned", [False, True])
def test_a_cache_without_the_extra_files_still_serves(hub, resolve, pinned):
    extras = named(f"{MODULE_TEXT} vocab.txt 2_Dense/model.safetensors")
    commit = hub.publish(named("config.json model.safetensors") | extras)
    revision = commit if pinned else "main"
    folder = resolve(revision=revision)
    for name in extras:
        (folder / name).resolve().unlink()
        (folder / name).unlink()
    hub.seen.clear()
    hub.faults["revision"] = [BUSY]
    for env in (OFFLINE, {}):
        assert resolve(revision=revision, env=env) == folder
        assert all(f"lacks {name}" in resolve.log for name in extras)
    assert not hub.files_served()
    assert contents(resolve(revision=revision)) == hub.commits[commit]


def test_huggingface_hub_reads_our_cache(resolve, model_files):
    folder = resolve()
    found = snapshot_download(
        NAME, cache_dir=resolve.cache, local_files_only=True, allow_patterns=list(model_files)
    )
    assert Path(found) == folder
    report = scan_cache_dir(resolve.cache)
    assert not report.warnings
    (repository,) = report.repos
    assert list(repository.refs) == ["main"]
    assert repository.size_on_disk == sum(map(len, model_files.values()))


@pytest.mark.parametrize("with_listing", [True, False])
def test_we_read_the_cache_of_huggingface_hub(hub, resolve, model_files, with_listing):
    options = {"cache_dir": resolve.cache, "endpoint": hub.url, "token": False}
    folder = Path(snapshot_download(NAME, allow_patterns=list(model_files), **options))
    if not with_listing:
        shutil.rmtree(resolve.folder / "trees", ignore_errors=True)
    hub.seen.clear()
    assert resolve(env=OFFLINE) == folder
    assert not hub.seen
    assert resolve() == folder
    assert not hub.files_served()


@pytest.mark.parametrize("with_listing", [True, False])
def test_an_incomplete_snapshot_is_not_used(resolve, model_files, with_listing):
    (resolve() / SHARD).resolve().unlink()
    if not with_listing:
        shutil.rmtree(resolve.folder / "trees")
    assert f"lacks {SHARD}" in resolve.error(env=OFFLINE)
    assert contents(resolve()) == model_files


def test_mends_truncated_weights_and_keeps_an_edited_config(resolve, model_files):
    folder = resolve()
    os.truncate(folder / SHARD, 1000)
    (folder / "config.json").write_bytes(b"{}")
    (next((resolve.folder / "trees").iterdir())).write_text("[")
    assert contents(resolve()) == model_files | {"config.json": b"{}"}


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/7"])
def test_revisions_share_blobs(hub, resolve, model_files, revision):
    resolve()
    commit = hub.publish(model_files | {"config.json": b"{}"}, revision)
    hub.seen.clear()
    assert resolve(revision=revision).name == commit
    assert hub.files_served() == ["config.json"]
    theirs = hf_hub_download(
        NAME, "config.json", revision=revision, cache_dir=resolve.cache, local_files_only=True
    )
    assert Path(theirs).read_bytes() == b"{}"
    hub.seen.clear()
    assert resolve(revision=commit).name == commit
    assert not hub.seen


def test_a_branch_moves_only_to_a_whole_model(hub, resolve, model_files):
    old = resolve()
    commit = hub.publish(model_files | {SHARD: b"retrained"})
    assert resolve(files="text").name == commit
    assert resolve(env=OFFLINE) == old
    hub.faults[SHARD] = [answer(403)]
    assert resolve() == old
    assert "Using the cached copy" in resolve.log
    assert resolve().name == resolve(env=OFFLINE).name == commit


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
        ({"HF_HOME": "", "HF_HUB_ETAG_TIMEOUT": 1500000000}, ".cache/huggingface/hub"),
    ],
)
def test_cache_variables(resolve, env, cache):
    assert resolve(files="text", env=env).parents[2] == resolve.home / cache


def test_shards_download_side_by_side(hub, resolve, model_files):
    both = threading.Barrier(2, timeout=20)
    for shard in (SHARD, "b.safetensors"):
        hub.faults[shard] = [lambda handler: (both.wait(), handler.send_file())]
    assert contents(resolve()) == model_files
    assert not both.broken


def test_retries_and_resumes(hub, resolve, model_files):
    hub.faults["revision"] = [answer(429, Retry_After=0)]
    hub.faults["tree"] = [BUSY]
    hub.faults[SHARD] = [cut_after(1000), BUSY, stall_after(500), cut_after(10, ranges=False)]
    assert contents(resolve(env={"HF_HUB_DOWNLOAD_TIMEOUT": 1})) == model_files
    assert ranges_asked(hub) == [None, "bytes=1000-", "bytes=1000-", "bytes=1500-", "bytes=10-"]


def test_gives_up_on_a_hub_that_keeps_failing(hub, resolve):
    hub.faults[SHARD] = [BUSY] * 100
    assert f"{SHARD}: the Hub answered with status 503" in resolve.error()
    hub.faults["revision"] = [BUSY] * 100
    assert f"cannot reach {hub.url}" in resolve.error()


def test_a_killed_download_resumes(hub, resolve, model_files):
    hub.faults[SHARD] = [stall_after(70_000)]
    partial = partial_shard(resolve, model_files)
    process = resolve.start()
    wait_until(lambda: partial.exists() and partial.stat().st_size == 70_000)
    process.kill()
    resolve.finish(process, status=-9)
    assert contents(next(resolve.folder.glob("snapshots/*"))).items() < model_files.items()
    assert "HF_HUB_OFFLINE" in resolve.error(env=OFFLINE)
    assert contents(resolve()) == model_files
    assert ranges_asked(hub) == [None, "bytes=70000-"]


@pytest.mark.parametrize("length", [10, 300_000, 400_000])
def test_a_damaged_partial_file_is_replaced(resolve, model_files, length):
    resolve(files="text")
    partial_shard(resolve, model_files).write_bytes(bytes(length))
    assert contents(resolve()) == model_files


@pytest.mark.parametrize("name", [SHARD, "config.json"])
def test_wrong_content_never_enters_the_cache(hub, resolve, model_files, name):
    hub.faults[name] = [corrupt, corrupt]
    assert f"{name}: it arrived twice with the wrong checksum" in resolve.error()
    hub.faults[name] = [answer(200, model_files[name] + b"!")]
    assert "more than the" in resolve.error()
    assert not list(resolve.folder.glob(f"snapshots/*/{name}"))
    assert contents(resolve()) == model_files


def test_concurrent_downloads_fetch_each_file_once(hub, resolve, model_files):
    hub.faults[SHARD] = [lambda handler: (time.sleep(0.3), handler.send_file())]
    for process in [resolve.start() for _ in range(4)]:
        assert contents(resolve.finish(process)) == model_files
    assert hub.files_served() == sorted(set(hub.files_served()))


def test_waits_for_the_lock_of_huggingface_hub(hub, resolve, model_files):
    from huggingface_hub.utils import WeakFileLock

    resolve(files="text")
    blob = partial_shard(resolve, model_files).with_suffix("")
    with WeakFileLock(resolve.cache / ".locks" / resolve.folder.name / f"{blob.name}.lock"):
        process = resolve.start()
        assert any(f"Waiting for another download of {SHARD}" in line for line in process.stderr)
        blob.write_bytes(model_files[SHARD])
    assert contents(resolve.finish(process)) == model_files
    assert not hub.requests_for(SHARD)


@pytest.mark.parametrize(
    "fault", [BUSY, stall_after(None), answer(200, b"<html>Sign in</html>"), lambda _: None]
)
def test_falls_back_promptly_to_the_cache(hub, resolve, fault):
    folder = resolve()
    hub.faults["revision"] = [fault] * 9
    start = time.monotonic()
    assert resolve(env={"HF_HUB_ETAG_TIMEOUT": 600}) == folder
    assert time.monotonic() - start < 10
    assert len(hub.faults["revision"]) == 8
    assert "Using the cached copy" in resolve.log


def test_a_read_only_cache(hub, resolve, model_files):
    with tempfile.TemporaryDirectory() as scratch:
        resolve.home = Path(scratch)
        resolve.env["HOME"] = scratch
        resolve.program = shutil.copy(resolve.program, scratch)
        folder = resolve()
        subprocess.run(["chmod", "-R", "a=rX", scratch], check=True)
        reader = {"user": 65534} if os.geteuid() == 0 else {}  # Root may write anywhere.
        assert resolve(**reader) == folder
        assert not resolve.log
        commit = hub.publish(model_files | {SHARD: b"retrained"})
        assert resolve(**reader) == folder
        assert "Permission denied; HF_HOME" in resolve.error(revision=commit, **reader)


def test_a_full_disk(hub, resolve, model_files):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (250_000, 250_000))

    assert f"cannot write {SHARD}" in resolve.error(preexec_fn=limit, restore_signals=False)
    assert contents(resolve()) == model_files

    listing = [describe("config.json", b"{}") | {"size": 2**49}]
    commit = hub.publish({})
    hub.faults["tree"] = [answer(200, json.dumps(listing).encode())]
    assert "free; make room" in resolve.error(files="text", revision=commit)


def test_token_sources(hub, resolve):
    def sent(**env):
        resolve(files="text", env=env)
        return hub.requests_for("revision")[-1]["Authorization"]

    assert sent() is None
    (resolve.cache.parent / "token").write_text("from-file\n")
    assert sent() == "Bearer from-file"
    assert sent(HF_TOKEN="from-variable\r\n") == "Bearer from-variable"
    assert sent(HF_HUB_DISABLE_IMPLICIT_TOKEN=1) is None
    assert "line break" in resolve.error(env={"HF_TOKEN": "a\r\nX-Extra: b"})


def test_the_token_follows_no_redirect_to_another_origin(hub, resolve, model_files):
    with MockHub() as store:
        store.commits = hub.commits
        store.faults[SHARD] = [cut_after(1000)]
        hub.faults[SHARD] = [redirect_to(store.url)] * 2
        hub.faults["b.safetensors"] = [redirect_to(hub.url.replace("127.0.0.1", "localhost"))]
        hub.faults["config.json"] = [redirect_to("")]
        assert contents(resolve(env={"HF_TOKEN": "secret"})) == model_files

    def tokens(server, name):
        return [headers["Authorization"] for headers in server.requests_for(name)]

    assert tokens(store, SHARD) == [None, None]
    assert ranges_asked(store) == [None, "bytes=1000-"]
    assert tokens(hub, "b.safetensors") == ["Bearer secret", None]
    assert tokens(hub, "config.json") == ["Bearer secret"] * 2


def test_a_redirect_cannot_read_a_local_file(hub, resolve, model_files):
    local = resolve.home / "local"
    local.write_bytes(model_files[SHARD])
    hub.faults[SHARD] = [answer(302, Location=local.as_uri())]
    assert '"file"' in resolve.error()


@pytest.mark.parametrize(
    "change",
    [
        {"path": "additional_chat_templates/../../../../../out.jinja"},
        {"oid": "../../../out"},
        {"lfs": {"oid": "../../../out"}},
        {"size": -1},
        {"path": 7},
    ],
)
def test_a_listing_cannot_lead_out_of_the_cache(hub, resolve, change):
    hub.faults["tree"] = [
        answer(200, json.dumps([describe("config.json", b"{}") | change]).encode())
    ]
    assert f"cannot get {NAME}" in resolve.error(files="text")
    assert not list(resolve.home.iterdir())


def test_nor_can_a_commit_an_index_or_a_revision(hub, resolve, model_files):
    hub.faults["revision"] = [answer(200, b'{"sha": "../../../out"}')]
    assert "names no commit" in resolve.error()
    hub.publish(model_files | {"model.safetensors.index.json": b'{"weight_map": {"x": "../out"}}'})
    assert "not a file of the model's folder" in resolve.error()
    assert "not a branch" in resolve.error(revision="../../../out")


def test_messages_about_the_repository(hub, resolve):
    assert "no such folder, and no such model" in resolve.error("models/llama")
    assert "at revision v9: it has no such revision" in resolve.error(revision="v9")
    assert "neither a folder nor in the cache" in resolve.error(env=OFFLINE)
    hub.faults["revision"] = [answer(401)]
    assert "does not accept the token" in resolve.error(env={"HF_TOKEN": "expired"})

    masked = describe(SHARD, b"") | {"lfs": {"oid": "*" * 64}}
    hub.faults["tree"] = [answer(200, json.dumps([masked]).encode())]
    hub.faults["config.json"] = [answer(401, X_Error_Code="GatedRepo")]
    for _ in range(2):
        assert f"gated; accept its terms at {hub.url}/{NAME}, then set HF_TOKEN" in resolve.error()

    hub.publish({"config.json": b"{}", "training_args.bin": b"pickle", "optimizer.bin": b"more"})
    assert "neither model.safetensors nor pytorch_model.bin" in resolve.error()


def test_paths_never_reach_the_hub(hub, resolve):
    (resolve.home / NAME).mkdir(parents=True)
    (resolve.home / "tiny.bin").touch()
    assert resolve() == Path(NAME)
    assert resolve("~/heron") == resolve.home / "heron"
    assert "tiny.bin is a file" in resolve.error("tiny.bin")
    for path in ("./tiny", "/models/tiny", "a/b/c", "tiny/", "my model"):
        assert f"there is no folder '{path}'" in resolve.error(path)
    assert not hub.seen


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxies(hub, resolve, variable):
    with MockHub() as proxy:
        proxy.commits, proxy.refs = hub.commits, hub.refs
        resolve(files="text", env={variable: proxy.url})
        assert proxy.seen and not hub.seen
        resolve(files="text", env={variable: proxy.url, "NO_PROXY": "127.0.0.1"})
        assert hub.seen


def test_certificates(hub, resolve, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with MockHub(tls) as secure:
        secure.commits, secure.refs = hub.commits, hub.refs
        resolve.env["HF_ENDPOINT"] = secure.url
        assert "SSL_CERT_FILE" in resolve.error()
        for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
            resolve(files="text", env={variable: certificate})
            assert "cached copy" not in resolve.log


def test_a_bar_on_a_terminal_only(hub, resolve):
    def slow(handler):
        time.sleep(0.5)
        handler.send_file()

    hub.faults[SHARD] = [slow, slow]
    resolve()
    assert "Downloading 500.0 kB" in resolve.log and "\x1b" not in resolve.log

    shutil.rmtree(resolve.cache)
    screen, terminal = pty.openpty()
    resolve(stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
        while chunk := reader.read(4096):
            shown += chunk
    assert b"% of 500.0 kB" in shown


def test_a_model_that_cannot_run_is_refused_before_its_weights(
    build_dir, hub, resolve, model_files
):
    hub.publish(model_files | {"config.json": b'{"architectures": ["MambaForCausalLM"]}'})
    command = [build_dir / "quire", "serve", NAME, "--host", "127.0.0.1", "--port", "0"]
    result = subprocess.run(command, env=resolve.env, capture_output=True, text=True, timeout=60)
    assert "MambaForCausalLM" in result.stderr
    assert SHARD not in hub.files_served()


def test_a_password_in_the_endpoint_stays_out_of_the_log(resolve):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        line = resolve.error(env={"HF_ENDPOINT": f"http://heron:sesame@{address}"})
    assert f"http://***@{address}" in line and "sesame" not in resolve.log
