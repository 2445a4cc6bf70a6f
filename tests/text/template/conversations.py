"""Conversations that reach the branches of real chat templates."""

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "paint",
            "description": "Paints a wall's <b>face</b> & trim.\nCafé colours only.",
            "parameters": {
                "type": "object",
                "properties": {
                    "wall": {"type": "string", "description": "Which.", "enum": ["east", "西"]},
                    "coats": {"type": "integer", "description": "How many.", "default": 2},
                    "Gloss": {"type": "number", "description": "0 to 1.", "minimum": 1e-05},
                    "spots": {"type": "array", "description": "Skip.", "items": {"type": "string"}},
                    "brush": {
                        "type": "object",
                        "description": "A brush.",
                        "properties": {"wide": {"type": "boolean", "description": "Wide?"}},
                        "required": ["wide"],
                    },
                },
                "required": ["wall"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "ring_bell",
            "description": "Rings.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]


def message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(identifier, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": identifier, "type": "function", "function": function}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = message("system", " Answer in 日本語.\n")
USER = message("user", '\u00a0What\'s "ᚠ𓅓🦆é" {{ x }}?\r\n')
ANSWER = message("assistant", "A goose. ")
PAINT = call(
    "call00001",
    "paint",
    {
        "wall": "西 'a'",
        "coats": 2,
        "Gloss": 0.5,
        "spots": ["<x>"],
        "brush": {"wide": True},
        "z": None,
    },
)
RING = call("call00002", "ring_bell", {})
PAINTED = message("tool", '{"done": true}', tool_call_id="call00001", name="paint")
RUNG = message("tool", "Dong.", tool_call_id="call00002", name="ring_bell")

CONVERSATIONS = [
    {"messages": [USER]},
    {"messages": [SYSTEM, USER]},
    {"messages": [SYSTEM, USER, ANSWER, USER]},
    {"messages": [USER, ANSWER]},
    {"messages": [USER, USER]},
    {"messages": [message("developer", "Be brief."), message("user", "")]},
    {"messages": [message("system", parts("oak")), message("user", parts("ash ", " elm"))]},
    {"messages": [message("user", [{"type": "image"}, *parts("What is it?")])]},
    {"messages": [USER, message("assistant", "<think>\nHm.\n</think>\n\nYes."), USER]},
    {"messages": [USER, message("assistant", "Yes.", reasoning="Hm."), USER, ANSWER]},
    {"messages": [USER], "enable_thinking": False, "reasoning_effort": "low"},
    {"messages": [USER], "enable_thinking": True, "thinking": True},
    {"messages": [USER], "documents": [{"title": "Geese", "text": "They honk."}]},
    {"messages": [USER], "tools": []},
    {"messages": [USER], "tools": TOOLS},
    {"messages": [SYSTEM, USER], "tools": TOOLS},
    {"messages": [USER, message("assistant", None, tool_calls=[PAINT]), PAINTED], "tools": TOOLS},
    {"messages": [USER, message("assistant", "", tool_calls=[RING]), RUNG], "tools": TOOLS},
    {
        "messages": [
            SYSTEM,
            USER,
            message("assistant", "Both.", tool_calls=[PAINT, RING], reasoning_content="Two."),
            PAINTED,
            RUNG,
            ANSWER,
            USER,
        ],
        "tools": TOOLS,
    },
    {
        "messages": [
            USER,
            message("assistant", "", tool_calls=[call("call00001", "paint", '{"wall": "east"}')]),
            PAINTED,
        ],
        "tools": TOOLS,
    },
]

ENDINGS = [{}, {"add_generation_prompt": True}, {"continue_final_message": True}]
