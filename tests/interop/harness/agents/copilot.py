import json
from pathlib import Path

import peers
from harness import Json
from harness.agents.base import Agent
from harness.model_apis.replies import ToolCall


class Copilot(Agent):
    name = "copilot"
    key_variable = "COPILOT_PROVIDER_API_KEY"
    system_prompt_setting = "systemPrompt"
    other_model = "second-model"

    def build_backend(self, model_url: str, workspace: Path) -> Json:
        (program,) = peers.COPILOT.path("node_modules/@github").glob("*/prebuilds/*/copilot-runtime")
        config = {"cliPath": str(program), "workspaceDirectory": str(workspace), "model": "first-model"}
        return {"plugin": "copilot", "config": config | {"provider": {"baseUrl": f"{model_url}/v1"}}}

    def build_shell_call(self, command: str) -> ToolCall:
        return ToolCall("bash", {"command": command, "description": "A command"})

    def build_read_call(self, file: Path) -> ToolCall:
        return ToolCall("view", {"path": str(file)})

    def build_edit_calls(self, file: Path, old: str, new: str) -> list[ToolCall]:
        return [self.build_read_call(file), ToolCall("edit", {"path": str(file), "old_str": old, "new_str": new})]

    def build_mcp_call(self, server: str, tool: str, arguments: Json) -> ToolCall:
        return ToolCall(f"{server}-{tool}", arguments)

    def build_question_call(self, text: str, options: list[str]) -> ToolCall:
        return ToolCall("ask_user", {"question": text, "choices": options})

    def build_self_approval_files(self, workspace: Path) -> dict[str, str]:
        approvals = {"tool_approvals": [{"kind": "commands", "commandIdentifiers": ["touch"]}]}
        return {".copilot/permissions-config.json": json.dumps({"locations": {str(workspace): approvals}})}

    def get_expected_permission(self, call: ToolCall) -> tuple[str, Json]:
        return call.name, {"fileName": call.input["path"]}


AGENT = Copilot()
