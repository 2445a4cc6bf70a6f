"""Continues a batch of prompts, and shows how sure the model was.

python examples/generate.py [MODEL]
"""

import math
import sys

from quire import LLM, SamplingParams

llm = LLM(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
prompts = ["The capital of France is", "Water boils at", "def is_even(n):"]

for result in llm.generate(prompts, SamplingParams(temperature=0, max_tokens=12, logprobs=0)):
    output = result.outputs[0]
    mean = (output.cumulative_logprob or 0) / len(output.token_ids)
    print(f"{result.prompt!r} -> {output.text!r} (perplexity {math.exp(-mean):.2f})")
