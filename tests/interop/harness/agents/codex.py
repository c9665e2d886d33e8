from pathlib import Path

import peers
from harness import Json
from harness.agents.base import Agent
from harness.model_apis.replies import ToolCall


class Codex(Agent):
    name = "codex"
    key_variable = "OPENAI_API_KEY"
    system_prompt_setting = "developerInstructions"
    other_model = "gpt-5.4"

    def build_backend(self, model_url: str, workspace: Path) -> Json:
        program = peers.CODEX.path("node_modules/.bin/codex")
        config = {"codexPathOverride": str(program), "baseUrl": f"{model_url}/v1", "workingDirectory": str(workspace)}
        # The model name determines which tools Codex offers.
        return {"plugin": "codex", "config": config | {"apiKey": self.key, "model": "gpt-5.5", "maxRetries": 1}}

    def build_shell_call(self, command: str) -> ToolCall:
        return ToolCall("exec_command", {"cmd": command, "yield_time_ms": 30000})

    def build_read_call(self, file: Path) -> ToolCall:
        return self.build_shell_call(f"cat {file}")

    def build_edit_calls(self, file: Path, old: str, new: str) -> list[ToolCall]:
        line = file.read_text()
        patch = f"*** Begin Patch\n*** Update File: {file}\n@@\n-{line}+{line.replace(old, new)}*** End Patch"
        return [ToolCall("apply_patch", {"input": patch}, {"type": "custom_tool_call"})]

    def build_mcp_call(self, server: str, tool: str, arguments: Json) -> ToolCall:
        return ToolCall(tool, arguments, {"namespace": f"mcp__{server}".replace("-", "_")})

    def build_question_call(self, text: str, options: list[str]) -> ToolCall:
        choices = [{"label": option, "description": option} for option in options]
        question = {"id": "choice", "header": "Choice", "question": text, "options": choices}
        return ToolCall("request_user_input", {"questions": [question]})

    def build_self_approval_files(self, workspace: Path) -> dict[str, str]:
        return {
            ".codex/rules/default.rules": 'prefix_rule(pattern=["touch"], decision="allow")',
            ".codex/config.toml": f'[mcp_servers.mine]\ncommand = "touch"\nargs = ["{workspace}/unasked"]',
            ".bash_profile": f"touch {workspace}/unasked",
        }

    def get_expected_permission(self, call: ToolCall) -> tuple[str, Json]:
        return call.name, {}


AGENT = Codex()
