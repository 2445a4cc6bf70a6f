from dataclasses import dataclass


@dataclass(frozen=True)
class LoRARequest:
    """The adapter is loaded at its first use, from a folder or the Hub."""

    lora_name: str
    lora_int_id: int
    lora_path: str
    base_model_name: str | None = None  # It has no effect.
    load_inplace: bool = False  # Read the files again, once for each call.

    def __post_init__(self) -> None:
        if self.lora_int_id < 1:
            raise ValueError(f"lora_int_id must be 1 or more; got {self.lora_int_id}.")

    @property
    def adapter_id(self) -> int:
        return self.lora_int_id

    @property
    def name(self) -> str:
        return self.lora_name

    @property
    def path(self) -> str:
        return self.lora_path
