"""A checkpoint's settings and the flags that change them, against sentence-transformers."""

import json
import shutil
import subprocess

import pytest
import torch
from support.checkpoints import copy_checkpoint, edit_json, write_checkpoint
from support.pooling import ENCODER, pooled, scored, write_dense, write_modules, write_pooler
from support.server import serve
from torch.nn.functional import normalize

TEXTS = ["The Heron WAITS", "moss", "The tide ran north, then south, then east and west. " * 9]
WIDTH = ENCODER["hidden_size"]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    folders = [write_pooler(tmp_path_factory.mktemp("base"), "bert", n) for n in (None, 1, 3)]
    for folder in folders:
        names = ["input_ids", "token_type_ids", "attention_mask"]
        settings = {"pad_token": "<|turn|>", "model_input_names": names}
        edit_json(folder / "tokenizer_config.json", ["chat_template"], **settings)
    return dict(zip((None, 1, 3), folders, strict=True))


@pytest.fixture
def folder(bases, tmp_path):
    return copy_checkpoint(bases[None], tmp_path / "model")


@pytest.fixture
def start(build_dir):
    basics = ["--device", "cpu", "--dtype", "float32", "--threads", 1]
    return lambda folder, *flags: serve(build_dir, folder, *basics, *flags)


@pytest.fixture
def refusal(start):
    def refusal(folder, *flags):
        with pytest.raises(RuntimeError) as fault, start(folder, *flags):
            pass
        return str(fault.value).splitlines()[-1]

    return refusal


def assert_close(ours, theirs):
    torch.testing.assert_close(torch.tensor(ours), torch.as_tensor(theirs), atol=1e-4, rtol=0)


def load(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu").float()


@pytest.mark.parametrize("mode", ["cls", "mean", "lasttoken"])
def test_the_older_and_the_newer_files(start, folder, tmp_path, mode):
    write_modules(folder, mode, "Dense", "Dense", max_seq_length=40, do_lower_case=mode == "cls")
    edit_json(folder / "1_Pooling/config.json", word_embedding_dimension=WIDTH)
    write_dense(folder / "2_Dense", WIDTH, 50)
    weight, _ = write_dense(folder / "3_Dense", 50, 20)
    (folder / "3_Dense/model.safetensors").unlink()
    torch.save({"linear.weight": weight}, folder / "3_Dense/pytorch_model.bin")
    gelu = "torch.nn.modules.activation.GELU"
    edit_json(folder / "3_Dense/config.json", bias=False, activation_function=gelu)
    model = load(folder)
    model.save(str(tmp_path / "newer"), create_model_card=False)
    assert "pooling_mode" in json.loads((tmp_path / "newer/1_Pooling/config.json").read_text())
    for each in (folder, tmp_path / "newer"):
        with start(each) as server:
            assert_close(pooled(server, TEXTS, truncate_prompt_tokens=-1), model.encode(TEXTS))


def test_a_cross_encoder_keeps_its_activation(start, bases, tmp_path):
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(str(bases[1]), activation_fn=torch.nn.Identity(), max_length=30).float()
    model.save(str(tmp_path), create_model_card=False)
    with start(tmp_path) as server:
        ours = scored(server, TEXTS[0], TEXTS, truncate_prompt_tokens=-1)
    assert_close(ours, model.predict([(TEXTS[0], text) for text in TEXTS]))


@pytest.mark.parametrize(
    ("flags", "activation"),
    [
        ("--hf-overrides.problem_type regression", lambda x: x),
        ("--hf-overrides.problem_type multi_label_classification", torch.sigmoid),
        ("--hf-overrides.sentence_transformers.activation_fn torch.nn.Sigmoid", torch.sigmoid),
        ("--pooler-config.use_activation false", lambda x: x),
        ("--pooler-config.logit_sigma 2", lambda x: (x / 2).softmax(1)),
    ],
)
def test_the_activation_of_a_classifier(start, bases, flags, activation):
    with start(bases[3], *flags.split()) as server:
        ours = pooled(server, TEXTS)
    with start(bases[3]) as server:
        assert_close(ours, activation(torch.tensor(pooled(server, TEXTS, use_activation=False))))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--runner pooling", lambda x: normalize(x[-1], dim=0)),
        (
            "--convert embed --pooler-config.pooling_type MEAN",
            lambda x: normalize(x.mean(0), dim=0),
        ),
        ("--task embed --override-pooler-config.normalize false", lambda x: x[-1]),
        ("--runner pooling --pooler-config.pooling_type ALL", lambda x: normalize(x, dim=1)),
        (
            "--task embed --hf-overrides.is_matryoshka true --pooler-config.dimensions 7",
            lambda x: normalize(x[-1, :7], dim=0),
        ),
    ],
)
@torch.no_grad()
def test_flags_make_a_language_model_pool(start, small_model, flags, expected):
    from transformers import AutoModel

    tokens = list(range(3, 40))
    model = AutoModel.from_pretrained(small_model, dtype=torch.float32)
    with start(small_model, *flags.split()) as server:
        assert_close(pooled(server, tokens)[0], expected(model(torch.tensor([tokens]))[0][0]))


@torch.no_grad()
def test_tokens_as_classes(start, small_model):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    words, tokens = ["z", "a", "m"], list(range(3, 40))
    ids = AutoTokenizer.from_pretrained(small_model).convert_tokens_to_ids(words)
    model = AutoModelForCausalLM.from_pretrained(small_model, dtype=torch.float32)
    overrides = json.dumps({"classifier_from_token": words, "method": "no_post_processing"})
    with start(small_model, "--convert", "classify", "--hf-overrides", overrides) as server:
        expected = model(torch.tensor([tokens])).logits[:, -1, ids].softmax(1)
        assert_close(pooled(server, tokens), expected)


