"""Small tokenizers, trained on the spot, with the pipelines that model families ship."""

import json
import random
from functools import cache

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from text.tokenizer import samples

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN_WORDS = rf"{CONTRACTIONS}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}"
QWEN = QWEN_WORDS + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
LLAMA3 = QWEN_WORDS + r"{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
DEEPSEEK_V3 = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
]
DEEPSEEK_CODER = [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+"]
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)


def part(kind, **fields):
    return {"type": kind, **fields}


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return part("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def replace(old, new, kind="String"):
    return part("Replace", pattern={kind: old}, content=new)


def metaspace(scheme, split=False):
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=split)


def byte_level(add_prefix_space=False, use_regex=False):
    return part(
        "ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=True, use_regex=use_regex
    )


def bert_normalizer(clean=True, chinese=True, strip_accents=None, lowercase=True):
    return part(
        "BertNormalizer",
        clean_text=clean,
        handle_chinese_chars=chinese,
        strip_accents=strip_accents,
        lowercase=lowercase,
    )


def template(*names, ids):
    """`names` are special tokens, or A for the text."""
    single = [
        {"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}}
        for name in names
    ]
    special = {name: {"id": name, "ids": ids[name], "tokens": [name]} for name in ids}
    return part("TemplateProcessing", single=single, pair=single, special_tokens=special)


def add_token(spec, content, **flags):
    taken = len({*spec["model"]["vocab"], *(token["content"] for token in spec["added_tokens"])})
    token = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    token.update(id=spec["model"]["vocab"].get(content, taken), content=content, **flags)
    spec["added_tokens"].append(token)
    return token["id"]


@cache
def _train(pre_tokenizer, alphabet, reserved, affixes):
    empty = json.loads(Tokenizer(models.BPE()).to_str())
    tokenizer = Tokenizer.from_str(json.dumps(empty | {"pre_tokenizer": json.loads(pre_tokenizer)}))
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        limit_alphabet=len(alphabet) or 300,
        initial_alphabet=list(alphabet),
        special_tokens=list(reserved),
        show_progress=False,
        **dict(affixes),
    )
    tokenizer.train_from_iterator(samples.texts(seed=0, count=400), trainer)
    return tokenizer.to_str()


def train(pre_tokenizer, alphabet="", reserved=(), **affixes):
    """The content of a tokenizer.json."""
    trained = _train(json.dumps(pre_tokenizer), alphabet, tuple(reserved), tuple(affixes.items()))
    return json.loads(trained) | {"added_tokens": []}


def _byte_level_family(steps, special, bos=None, plain=(), ignore_merges=False):
    alphabet = "".join(sorted(pre_tokenizers.ByteLevel.alphabet()))
    spec = train(part("Sequence", pretokenizers=[*steps, byte_level()]), alphabet)
    spec["model"]["ignore_merges"] = ignore_merges
    spec["decoder"] = spec["post_processor"] = byte_level(add_prefix_space=True, use_regex=True)
    # No merge makes this word, so only ignore_merges can give it.
    spec["model"]["vocab"].setdefault("Ġegret", len(spec["model"]["vocab"]))
    ids = {content: add_token(spec, content, special=True) for content in special}
    for content in plain:
        add_token(spec, content)
    if bos:
        processors = [spec["post_processor"], template(bos, "A", ids={bos: [ids[bos]]})]
        spec["post_processor"] = part("Sequence", processors=processors)
    return spec


def _byte_fallback_family(special, bos, strips=True):
    reserved = [*special, *(f"<0x{byte:02X}>" for byte in range(256))]
    spec = train(metaspace("always"), reserved=reserved)
    spec["model"].update(byte_fallback=True, fuse_unk=True, unk_token="<unk>")
    ids = {content: add_token(spec, content, special=True) for content in special}
    spec["post_processor"] = template(bos, "A", ids={bos: [ids[bos]]})
    decoders = [replace("▁", " "), part("ByteFallback"), part("Fuse")]
    strip = [part("Strip", content=" ", start=1, stop=0)] if strips else []
    return spec | {"decoder": part("Sequence", decoders=decoders + strip)}


