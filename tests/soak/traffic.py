"""The kinds of request in the soak. Each raises an exception if its answer is not the right one."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

Json = dict[str, Any]

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
CONTEXT = 512
WALLS = ["north", "south", "east", "west"]
BAD_BODIES = [
    b"{",
    b"[" * 1000,
    b'{"prompt":"\xff"}',
    b'{"prompt":[]}',
    b'{"prompt":[5,1000000]}',
    b'{"prompt":"x","temperature":-1}',
    b'{"prompt":"x","max_tokens":1000000,"stream":true}',
    b'{"prompt":"x","structured_outputs":{"regex":"(ab"}}',
    b'{"prompt":"x","model":"nobody"}',
]


class WrongAnswer(Exception):
    pass


def expect(condition: bool, found: object) -> None:
    if not condition:
        raise WrongAnswer(f"{found!r:.300}")


def known_request(number: int) -> Json:
    """A request that is always the same for its number. Some share the start of their prompts."""
    draw = random.Random(number)
    prompt = [3 + number % 8] * 32 + [draw.randrange(3, 300) for _ in range(draw.randrange(1, 48))]
    return {
        "prompt": prompt,
        "max_tokens": draw.randrange(16, 240),
        "temperature": draw.choice([0, 1]),
        "seed": number,
        "ignore_eos": True,
        "return_token_ids": True,
        "stream": True,
    }


def schema(most_coats: int) -> Json:
    coats = {"type": "integer", "minimum": 1, "maximum": most_coats}
    return {
        "type": "object",
        "properties": {"wall": {"enum": WALLS}, "coats": coats},
        "required": ["wall", "coats"],
        "additionalProperties": False,
    }


class Traffic:
    def __init__(self, session: aiohttp.ClientSession, seed: int) -> None:
        self.session = session
        self.random = random.Random(seed)
        self.counts: Counter[str] = Counter()
        self.open_streams = 0
        self.most_streams = 0
        self.first_results: dict[int, list[int]] = {}

    @asynccontextmanager
    async def post(self, path: str, body: Json) -> AsyncIterator[aiohttp.ClientResponse]:
        async with self.session.post(path, json=body) as reply:
            if reply.status != 200:
                raise WrongAnswer(f"{reply.status} {await reply.text()}")
            yield reply

    async def stream(self, path: str, body: Json) -> list[Json]:
        """The first choice of each event."""
        async with self.post(path, body) as reply:
            self.open_streams += 1
            self.most_streams = max(self.most_streams, self.open_streams)
            try:
                *events, done, rest = (await reply.read()).split(b"\n\n")
            finally:
                self.open_streams -= 1
        expect((done, rest) == (b"data: [DONE]", b""), done)
        return [json.loads(event.removeprefix(b"data: "))["choices"][0] for event in events]

    async def plain(self) -> None:
        """Its tokens must not depend on its neighbours, on the cache or on being preempted."""
        number = self.random.randrange(500)
        body = known_request(number)
        choices = await self.stream(COMPLETIONS, body)
        tokens = [token for choice in choices for token in choice["token_ids"]]
        expect(choices[-1]["finish_reason"] == "length", choices[-1])
        expect(len(tokens) == body["max_tokens"], tokens)
        expect(tokens == self.first_results.setdefault(number, tokens), (number, tokens))

    async def constrained(self) -> None:
        most = self.random.randrange(1, 20)
        body = {"prompt": "Paint", "max_tokens": 100, "stream": True}
        choices = await self.stream(
            COMPLETIONS, body | {"structured_outputs": {"json": schema(most)}}
        )
        self.check_job("".join(choice["text"] for choice in choices), most)

    async def tool_call(self) -> None:
        most = self.random.randrange(1, 20)
        body = {
            "messages": [{"role": "user", "content": "Paint"}],
            "tools": [
                {"type": "function", "function": {"name": "paint", "parameters": schema(most)}}
            ],
            "tool_choice": {"type": "function", "function": {"name": "paint"}},
            "stream": True,
        }
        choices = await self.stream(CHAT, body)
        calls = [call for choice in choices for call in choice["delta"].get("tool_calls", [])]
        expect(bool(calls) and calls[0]["function"]["name"] == "paint", choices)
        self.check_job("".join(call["function"].get("arguments", "") for call in calls), most)

    @staticmethod
    def check_job(text: str, most_coats: int) -> None:
        job = json.loads(text)
        expect(job["wall"] in WALLS and 1 <= job["coats"] <= most_coats, job)

    async def unstreamed(self) -> None:
        body = known_request(self.random.randrange(500)) | {"stream": False, "n": 2}
        async with self.post(COMPLETIONS, body) as reply:
            usage = (await reply.json())["usage"]
        expect(usage["completion_tokens"] == 2 * body["max_tokens"], usage)

    async def leave_waiting(self) -> None:
        body = known_request(self.random.randrange(500)) | {"stream": self.random.random() < 0.5}
        try:
            async with asyncio.timeout(self.random.random()), self.post(COMPLETIONS, body) as reply:
                await reply.read()
        except TimeoutError:
            pass

    async def leave_running(self) -> None:
        body = known_request(self.random.randrange(500)) | {"max_tokens": 400}
        async with self.post(COMPLETIONS, body) as reply:
            await reply.content.readexactly(self.random.randrange(1, 3000))
            reply.close()

    async def bad(self) -> None:
        body, headers = self.random.choice(BAD_BODIES), {"Content-Type": "application/json"}
        async with self.session.post(COMPLETIONS, data=body, headers=headers) as reply:
            error = (await reply.json())["error"]
        expect(reply.status in (400, 404) and error["code"] == reply.status, error)
        await asyncio.sleep(self.random.random() / 2)
