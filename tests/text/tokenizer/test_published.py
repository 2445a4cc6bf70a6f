"""Folders from the Hub, as they are published, against transformers' AutoTokenizer."""

import time
import unicodedata

import pytest
from text.tokenizer.probe import assert_same_as_auto_tokenizer
from transformers import AutoTokenizer

from text.tokenizer import families, samples

# Runs have several spellings of the same score, and the graphemes test SentencePiece's rules.
HARD = [
    *(f"{word}{run * n}" for word in ("", "so") for run in ".0!a-" for n in (5, 7, 11, 19, 23)),
    "ª\u0301 ﬁ\u0301 ｶﾞ \u00a0\u0301 \r\n\u0600 a \u0600① 🇳🇿🇳 \x01\u0301",
    "I do not know , it ' s n't . ",
]


@pytest.mark.parametrize("family", ["gpt2", "roberta", *families.ENCODERS])
def test_a_published_folder(family_folder, open_probe, family):
    folder = family_folder(family)
    probe, reference = open_probe(folder), AutoTokenizer.from_pretrained(folder)
    assert probe.size == len(reference)
    texts = samples.texts(9, 100, list(reference.get_added_vocab()))
    decomposable = [c for c in map(chr, range(0x10000)) if unicodedata.decomposition(c)]
    long = ["".join(texts), " ".join(decomposable), "\u0301".join(decomposable)]
    assert_same_as_auto_tokenizer(probe, reference, [*texts, *HARD, *long])

    library = reference.backend_tokenizer
    library.no_truncation()
    texts = samples.texts(10, 1000)
    start = time.thread_time()
    for text in texts:
        library.encode(text)
    theirs = time.thread_time() - start
    assert probe.ask("time_each", texts=texts) < theirs