def test_a_vector_that_is_not_finite_is_an_error(start, folder):
    from safetensors.torch import save_file

    write_modules(folder, "mean", "Dense")
    weight, bias = write_dense(folder / "2_Dense", WIDTH, 8)
    tensors = {"linear.weight": weight, "linear.bias": bias * torch.inf}
    save_file(tensors, folder / "2_Dense/model.safetensors")
    edit_json(folder / "2_Dense/config.json", activation_function="torch.nn.Identity")
    with start(folder) as server:
        reply = server.post("/v1/embeddings", input="a")
    assert reply.status_code == 500 and "not finite" in reply.text


def test_a_flag_makes_an_embedder_generate(start, tmp_path):
    write_modules(write_checkpoint(tmp_path), "max")
    with start(tmp_path, "--runner", "generate") as server:
        assert server.post("/v1/completions", prompt="a", max_tokens=1).status_code == 200
        for path in ("/v1/embeddings", "/pooling", "/classify", "/score", "/v2/rerank"):
            assert server.post(path, input="a").status_code == 404


def test_a_benchmark_that_generates_refuses_an_embedder(build_dir, folder):
    command = [build_dir / "quire", "bench", "latency", "--model", folder, "--device", "cpu"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "gives vectors" in result.stderr


def test_the_log_says_how_the_model_pools(start, folder, bases):
    def log(folder, *flags):
        with start(folder, *flags) as server:
            return server.log()

    bare = log(folder)
    assert "type: CLS, by default. Activation: unit length, by default" in bare
    assert "set --pooler-config.pooling_type" in bare
    write_modules(folder, "mean")
    for text, line in [
        (log(folder), "MEAN, from modules.json. Activation: none, from modules.json"),
        (log(folder, "--pooler-config.pooling_type", "CLS"), "CLS, from --pooler-config."),
        (log(bases[1]), "CLS, by default. Activation: sigmoid, by default"),
    ]:
        assert line in text and "set --pooler-config" not in text


def test_a_cached_copy_that_lacks_its_modules(start, refusal, bases, tmp_path):
    commit = "a" * 40
    (tmp_path / "snapshots").mkdir()
    folder = copy_checkpoint(bases[None], tmp_path / "snapshots" / commit)
    listing = {"format_version": 1, "files": {"modules.json": {"size": 9, "blob_id": "b" * 40}}}
    (tmp_path / "trees").mkdir()
    (tmp_path / f"trees/{commit}.json").write_text(json.dumps(listing))
    assert "lacks the model's modules.json" in refusal(folder)
    with start(folder, "--pooler-config.pooling_type", "MEAN") as server:
        assert "MEAN, from --pooler-config" in server.log()


def test_a_default_prompt_is_not_passed_over_in_silence(start, folder):
    write_modules(folder, "mean")
    settings = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    with start(folder) as server:
        assert 'puts "query: " before each text' in server.log()


def test_nor_are_other_habits(start, folder):
    write_modules(folder, "mean")
    edit_json(folder / "1_Pooling/config.json", include_prompt=False)
    edit_json(folder / "config.json", auto_map={"AutoModel": "own.Model"})
    (folder / "config_sentence_transformers.json").write_text('{"similarity_fn_name": "dot"}')
    with start(folder) as server:
        for words in ("out of the pooling", "code of its own", 'vectors by "dot"'):
            assert words in server.log()


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling_mode_max_tokens"),
        ("1_Pooling/config.json", {"pooling_mode_cls_token": True}, "only one of"),
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "weightedmean"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "only one of"),
        ("1_Pooling/config.json", None, "1_Pooling/config.json is missing"),
        ("2_Dense/model.safetensors", None, "2_Dense has no weights"),
        ("2_Dense/config.json", {"activation_function": "mine.Tanh"}, "mine.Tanh"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"bias": False}, "2_Dense.linear.bias"),
        ("2_Dense/config.json", {"out_features": 9}, "2_Dense.linear.weight"),
        ("sentence_bert_config.json", {"max_seq_length": 0}, "max_seq_length"),
    ],
)
def test_settings_that_are_refused(refusal, folder, file, changes, message):
    write_modules(folder, "mean", "Dense")
    write_dense(folder / "2_Dense", WIDTH, 8)
    if changes:
        edit_json(folder / file, **changes)
    else:
        (folder / file).unlink()
    assert message in refusal(folder)


def test_modules_that_are_refused(refusal, folder):
    write_modules(folder, "mean", "LayerNorm")
    assert "models.LayerNorm" in refusal(folder)
    write_modules(folder, "mean", "Normalize", "Dense")
    assert "in that order" in refusal(folder)
    shutil.copy(folder / "config.json", folder / "modules.json")
    assert "must be a list of modules" in refusal(folder)


@pytest.mark.parametrize(
    ("encoder", "flags", "message"),
    [
        (True, "--runner generate", "needs a language model"),
        (True, "--convert classify", "classifier.weight"),
        (True, "--pooler-config.dimensions 8", "Matryoshka"),
        (True, "--pooler-config.task classify", "is for a classifier"),
        (True, "--max-model-len 404", "only 403 positions"),
        (False, "--pooler-config.pooling_type CLS", "add --runner pooling"),
        (False, "--runner pooling --convert none", "only with --convert"),
        (False, "--runner generate --convert embed", "contradicts"),
        (False, "--convert classify --hf-overrides.classifier_from_token+ n,y", "method"),
    ],
)
def test_flags_that_are_refused(refusal, bases, small_model, encoder, flags, message):
    assert message in refusal(bases[None] if encoder else small_model, *flags.split())
