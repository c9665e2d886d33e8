"""Uses each part of the Python layer. A message is a command and its argument. probe.js does the same."""

import json
import random
from dataclasses import dataclass
from typing import Annotated

from a2a_host import (
    Manifest,
    Needs,
    Part,
    Permission,
    Plugin,
    PluginError,
    ProgramNeed,
    Secret,
    SecretNeed,
    Turn,
    export,
    http,
)
from a2a_host.process import Child, run


@dataclass
class Settings:
    url: Annotated[str, "The service"] = "http://service.test"
    api_key: Secret | None = None


@export
class Probe(Plugin[Settings]):
    manifest = Manifest("probe", "0.1.0", "Uses each part of its layer", lifetime="session")
    persistent_child: Child | None = None

    @classmethod
    def needs(cls, settings: Settings) -> Needs:
        return Needs(
            http=[settings.url],
            programs=[ProgramNeed(name) for name in ("cat", "sh", "tr")],
            secrets=[SecretNeed("apiKey", settings.url, variable="PROBE_KEY", optional=True)],
        )

    def execute(self, turn: Turn) -> None:
        command, _, argument = turn.message.text.partition(" ")
        url = self.settings.url
        match command:
            case "shout":
                with Child("tr", "a-z", "A-Z") as child:
                    child.write(http.get(f"{url}/{argument}").successful().read())
                    child.close_stdin()
                    for line in child:
                        turn.text(f"{line}!\n")
            case "get":
                turn.text(http.get(argument).successful().text())
            case "many":
                turn.text(str(sum(len(http.get(f"{url}/poem").text()) for _ in range(int(argument)))))
            case "post":
                headers = {"Authorization": f"Bearer {self.environment.secrets['apiKey']}"}
                response = http.post(f"{url}/events", headers=headers, json="é" * int(argument))
                turn.text(json.dumps([[event.name, event.data] for event in response.events()]))
            case "lines":
                turn.text(json.dumps(list(Child("sh", "-c", argument))))
            case "pipe":
                turn.text(str(len(run("cat", input="é" * int(argument)))))
            case "count":
                turn.text(run("sh", "-c", "wc -c", input="é" * int(argument)))
            case "run":
                turn.text(run("sh", "-c", argument))
            case "keep":
                self.persistent_child = self.persistent_child or Child(
                    "sh", "-c", "i=0; while read x; do echo $((i+=1)); done", keep=True
                )
                self.persistent_child.write("\n")
                turn.text(f"{self.persistent_child.read_line()}")
            case "leave":
                Child("sh", "-c", "echo; exec " + argument).read_line()
            case "ask":
                answer = turn.ask(Permission("rm", {"path": argument}))
                turn.text("allowed" if answer.accepted else f"refused: {answer.message.text}")
            case "recall":
                turn.text(json.dumps([turn.saved_state(), [message.text for message in turn.history(5)]]))
                turn.save_state(argument)
            case "parts":
                turn.sleep(0.001)
                turn.progress("copying")
                turn.trace("tool_start", tool_call_id="1", tool_name="copy", arguments={})
                turn.artifact("copy", *turn.message.parts[1:], Part(data={"task": turn.info.task_id}))
                turn.record_usage("tiny", input=3, output=4)
                turn.conclude("copied")
            case "random":
                turn.text(str(random.random()))
            case "surrogate":
                turn.text("a\ud800b")
            case "mistake":
                turn.text(len(argument))  # type: ignore[arg-type]
            case _:
                raise PluginError("rejected", f"unknown command {command}")
