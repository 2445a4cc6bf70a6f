"""Small random checkpoints, written by transformers and tokenizers."""

import json
import shutil
from pathlib import Path

# No size is a power of two, so that every kernel meets its edge cases.
SMALL = {
    "vocab_size": 523,
    "hidden_size": 168,
    "intermediate_size": 344,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 48,
    "max_position_embeddings": 2048,
    "bos_token_id": 0,
    "eos_token_id": 1,
}

# The tokenizer is smaller than the model's vocabulary, as in most published models.
TOKENIZER_SIZE = 300

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)

CORPUS = """The lighthouse keeper wrote that the tide ran north, then south, then east and west.
Moss grows on stones beside the rippling rivers, where the heron waits in the rain for the ebb."""


def write_tokenizer(folder, add_bos=False):
    """A byte-level tokenizer in which <s> is 0, </s> is 1 and <|turn|> is 2."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENIZER_SIZE,
        special_tokens=["<s>", "</s>", "<|turn|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    if add_bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 0)]
        )
    tokenizer.save(str(Path(folder) / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": CHAT_TEMPLATE,
    }
    (Path(folder) / "tokenizer_config.json").write_text(json.dumps(settings))


def randomize(model):
    """transformers starts norms at 1 and biases at 0, which would hide a kernel that skips them,
    and its matrices are so small that attention is nearly uniform."""
    import torch

    inputs_first = model.config.model_type in ("gpt2", "gpt_oss")
    buffers = ("e_score_correction_bias", "layer_scalar")
    tensors = [
        *model.named_parameters(),
        *(b for b in model.named_buffers() if b[0].endswith(buffers)),
    ]
    with torch.no_grad():
        for name, tensor in tensors:
            if name.endswith("A_log"):  # From a memory of a few tokens to one of hundreds.
                tensor.uniform_(-5, 0)
            elif name.endswith("bias"):
                tensor.normal_(std=0.3)
            elif tensor.ndim == 1:
                tensor.normal_(mean=1.0, std=0.3)
            elif tensor.ndim > 3 or name.endswith(("conv1.weight", "conv2.weight")):
                tensor.normal_(std=1.5 / tensor[0].numel() ** 0.5)
            else:
                turned = inputs_first and (".c_" in name or ".experts." in name)
                tensor.normal_(std=1.5 / tensor.shape[-2 if turned else -1] ** 0.5)


def write_model(folder, settings, loader=None, dtype="bfloat16", adjust=None, **saving):
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    model = (loader or AutoModelForCausalLM).from_config(settings, dtype=torch.float32)
    randomize(model)
    with torch.no_grad():
        for name, tensor in model.named_parameters() if adjust else ():
            adjust(name, tensor)
    model.to(getattr(torch, dtype)).save_pretrained(folder, **saving)
    write_tokenizer(folder)
    return Path(folder)


def write_checkpoint(folder, family="llama", dtype="bfloat16", shard_size="50GB", **config):
    """Writes a model and a tokenizer. `config` replaces entries of SMALL."""
    from transformers import AutoConfig

    settings = AutoConfig.for_model(family, **(SMALL | config))
    return write_model(folder, settings, dtype=dtype, max_shard_size=shard_size)


def copy_checkpoint(source, folder):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    return Path(folder)


def edit_json(file, remove=(), **changes):
    document = json.loads(Path(file).read_text()) | changes
    Path(file).write_text(json.dumps({k: v for k, v in document.items() if k not in remove}))
