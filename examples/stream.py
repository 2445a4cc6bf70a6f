"""Prints an answer as it is written, with asyncio.

python examples/stream.py [MODEL]
"""

import asyncio
import sys

from quire import AsyncEngineArgs, AsyncLLM, SamplingParams
from quire.sampling_params import RequestOutputKind


async def main(model: str) -> None:
    engine = AsyncLLM.from_engine_args(AsyncEngineArgs(model=model))
    chat = [{"role": "user", "content": "Which is the longest river in Africa?"}]
    prompt = engine.tokenizer.apply_chat_template(chat, add_generation_prompt=True)
    params = SamplingParams(temperature=0, max_tokens=40, output_kind=RequestOutputKind.DELTA)
    async for result in engine.generate(prompt, params, request_id="river"):
        print(result.outputs[0].text, end="", flush=True)
    print()
    engine.shutdown()


asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"))
