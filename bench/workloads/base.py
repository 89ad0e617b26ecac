"""What every workload has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from bench.client import Client
from bench.reference import check_exchanges
from bench.servers import Settings
from bench.texts import Texts, asking
from dev import models


@dataclass(frozen=True)
class Figure:
    value: float
    notes: dict[str, float] = field(default_factory=dict)
    """Further numbers for the table's cell, each by the format string that describes it."""


class Workload(ABC):
    title: str
    unit = "s"
    rounds = 3
    counts_prompt_tokens = False
    times_the_start = False
    """Each round then has a new server, which is neither filled nor warmed up."""

    def settings(self) -> Settings:
        return Settings(models.chat())

    async def warm_up(self, client: Client) -> None:
        await client.chat(asking("Say a few words about the weather.", "Be brief."), 8)

    @abstractmethod
    async def measure(self, client: Client, texts: Texts) -> Figure: ...

    def check(self, rounds: list[Client]) -> None:
        """Raises `Failed` if what one server answered in these rounds was wrong."""
        exchanges = [exchange for client in rounds for exchange in client.exchanges]
        check_exchanges(self.settings().model, exchanges)

    def ratio(self, ours: float, theirs: float) -> float:
        """How many times as fast the first figure is as the second."""
        return ours / theirs if self.unit.endswith("/s") else theirs / ours
