"""What every workload has."""

from abc import ABC, abstractmethod

from bench.client import Client, asking
from bench.reference import check_exchanges
from bench.servers import Settings
from bench.texts import Texts


class Workload(ABC):
    title: str
    unit = "s"
    """Less is better for `s`, and more for anything a second."""
    counts_prompt_tokens = False

    @abstractmethod
    def settings(self) -> Settings: ...

    @abstractmethod
    async def measure(self, client: Client, texts: Texts) -> float: ...

    async def warm_up(self, client: Client) -> None:
        await client.chat(asking("Say a few words about the weather.", "Be brief."), 8)

    def check(self, client: Client) -> None:
        """Raises `Failed` if what `measure` timed was wrong. It runs after the server has ended."""
        check_exchanges(self.settings().model, client.exchanges)
