import functools
from collections.abc import Iterable, Sequence
from typing import Any, overload

from quire._core.prompts import as_plain, check_text
from quire._core.values import to_json

_UNSUPPORTED = (
    "max_length",
    "padding",
    "return_assistant_tokens_mask",
    "return_tensors",
    "tokenizer_kwargs",
    "truncation",
)


class Encoding(dict[str, Any]):
    @property
    def input_ids(self) -> Any:
        return self["input_ids"]

    @property
    def attention_mask(self) -> Any:
        return self["attention_mask"]


def _ids(tokens: Any) -> list[int]:
    tokens = as_plain(tokens)
    return [tokens] if isinstance(tokens, int) else list(tokens)


class Tokenizer:
    """The engine's own tokenizer, with the most used parts of transformers' interface."""

    def __init__(self, session: Any, name: str) -> None:
        self._session = session
        self._special: dict[str, str] = session.special_tokens()
        self.name_or_path = name
        self.bos_token = self._special.get("bos_token")
        self.eos_token = self._special.get("eos_token")
        self.pad_token = self._special.get("pad_token")
        self.unk_token = self._special.get("unk_token")

    @property
    def chat_template(self) -> str | None:
        return self._session.chat_template()

    @chat_template.setter
    def chat_template(self, _: str) -> None:
        raise AttributeError("Give chat_template to LLM(), chat() or apply_chat_template().")

    @property
    def model_max_length(self) -> int:
        return self._session.context

    @functools.cached_property
    def _spellings(self) -> list[str]:
        return self._session.spellings()

    @functools.cached_property
    def _vocabulary(self) -> dict[str, int]:
        return {spelling: token for token, spelling in enumerate(self._spellings) if spelling}

    def _id_of(self, spelling: str | None) -> int | None:
        return self._vocabulary.get(spelling or "")

    @property
    def bos_token_id(self) -> int | None:
        return self._id_of(self.bos_token)

    @property
    def eos_token_id(self) -> int | None:
        return self._id_of(self.eos_token)

    @property
    def pad_token_id(self) -> int | None:
        return self._id_of(self.pad_token)

    @property
    def unk_token_id(self) -> int | None:
        return self._id_of(self.unk_token)

    @property
    def all_special_ids(self) -> list[int]:
        return self._session.special_ids()

    @property
    def all_special_tokens(self) -> list[str]:
        return self.convert_ids_to_tokens(self.all_special_ids)

    def __len__(self) -> int:
        return len(self._spellings)

    def get_vocab(self) -> dict[str, int]:
        return dict(self._vocabulary)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._session.encode(check_text(text), add_special_tokens)

    def __call__(self, text: str | Sequence[str], add_special_tokens: bool = True) -> Encoding:
        if isinstance(text, str):
            ids = self.encode(text, add_special_tokens)
            return Encoding(input_ids=ids, attention_mask=[1] * len(ids))
        rows = [self.encode(one, add_special_tokens) for one in text]
        return Encoding(input_ids=rows, attention_mask=[[1] * len(row) for row in rows])

    def tokenize(self, text: str) -> list[str]:
        return self.convert_ids_to_tokens(self.encode(text, add_special_tokens=False))

    def decode(self, token_ids: int | Iterable[int], skip_special_tokens: bool = False) -> str:
        return self._session.decode(_ids(token_ids), skip_special_tokens)

    def batch_decode(
        self, sequences: Iterable[Iterable[int]], skip_special_tokens: bool = False
    ) -> list[str]:
        return [self.decode(one, skip_special_tokens) for one in sequences]

    @overload
    def convert_tokens_to_ids(self, tokens: str) -> int | None: ...
    @overload
    def convert_tokens_to_ids(self, tokens: list[str]) -> list[int | None]: ...
    def convert_tokens_to_ids(self, tokens: str | list[str]) -> Any:
        if isinstance(tokens, str):
            return self._vocabulary.get(tokens, self.unk_token_id)
        return [self.convert_tokens_to_ids(one) for one in tokens]

    @overload
    def convert_ids_to_tokens(self, ids: int) -> str: ...
    @overload
    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]: ...
    def convert_ids_to_tokens(self, ids: int | Iterable[int]) -> Any:
        ids = as_plain(ids)
        spellings = [self._spellings[one] if 0 <= one < len(self) else "" for one in _ids(ids)]
        return spellings[0] if isinstance(ids, int) else spellings

    def convert_tokens_to_string(self, tokens: Iterable[str]) -> str:
        return self.decode(self._vocabulary[one] for one in tokens)

    def apply_chat_template(
        self,
        conversation: Sequence[Any],
        tools: Sequence[Any] | None = None,
        documents: Sequence[Any] | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
        return_dict: bool = False,
        **variables: Any,
    ) -> Any:
        """The text or the token ids of a conversation, or of each in a list."""
        for name in _UNSUPPORTED:
            if variables.pop(name, None):
                raise ValueError(f"{name} is not supported. Use transformers' own tokenizer.")
        fields = {
            "tools": tools,
            "documents": documents,
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "chat_template_kwargs": variables,
        }
        is_batch = bool(conversation) and isinstance(conversation[0], list | tuple)
        texts = [
            self._session.render(to_json(fields | {"messages": messages}))
            for messages in (conversation if is_batch else [conversation])
        ]
        text = texts if is_batch else texts[0]
        if not tokenize:
            return text
        encoding = self(text, add_special_tokens=False)
        return encoding if return_dict else encoding.input_ids
