"""Which GGUF file a name means, on the Hub and in a folder."""

from pathlib import Path

import pytest
from hub.mock_hub import NAME

PARTS = ["Q8_0/tiny-Q8_0-00001-of-00002.gguf", "Q8_0/tiny-Q8_0-00002-of-00002.gguf"]
OTHERS = """README.md config.json mmproj-F16.gguf tiny-Q4_K_M.gguf tiny-Q6_K.gguf tiny-Q6_K_L.gguf
    tiny.f16.gguf tiny.bf16.gguf tiny-Q4_0.gguf tiny-UD-Q4_0.gguf"""
FILES = {name: name.encode() for name in [*OTHERS.split(), *PARTS]}
CHOICES = {
    ":Q4_K_M": ["tiny-Q4_K_M.gguf"],
    ":q6_k": ["tiny-Q6_K.gguf"],
    ":F16": ["tiny.f16.gguf"],
    ":UD-Q4_0": ["tiny-UD-Q4_0.gguf"],
    ":Q8_0": PARTS,
    "/tiny-Q4_0.gguf": ["tiny-Q4_0.gguf"],
    "/" + PARTS[0]: PARTS,
}


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"GGUF")


@pytest.mark.parametrize("choice", CHOICES)
def test_only_the_chosen_files_are_downloaded(hub, resolve, choice):
    commit = hub.publish(FILES)
    path = resolve(NAME + choice)
    assert path == resolve.folder / "snapshots" / commit / CHOICES[choice][0]
    assert path.read_bytes() == FILES[CHOICES[choice][0]]
    assert resolve(NAME + choice, env={"HF_HUB_OFFLINE": 1}) == path
    assert resolve(NAME + choice, files="text") == path
    assert hub.files_served() == CHOICES[choice]


def test_an_unclear_choice_lists_the_files(hub, resolve):
    assert "no model in GGUF format" in resolve.error(NAME + ":Q4_0")
    assert "no model in GGUF format" in resolve.error(files="gguf")
    hub.publish(FILES)
    for choice, cause in [("", "several"), (":Q2_K", "no GGUF file for Q2_K"), ("/x.gguf", "only")]:
        message = resolve.error(NAME + choice)
        assert all(word in message for word in (cause, "tiny-Q4_K_M.gguf", PARTS[0]))
        assert PARTS[1] not in message and "mmproj" not in message
    assert "models: tiny-Q4_0.gguf, tiny-UD-Q4_0.gguf." in resolve.error(NAME + ":Q4_0")
    hub.publish({PARTS[0]: b"GGUF"})
    assert f"lacks {PARTS[1]}" in resolve.error()
    assert not hub.files_served()


def test_a_lone_model_needs_no_choice(hub, resolve, model_files):
    hub.publish({"config.json": b"{}", "tiny.gguf": b"GGUF", "mmproj.gguf": b"GGUF"})
    assert resolve().name == "tiny.gguf"
    assert hub.files_served() == ["tiny.gguf"]
    hub.publish(model_files | {"tiny.gguf": b"GGUF"})
    assert resolve().is_dir()
    assert resolve(files="gguf").name == "tiny.gguf"


def test_paths(hub, resolve):
    write(resolve.home, ["one/tiny.gguf", "one/config.json", "blob"])
    write(resolve.home / "many", FILES)
    write(resolve.home / "both", ["tiny.gguf", "model.safetensors"])
    assert resolve("one") == resolve("one/tiny.gguf") == Path("one/tiny.gguf")
    assert resolve("blob") == Path("blob")
    assert resolve("both") == Path("both")
    assert resolve("both", files="gguf") == Path("both/tiny.gguf")
    assert resolve("./many:Q8_0") == Path("many", PARTS[0])
    assert "several GGUF models" in resolve.error("many")
    for path in ("tiny.gguf", "one/other.gguf", "./a/b/tiny.gguf", "/a/b/tiny.gguf"):
        assert f"there is no file '{path}'" in resolve.error(path)
    assert not hub.seen
