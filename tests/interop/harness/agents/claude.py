from pathlib import Path

import peers
from harness import Json
from harness.agents.base import Agent
from harness.model_apis.replies import ToolCall


class ClaudeCode(Agent):
    name = "claude"
    key_variable = "ANTHROPIC_API_KEY"
    system_prompt_setting = "systemPromptAppend"
    other_model = "claude-haiku-4-5"

    def build_backend(self, model_url: str, workspace: Path) -> Json:
        program = peers.CLAUDE.path("node_modules/.bin/claude")
        config = {"executablePathOverride": str(program), "baseUrl": model_url, "workingDirectory": str(workspace)}
        return {"plugin": "claude", "config": config | {"apiKey": self.key, "maxRetries": 1}}

    def build_shell_call(self, command: str) -> ToolCall:
        return ToolCall("Bash", {"command": command})

    def build_read_call(self, file: Path) -> ToolCall:
        return ToolCall("Read", {"file_path": str(file)})

    def build_edit_calls(self, file: Path, old: str, new: str) -> list[ToolCall]:
        return [
            self.build_read_call(file),
            ToolCall("Edit", {"file_path": str(file), "old_string": old, "new_string": new}),
        ]

    def build_mcp_call(self, server: str, tool: str, arguments: Json) -> ToolCall:
        return ToolCall(f"mcp__{server}__{tool}", arguments)

    def build_question_call(self, text: str, options: list[str]) -> ToolCall:
        choices = [{"label": option, "description": option} for option in options]
        question = {"question": text, "header": "Choice", "options": choices, "multiSelect": False}
        return ToolCall("AskUserQuestion", {"questions": [question]})


AGENT = ClaudeCode()
