"""Teaches a model to write digits: Quire draws answers, and PyTorch learns from the better ones.

It needs torch and transformers.

python examples/rollouts.py [MODEL]
"""

import sys

import torch
from quire import LLM, SamplingParams
from transformers import AutoModelForCausalLM

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
llm = LLM(name, kv_cache_memory_bytes="1G")
policy = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.003)

for step in range(3):
    params = SamplingParams(n=8, max_tokens=6, ignore_eos=True, seed=step)
    (result,) = llm.generate("The answer is", params, use_tqdm=False)
    rewards = torch.tensor([float(sum(map(str.isdigit, one.text))) for one in result.outputs])
    print(f"Step {step}: {rewards.mean():.2f} digits in an answer")

    llm.sleep()  # The trainer may now have the device's memory.
    ids = torch.tensor([result.prompt_token_ids + one.token_ids for one in result.outputs])
    logprobs = policy(ids[:, :-1]).logits.log_softmax(-1).gather(-1, ids[:, 1:, None])
    answers = logprobs[:, len(result.prompt_token_ids) - 1 :].sum((1, 2))
    (-(rewards - rewards.mean()) * answers).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    llm.update_weights(policy.named_parameters())
    llm.wake_up()
