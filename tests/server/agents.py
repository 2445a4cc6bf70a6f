"""What the tests of Responses and Messages share."""

import json

from server.helpers import CHAT, ok, run_parrot, strict_json
from support.checkpoints import write_tokenizer
from support.server import serve

# The parrot says the last message, or with SHOW all that its template was given. The comment
# tells the server that the model may reason.
TEMPLATE = (
    "{# <think></think> #}"
    "{% if show %}{{ [messages, tools or none, enable_thinking | default(none), "
    "reasoning_effort | default(none)] | tojson }}"
    "{% else %}{{ messages[-1].content }}{% endif %}"
)
SHOW = {"chat_template_kwargs": {"show": True}}
PARSERS = ["--tool-call-parser", "hermes"]

PAINT = {
    "type": "object",
    "properties": {"wall": {"enum": ["east", "west"]}, "coats": {"enum": [1, 2, 3]}},
    "required": ["wall", "coats"],
    "additionalProperties": False,
}
EAST = {"wall": "east", "coats": 2}
CHAT_TOOLS = [
    {"type": "function", "function": {"name": "ring_bell"}},
    {"type": "function", "function": {"name": "paint", "description": "Do.", "parameters": PAINT}},
]


def call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


BUSY_TURN = "<think>Hm, 𓅓.</think>On it." + call("ring_bell", {}) + call("paint", EAST)

# One round of tool use, as chat completions would have it.
CHAT_HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "oak\nash"},
    {
        "role": "assistant",
        "content": "On it.",
        "reasoning": "Hm.",
        "tool_calls": [
            {
                "id": "call_1",
                "type": "function",
                "function": {"name": "paint", "arguments": json.dumps(EAST)},
            }
        ],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": "Done."},
    {"role": "system", "content": "It is late."},
    {"role": "user", "content": "Thanks."},
]


def run_agent_parrot(build_dir, folder, *flags, env=None):
    write_tokenizer(folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return run_parrot(build_dir, folder, *PARSERS, *flags, env=env)


def run_real_agent(build_dir, real_model):
    flags = ["--device", "cpu", "--served-model-name", "real", "--max-model-len", "512"]
    return serve(build_dir, real_model, *flags, "--tool-call-parser", "hermes")


def shown_by_chat(server, messages, **fields):
    reply = ok(server.post(CHAT, messages=messages, **SHOW, **fields))
    return json.loads(reply["choices"][0]["message"]["content"])


def named_events(response):
    """The events of a stream, each of which must be named for its type."""
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    *frames, rest = response.content.decode().split("\n\n")
    assert rest == ""
    events = []
    for frame in frames:
        name, data = frame.splitlines()
        events.append(strict_json(data.removeprefix("data: ")))
        assert name == "event: " + events[-1]["type"]
    return events
