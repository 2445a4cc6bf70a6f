"""Turns sentences into JSON that always meets a schema.

python examples/extract.py [MODEL]
"""

import json
import sys

from quire import LLM, SamplingParams
from quire.sampling_params import StructuredOutputsParams

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 30},
        "year": {"type": "integer", "minimum": 1000, "maximum": 2100},
    },
    "required": ["city", "year"],
}
SENTENCES = ["The Eiffel Tower opened in Paris in 1889.", "In 1964, Tokyo held the Olympic Games."]

llm = LLM(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
structure = StructuredOutputsParams(json=SCHEMA, disable_any_whitespace=True)
params = SamplingParams(temperature=0, max_tokens=100, structured_outputs=structure)
chats = [
    [{"role": "user", "content": f"Give the city and the year as JSON: {sentence}"}]
    for sentence in SENTENCES
]
for result in llm.chat(chats, params):
    print(json.loads(result.outputs[0].text))
