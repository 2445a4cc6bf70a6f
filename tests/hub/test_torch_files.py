"""Files that torch.save wrote, and damaged and hostile ones, through hub::Checkpoint."""

import collections
import io
import json
import pickle
import random
import subprocess
import zipfile

import pytest
import safetensors.torch
import torch

SINGLE = "pytorch_model.bin"
FLOATS = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
OTHERS = {
    torch.float64: "F64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
    torch.uint16: "U16",
    torch.float8_e4m3fn: "F8_E4M3",
}
both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def saved(state, zipped=True, **options):
    file = io.BytesIO()
    torch.save(state, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def rezipped(archive, change=lambda name, content: content, **options):
    """The archive as Python writes it. `change` drops a member by returning None."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(file, "w", **options) as new:
        new.comment = b"a comment"
        for name in old.namelist():
            if (content := change(name.partition("/")[2], old.read(name))) is not None:
                new.writestr(name, content)
    return file.getvalue()


def with_member(member, content):
    archive = saved({"a": torch.ones(6)})
    return rezipped(archive, lambda name, old: content if name == member else old)


def expected(state):
    def hex_of(tensor):
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
        flat.view(tensor.shape).copy_(tensor.detach())
        return flat.view(torch.uint8).numpy().tobytes().hex()

    return {
        name: [(FLOATS | OTHERS)[tensor.dtype], list(tensor.shape)]
        + ([hex_of(tensor), hex_of(tensor.float())] if tensor.dtype in FLOATS else ["", ""])
        for name, tensor in state.items()
    }


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments, state=None):
        self.recipe = (function, arguments, state)

    def __reduce__(self):
        return self.recipe


def view(offset, shape, strides):
    storage = torch.arange(6.0)._typed_storage()
    return Call(torch._utils._rebuild_tensor, storage, offset, shape, strides)


class Reader:
    def __init__(self, program, scratch):
        self.program = program
        self.scratch = scratch

    def folders(self, folders, piece=1 << 30):
        """For each folder, its tensors as `expected` gives them, or the error."""
        command = [self.program, str(piece), *folders]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout

        def text(digits):
            return bytes.fromhex(digits).decode(errors="replace")

        return [
            text(line) if isinstance(line, str) else {text(name): rest for name, *rest in line}
            for line in map(json.loads, output.splitlines())
        ]

    def files(self, contents, **options):
        folders = [self.scratch / str(number) for number in range(len(contents))]
        for folder, content in zip(folders, contents, strict=True):
            folder.mkdir(exist_ok=True)
            (folder / SINGLE).write_bytes(content)
        results = self.folders(folders, **options)
        for folder, result in zip(folders, results, strict=True):
            assert isinstance(result, dict) or str(folder / SINGLE) in result
        return results


@pytest.fixture
def read(build_dir, tmp_path):
    torch.manual_seed(0)
    return Reader(build_dir / "tests/read_checkpoint", tmp_path)


@both_formats
def test_every_kind_of_entry(read, zipped):
    state = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.BatchNorm1d(5)).state_dict()
    assert state._metadata
    state |= {name: (torch.rand(2, 3) * 9).to(dtype) for dtype, name in (FLOATS | OTHERS).items()}
    state |= {f"many.{i}": torch.randn(2) for i in range(100)}
    fused = torch.randn(9, 4)
    state |= dict(zip("qkv", fused.chunk(3), strict=True))
    state |= {
        "tied": fused,
        "tied again": fused,
        "größe": torch.tensor(1.5),
        "empty": torch.empty(0, 7),
        "position_ids": torch.arange(8).expand(1, -1),
        "parameter": torch.nn.Parameter(torch.randn(3, 2).T),
        "marked parameter": torch.nn.Parameter(torch.randn(2)),
        "marked tensor": torch.randn(2),
    }
    state["marked parameter"].scale = state["marked tensor"].scale = 0.5
    tensors = expected(state)
    state["layer._extra_state"] = None
    files = [saved(state, zipped, pickle_protocol=protocol) for protocol in (2, 3, 4, 5)]
    assert read.files([*files, saved(dict(state), zipped)]) == [tensors] * 5


@both_formats
def test_the_pickles_of_python_2(read, zipped):
    state = Call(collections.OrderedDict, [["a", view(1, (2, 2), (1, 2))]])
    file = saved(state, zipped)
    short = b"X\1\0\0\0a", b"U\1a"  # A str of Python 2.
    file = rezipped(file, lambda _, old: old.replace(*short)) if zipped else file.replace(*short)
    assert read.files([file]) == [expected(torch.load(io.BytesIO(file), weights_only=False))]


@both_formats
def test_random_views_read_in_pieces(read, zipped):
    rng = random.Random(zipped)
    storages = [torch.randn(400_000).to(dtype) for dtype in FLOATS]
    state = {}
    for number in range(200):
        shape = [rng.randint(1, 6) for _ in range(rng.randint(1, 4))]
        strides = [rng.choice([0, 1, 1, 2, 6, 36, 1000, 3001, 19_000]) for _ in shape]
        state[str(number)] = rng.choice(storages).as_strided(shape, strides, rng.randrange(999))
    file, tensors = saved(state, zipped), expected(state)
    for piece in (1, 7, 40, 9999):
        assert read.files([file], piece=piece) == [tensors]


def test_a_large_transposed_matrix(read):
    state = {"a": torch.randn(300, 1500).T}
    file, tensors = saved(state), expected(state)
    for piece in (300 * 32, 100_003, 1 << 30):
        assert read.files([file], piece=piece) == [tensors]


def test_zip64(read, monkeypatch):
    state = {"a": torch.randn(5), "b": torch.randn(40).half(), "c": torch.randn(1)}
    plain = rezipped(saved(state))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 30)  # So that some fields are wide, and some not.
    wide = rezipped(plain)
    assert b"PK\6\6" in wide and b"PK\6\6" not in plain
    assert read.files([plain, wide]) == [expected(state)] * 2


def test_shards_and_the_choice_of_files(read, tmp_path):
    def tensors():
        return read.folders([tmp_path])[0]

    for stray in ("training_args.bin", "optimizer.bin", "optimizer.pt", "pytorch_model_ema.bin"):
        torch.save({"stray": torch.ones(1)}, tmp_path / stray)
    assert "no weights" in tensors()

    state = {"a": torch.randn(2), "b": torch.randn(3)}
    shards = {name: f"pytorch_model-0000{i + 1}-of-00002.bin" for i, name in enumerate(state)}
    (tmp_path / shards["a"]).write_bytes(saved({"a": state["a"]}))
    assert f"{shards['b']} is missing" in tensors()
    (tmp_path / shards["b"]).write_bytes(saved({"b": state["b"]}, zipped=False))
    assert tensors() == expected(state)

    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": shards | {"c": shards["b"]}}))
    assert f"lacks tensor c, which {index.name} puts there" in tensors()
    index.write_text(json.dumps({"weight_map": shards}))
    (tmp_path / "pytorch_model-00001-of-00009.bin").write_bytes(b"junk")
    assert tensors() == expected(state)

    torch.save({"single": torch.ones(1)}, tmp_path / SINGLE)
    assert list(tensors()) == ["single"]
    safetensors.torch.save_file({"safe": torch.ones(1)}, tmp_path / "model.safetensors")
    assert list(tensors()) == ["safe"]


@both_formats
def test_says_what_is_wrong_with_the_content(read, zipped, tmp_path):
    witness = tmp_path / "witness"
    cycle = []
    cycle.append(cycle)
    cases = [
        ({"a": Call(open, str(witness), "w")}, "io.open"),
        (torch.nn.Linear(1, 1), "torch.nn.modules.linear.Linear" if zipped else "torch.nn"),
        ({"a": torch.eye(2).to_sparse()}, "_rebuild_sparse_tensor"),
        (torch.ones(1), "no dict of tensors"),
        ({"model": {"a": torch.ones(1)}}, "entry model: it is not a tensor"),
        ({"a": cycle}, "not a tensor"),
        ({7: torch.ones(1)}, "key is not a string"),
        ({"a" * 600: torch.ones(1)}, "key is not a string"),
        ({"a": torch.ones(2)._neg_view()}, "negated"),
        ({"a": Call(torch.Tensor, state=(1,))}, "only an OrderedDict may have attributes"),
        ({"a": view(1, (6,), (1,))}, "outside its storage"),
        ({"a": view(0, (2, 2), (1, 5))}, "outside its storage"),
        ({"a": view(5, (2,), (-1,))}, "stride is not a size"),
        ({"a": view(2**64, (1,), (1,))}, "offset is not a size"),
        ({"a": view(0, (2, 2), (1,))}, "strides do not fit"),
        ({"a": view(0, (1,) * 99, (1,) * 99)}, "its shape"),
        ({"a": view(0, (2**40,), (0,))}, "more than the whole file"),
        ({"a": view(0, (2**40, 2**40), (0, 0))}, "impossibly large"),
        ({"a": view(0, (5,), (2**62,))}, "impossibly large"),
    ]
    errors = read.files([saved(state, zipped) for state, _ in cases])
    for error, (_, cause) in zip(errors, cases, strict=True):
        assert cause in error
    assert not witness.exists()


def test_says_what_is_wrong_with_the_file(read):
    good = saved({"a": torch.ones(6)})
    cases = [
        (b"", "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (safetensors.torch.save({"a": torch.ones(1)}), "in safetensors format"),
        (bytes(100), "neither a zip archive nor a pickle"),
        (pickle.dumps({"a": 1}), "torch.save did not write it"),
        (rezipped(good, compression=zipfile.ZIP_DEFLATED), "compressed"),
        (with_member("byteorder", b"big"), "little-endian"),
        (with_member("data.pkl", None), "lacks archive/data.pkl"),
        (with_member("data/0", None), "lacks archive/data/0"),
        (with_member("data/0", bytes(20)), "has 20 bytes, but should have 24"),
        (with_member("data.pkl", b"\x8c\2os\x8c\6system\x93"), "asks for os.system"),
        (with_member("data.pkl", b"ios\nsystem\n"), "instruction 0x69"),
        (with_member("data.pkl", b"X\xff\xff\xff\xff"), "too much text"),
        (with_member("data.pkl", b"Nr\xff\xff\xff\xff"), "too large"),
        (with_member("data.pkl", b"h\7"), "no object has this number"),
        (with_member("data.pkl", b"N(\x85"), "a value is missing"),
        (with_member("data.pkl", b"}(Nu."), "a key has no value"),
        (with_member("data.pkl", b"c" + b"a" * 999), "too long"),
        (with_member("data.pkl", b"N" + b"\x85" * 300_000 + b"."), "no dict"),  # Deeply nested.
        (with_member("data.pkl", b"(" * 3_000_000), "instructions"),
    ]
    errors = read.files([file for file, _ in cases])
    for error, (_, cause) in zip(errors, cases, strict=True):
        assert cause in error


@both_formats
def test_notices_truncation(read, zipped):
    whole = saved({"a": torch.ones(3)}, zipped)
    for error in read.files([whole[:-cut] for cut in range(1, len(whole), 7 if zipped else 1)]):
        assert "truncated" in error


@both_formats
def test_no_damage_crashes_or_leads_outside_the_file(read, zipped):
    """The program dies if a tensor that it was given cannot be read."""
    matrix = torch.randn(4, 6)
    state = torch.nn.Linear(2, 2).half().state_dict(keep_vars=True)
    state |= {"b": matrix.T, "c": matrix[1:, ::2], "d": torch.arange(3).to(torch.uint16)}
    whole = saved(state, zipped)
    rng = random.Random(1)
    files = []
    for _ in range(1500):
        damaged = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            at, source = rng.randrange(len(whole)), rng.randrange(len(whole))
            new = rng.choice([rng.randbytes(1), b"\0", b"\xff" * 4, whole[source : source + 6]])
            damaged[at : at + (len(new) if rng.random() < 0.9 else 1)] = new
        files.append(damaged)
    loaded = sum(isinstance(result, dict) for result in read.files(files))
    assert 30 < loaded < 1400
