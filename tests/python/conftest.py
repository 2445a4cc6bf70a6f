import os
import subprocess
import sys
import textwrap

import pytest
from support.package import PACKAGE_FOLDER

sys.path.insert(0, str(PACKAGE_FOLDER))


@pytest.fixture(scope="session")
def settings():
    return {"device": "cpu", "threads": 1, "dtype": "float32", "kv_cache_memory_bytes": "64M"}


@pytest.fixture(scope="session")
def llm(small_model, settings):
    from quire import LLM

    return LLM(small_model, **settings)


@pytest.fixture(scope="session")
def reference(small_model):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(small_model, dtype=torch.float32)


@pytest.fixture(scope="session")
def tokenizer(small_model):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(small_model)


@pytest.fixture(scope="session")
def python():
    """Starts another Python that can import the package."""

    def start(*arguments):
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(PACKAGE_FOLDER)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


@pytest.fixture(scope="session")
def script(python, small_model, settings):
    """Starts a script that has `llm`, and `endless` parameters."""
    head = f"""
        import os, sys, threading, time
        from quire import LLM, SamplingParams
        llm = LLM({str(small_model)!r}, **{settings!r})
        endless = SamplingParams(max_tokens=2000, ignore_eos=True)
    """
    return lambda body: python("-c", textwrap.dedent(head) + textwrap.dedent(body))
