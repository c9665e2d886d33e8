from pathlib import Path

import peers
from harness import Json
from harness.agents.base import Agent
from harness.model_apis.replies import ToolCall


class Antigravity(Agent):
    name = "antigravity"
    key_variable = "GEMINI_API_KEY"
    system_prompt_setting = "systemInstructions"
    other_model = "gemini-2.5-pro"
    start_seconds = 4
    retried_statuses = frozenset({429})

    def build_backend(self, model_url: str, workspace: Path) -> Json:
        python = peers.ANTIGRAVITY.path("bin/python")
        config = {"pythonPath": str(python), "baseUrl": model_url, "workingDirectory": str(workspace)}
        return {"plugin": "antigravity", "config": config | {"apiKey": self.key, "maxRetries": 1}}

    def build_shell_call(self, command: str) -> ToolCall:
        return ToolCall("run_command", {"CommandLine": command, "Cwd": ".", "WaitMsBeforeAsync": 60_000})

    def build_read_call(self, file: Path) -> ToolCall:
        return ToolCall("view_file", {"AbsolutePath": str(file)})

    def build_edit_calls(self, file: Path, old: str, new: str) -> list[ToolCall]:
        location = {"TargetFile": str(file), "StartLine": 1, "EndLine": 1, "AllowMultiple": False}
        change = {
            "TargetContent": old,
            "ReplacementContent": new,
            "Instruction": "Correct it.",
            "Description": "A fix.",
        }
        return [self.build_read_call(file), ToolCall("replace_file_content", location | change)]

    def build_mcp_call(self, server: str, tool: str, arguments: Json) -> ToolCall:
        return ToolCall("call_mcp_tool", {"ServerName": server, "ToolName": tool, "Arguments": arguments})

    def build_question_call(self, text: str, options: list[str]) -> ToolCall:
        return ToolCall("ask_question", {"questions": [{"question": text, "options": options}]})

    def get_expected_permission(self, call: ToolCall) -> tuple[str, Json]:
        return "edit_file", call.input


AGENT = Antigravity()
