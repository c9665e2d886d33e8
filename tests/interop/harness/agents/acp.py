from pathlib import Path

import peers
from harness import Json
from harness.agents.base import Agent
from harness.model_apis.replies import ToolCall


class GeminiCli(Agent):
    name = "acp"
    key_variable = "GEMINI_API_KEY"
    system_prompt_setting = "systemPrompt"
    other_model = "gemini-2.5-pro"
    start_seconds = 6
    retried_statuses = frozenset({429, 500})
    replies_after_denial = ("Stopped.",)
    unsupported = frozenset({"question"})

    def build_backend(self, model_url: str, workspace: Path) -> Json:
        program = peers.GEMINI.path("node_modules/.bin/gemini")
        config = {"command": str(program), "baseUrl": model_url, "workingDirectory": str(workspace)}
        return {"plugin": "acp", "config": config | {"apiKey": self.key, "model": "gemini-2.5-flash", "maxRetries": 1}}

    def build_shell_call(self, command: str) -> ToolCall:
        return ToolCall("run_shell_command", {"command": command})

    def build_read_call(self, file: Path) -> ToolCall:
        return ToolCall("read_file", {"file_path": str(file)})

    def build_edit_calls(self, file: Path, old: str, new: str) -> list[ToolCall]:
        change = {"file_path": str(file), "instruction": "Correct it.", "old_string": old, "new_string": new}
        return [self.build_read_call(file), ToolCall("replace", change)]

    def build_mcp_call(self, server: str, tool: str, arguments: Json) -> ToolCall:
        return ToolCall(f"mcp_{server}_{tool}", arguments)

    def get_expected_permission(self, call: ToolCall) -> tuple[str, Json]:
        change = f"{call.input['old_string']} => {call.input['new_string']}"
        return "edit", {"title": f"{Path(call.input['file_path']).name}: {change}"}


AGENT = GeminiCli()
