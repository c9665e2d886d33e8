from dataclasses import dataclass
from typing import Annotated

from a2a_host import Manifest, Needs, Plugin, Turn, export


@dataclass
class Settings:
    """The operator's `config`, where the names are in camelCase."""

    prefix: Annotated[str, "What each answer begins with."] = "You said: "


@export
class Backend(Plugin[Settings]):
    # An instance serves one task. It can also be reused for a session, or for a caller.
    manifest = Manifest(name="my-plugin", version="0.1.0", description="A plugin for a2a-host", lifetime="task")

    @classmethod
    def needs(cls, settings: Settings) -> Needs:
        """Request permissions here: origins, programs, directories and secrets."""
        return Needs()

    def execute(self, turn: Turn) -> None:
        # Each call streams a chunk of the answer.
        turn.text(self.settings.prefix + turn.message.text)
