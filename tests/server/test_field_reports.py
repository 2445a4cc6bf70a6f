"""Inputs that have stopped other servers."""

from server.helpers import CHAT, COMPLETIONS, assert_alive, chunks, complete, ok, user
from support.checkpoints import SMALL, edit_json

SIZE = SMALL["vocab_size"]
ROLES = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system turn here') }}"
    "{% endif %}{{ m.content }}{% endfor %}"
)

HAZARDS = [
    (200, {"prompt": "Moss grows on stones.", "echo": True, "max_tokens": 0, "logprobs": 2}),
    (200, {"prompt": "Two, four, six,", "temperature": 0.00003}),
    (200, {"prompt": "Two, four, six,", "temperature": 1, "top_p": 0.00003}),
    (200, {"prompt": "x", "logit_bias": {SIZE - 1: 100}}),
    *((400, {"prompt": prompt}) for prompt in ["", [], [[]], ["fern", ""], [5, SIZE]]),
    (400, {"prompt": "x", "logit_bias": {SIZE: 3}}),
    (400, {"prompt": "x", "structured_outputs": {"json": {"type": "string", "pattern": "(ab"}}}),
    (400, {"messages": [{"role": "system", "content": "x"}], "stream": True}),
    (400, {"messages": [{"role": "tool", "content": "GATTC" * 10_000}]}),
]


def test_a_running_stream_is_untouched(start):
    fields = {"prompt": "Rain", "max_tokens": 1500, "ignore_eos": True, "temperature": 0}
    with start("--chat-template", ROLES) as server:
        url = server.url + COMPLETIONS
        with server.http.stream("POST", url, json=fields | {"stream": True}) as stream:
            for status, hazard in HAZARDS:
                reply = server.post(CHAT if "messages" in hazard else COMPLETIONS, **hazard)
                assert reply.status_code == status, reply.text
            stream.read()
        streamed = "".join(event["choices"][0]["text"] for event in chunks(stream))
        assert streamed == complete(server, **fields)["text"]
        assert_alive(server)


def test_special_tokens_may_be_objects(tiny, start, folder):
    spelled = {"bos_token": "<s>", "eos_token": "</s>"}
    objects = {key: {"__type": "AddedToken", "content": text} for key, text in spelled.items()}
    edit_json(folder / "tokenizer_config.json", **objects)
    with start(folder=folder) as server:
        ours, usual = (ok(s.post("/tokenize", messages=user("Hi"))) for s in (server, tiny))
    assert ours == usual and {0, 1} <= set(ours["tokens"])
