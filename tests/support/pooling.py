"""Small random checkpoints that pool, with sentence-transformers' files in their older form."""

import json
from pathlib import Path

from support.checkpoints import SMALL, write_model

PAD = 2  # RoBERTa gives it no position, and a decoder's classifier skips it at the end.
ENCODER = {
    "vocab_size": 523,
    "hidden_size": 192,
    "intermediate_size": 344,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "max_position_embeddings": 403,
    "pad_token_id": PAD,
}
MODES = {"cls": "cls_token", "mean": "mean_tokens", "lasttoken": "lasttoken", "max": "max_tokens"}


def write_pooler(folder, family, classes=None, **config):
    """A bare model, or with `classes` a sequence classifier, whose tokenizer frames its texts."""
    from tokenizers import Tokenizer, processors
    from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

    sizes = SMALL if family == "qwen3" else ENCODER
    if family.endswith("roberta"):
        config["type_vocab_size"] = 1
    if classes:
        config["id2label"] = {i: f"class {i}" for i in range(classes)}
    loader = AutoModelForSequenceClassification if classes else AutoModel
    write_model(folder, AutoConfig.for_model(family, **sizes | config), loader)

    file = str(Path(folder) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>",
        pair="<s> $A </s> $B:1 </s>:1" if family == "bert" else "<s> $A </s> </s> $B </s>",
        special_tokens=[("<s>", 0), ("</s>", 1)],
    )
    tokenizer.save(file)
    return Path(folder)


def write_modules(folder, mode, *later, **transformer):
    """`later` names the modules after Pooling. The caller fills their folders."""
    names = ["Pooling", *later]
    paths = ["", *(f"{i}_{name}" for i, name in enumerate(names, 1))]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{name}"}
        for i, (name, path) in enumerate(zip(["Transformer", *names], paths, strict=True))
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text(json.dumps(transformer))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    switches = {f"pooling_mode_{key}": name == mode for name, key in MODES.items()}
    (folder / "1_Pooling/config.json").write_text(json.dumps(switches))


def write_dense(folder, inputs, outputs):
    """A Dense module with tanh. Returns its weight and its bias."""
    import torch
    from safetensors.torch import save_file

    folder.mkdir()
    config = {
        "in_features": inputs,
        "out_features": outputs,
        "bias": True,
        "activation_function": "torch.nn.modules.activation.Tanh",
    }
    (folder / "config.json").write_text(json.dumps(config))
    weight = (torch.randn(outputs, inputs) / inputs**0.5).bfloat16()
    bias = torch.randn(outputs).bfloat16()
    save_file({"linear.weight": weight, "linear.bias": bias}, folder / "model.safetensors")
    return weight, bias


def pooled(server, inputs, **fields):
    """What /pooling gives for each input."""
    reply = server.post("/pooling", input=inputs, **fields)
    assert reply.status_code == 200, reply.text
    return [entry["data"] for entry in reply.json()["data"]]


def scored(server, queries, documents, **fields):
    reply = server.post("/score", queries=queries, documents=documents, **fields)
    assert reply.status_code == 200, reply.text
    return [entry["score"] for entry in reply.json()["data"]]
