"""The settings that decide what a model sees."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["stateless", "full", "window", "layered", "adaptive"]
ReasoningReplay = Literal["loop", "always", "never"]


@dataclass(frozen=True, slots=True)
class Policy:
    mode: Mode = "layered"
    system_prompt: str = ""
    max_context_tokens: int = 32_000
    reserved_output_tokens: int = 6_400
    window_size: int = 8
    summary_threshold: int = 16
    window_tokens: int = 0
    first_threshold: int = 0
    """If larger, how many exchanges the first step may wait for, while they are within twice `window_tokens`."""
    summarize: bool = True
    summary_tokens: int = 500
    recall_tokens: int = 1_000
    long_recall_tokens: int = 0
    """If larger, what recall's room may grow to where exchanges are long."""
    memory_tokens: int = 0
    recall_scope: Literal["session", "user"] = "session"
    embedding_model: str | None = None
    summary_instructions: str = ""
    memory_instructions: str = ""
    token_margin: float = 1.0
    replay_reasoning: ReasoningReplay = "loop"

    @property
    def input_budget(self) -> int:
        return self.max_context_tokens - self.reserved_output_tokens

    @property
    def counted_budget(self) -> int:
        """The input budget in our own counts, which leave the model its margin."""
        return int(self.input_budget / self.token_margin)

    @property
    def layered(self) -> bool:
        return self.mode in ("layered", "adaptive")

    @property
    def windowed(self) -> bool:
        return self.layered or self.mode == "window"

    @property
    def summarizes(self) -> bool:
        return self.windowed and self.summarize

    @property
    def recalls(self) -> bool:
        return self.layered and self.recall_tokens > 0

    @property
    def remembers(self) -> bool:
        return self.layered and self.memory_tokens > 0
