import json
from pathlib import Path

import peers
from harness import Json
from harness.agents.base import Agent
from harness.model_apis.replies import ToolCall


class OpenCode(Agent):
    name = "opencode"
    key_variable = "OPENAI_API_KEY"
    system_prompt_setting = "systemPrompt"
    other_model = "scripted/other-model"
    start_seconds = 10
    retried_statuses = frozenset({429, 500})

    @property
    def program(self) -> str:
        return str(peers.OPENCODE.path("node_modules/opencode-linux-x64/bin/opencode"))

    def build_variables(self, url: str, key: str) -> dict[str, str]:
        """For an OpenCode that the plugin does not configure."""
        models: Json = {"model": {}, "other-model": {}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": key}, "models": models}
        config = {"provider": {"scripted": provider}, "model": "scripted/model", "agent": {"title": {"disable": True}}}
        return {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "OPENCODE_DISABLE_MODELS_FETCH": "1"}

    def build_backend(self, model_url: str, workspace: Path) -> Json:
        config = {"executablePath": self.program, "providerUrl": f"{model_url}/v1", "projectDirectory": str(workspace)}
        return {"plugin": "opencode", "config": config | {"apiKey": self.key, "model": "scripted/model"}}

    def build_shell_call(self, command: str) -> ToolCall:
        return ToolCall("bash", {"command": command})

    def build_read_call(self, file: Path) -> ToolCall:
        return ToolCall("read", {"filePath": str(file)})

    def build_edit_calls(self, file: Path, old: str, new: str) -> list[ToolCall]:
        return [
            self.build_read_call(file),
            ToolCall("edit", {"filePath": str(file), "oldString": old, "newString": new}),
        ]

    def build_mcp_call(self, server: str, tool: str, arguments: Json) -> ToolCall:
        return ToolCall(f"{server}_{tool}", arguments)

    def build_question_call(self, text: str, options: list[str]) -> ToolCall:
        choices = [{"label": option, "description": option} for option in options]
        return ToolCall("question", {"questions": [{"question": text, "header": "Choice", "options": choices}]})


AGENT = OpenCode()
