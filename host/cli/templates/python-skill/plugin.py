from a2a_host import Manifest, NoSettings, Plugin, PluginError, Skill, Turn, export

SKILL = Skill(id="my-plugin", name="Word count", description="Counts the words in a text", examples=["How many words?"])


@export
class WordCount(Plugin[NoSettings]):
    manifest = Manifest(name="my-plugin", version="0.1.0", description="A plugin for a2a-host", skills=[SKILL])

    def execute(self, turn: Turn) -> None:
        words = turn.message.text.split()
        if not words:
            raise PluginError("rejected", "Send some text.")
        turn.text(f"Words: {len(words)}")