def mistral():
    spec = _byte_fallback_family(["<unk>", "<s>", "</s>"], "<s>")
    return spec | {"pre_tokenizer": metaspace("first")}


def llama2():
    steps = [part("Prepend", prepend="▁"), replace(" ", "▁")]
    return mistral() | {"pre_tokenizer": None, "normalizer": part("Sequence", normalizers=steps)}


def phi3():
    spec = llama2()
    for content in ["<|user|>", "<|assistant|>", "<|end|>"]:
        add_token(spec, content, special=True, rstrip=True)
    return spec


def gemma():
    spec = _byte_fallback_family(["<pad>", "<eos>", "<bos>", "<unk>"], "<bos>", strips=False)
    for content in ["\n", "\n\n", "▁▁", "▁▁▁", "<div", "<start_of_turn>"]:
        add_token(spec, content)
    return spec | {
        "normalizer": replace(" ", "▁"),
        "pre_tokenizer": split(" ", "MergedWithPrevious", kind="String"),
    }


def word_piece():
    """Its vocabulary is that of a BPE model, which will do."""
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    spec = train(part("BertPreTokenizer"), reserved=special, continuing_subword_prefix="##")
    spec["model"] = part(
        "WordPiece",
        vocab=spec["model"]["vocab"],
        unk_token="[UNK]",
        continuing_subword_prefix="##",
        max_input_chars_per_word=100,
    )
    ids = {content: add_token(spec, content, special=True) for content in special}
    return spec | {
        "normalizer": bert_normalizer(),
        "post_processor": part(
            "BertProcessing", cls=["[CLS]", ids["[CLS]"]], sep=["[SEP]", ids["[SEP]"]]
        ),
        "decoder": part("WordPiece", prefix="##", cleanup=True),
    }


def unigram():
    """Mistral's tokens with random scores, whose sums tie or nearly tie in runs of a letter."""
    spec = mistral()
    rng = random.Random(0)
    spellings = [*spec["model"]["vocab"], *("a" * length for length in range(2, 7)), "e"]
    vocab = [[spelling, rng.uniform(-14, -6)] for spelling in spellings]
    return spec | {"model": part("Unigram", vocab=vocab, unk_id=0, byte_fallback=True)}


def llama3():
    special = ["<|begin_of_text|>", "<|start_header_id|>", "<|eot_id|>"]
    return _byte_level_family([split(LLAMA3)], special, bos=special[0], ignore_merges=True)


def qwen():
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    spec = _byte_level_family([split(QWEN)], special, plain=["<think>", "</think>", "<tool_call>"])
    return spec | {"normalizer": part("NFC")}


def deepseek_v3():
    special = ["<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"]
    spec = _byte_level_family([split(pattern) for pattern in DEEPSEEK_V3], special)
    add_token(spec, "<｜User｜>", normalized=True)
    return spec | {"normalizer": part("Sequence", normalizers=[])}


def deepseek_coder():
    steps = [*map(split, DEEPSEEK_CODER), part("Digits", individual_digits=True)]
    spec = _byte_level_family(steps, ["<|EOT|>"])
    add_token(spec, "ö", normalized=True)
    return spec


def mistral_nemo():
    return _byte_level_family([split(TEKKEN)], ["<s>", "[INST]"], bos="<s>", ignore_merges=True)


def phi4():
    spec = _byte_level_family([split(LLAMA3, "Removed", invert=True)], ["<|endoftext|>"])
    add_token(spec, "<|im_sep|>", special=True, lstrip=True, rstrip=True)
    return spec


TRAINED = {
    family.__name__: family
    for family in [
        *[llama2, mistral, phi3, gemma],
        *[llama3, qwen, deepseek_v3, deepseek_coder, mistral_nemo, phi4],
        *[word_piece, unigram],
    ]
}
ON_THE_HUB = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
}
ALL = [*TRAINED, *ON_THE_HUB]
ENCODERS = {
    "bert": "google-bert/bert-base-uncased",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "ms-marco": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "multilingual-minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
