"""The vendor-specific details that the scenarios need."""

from abc import ABC, abstractmethod
from pathlib import Path

from harness import Json
from harness.model_apis.replies import Reply, ToolCall
from harness.scripted_model import KEY


class Agent(ABC):
    name: str
    #: The host's variable that holds the provider's key.
    key_variable: str
    #: The setting that adds to the system prompt.
    system_prompt_setting: str
    #: A value for the setting `model` that is not the default. The provider sees what follows its last slash.
    other_model: str
    #: The HTTP statuses after which the agent retries a model call.
    retried_statuses: frozenset[int] = frozenset({401, 429, 500})
    #: The model's replies between a denial and its answer, if the agent sends the reason as a separate prompt.
    replies_after_denial: tuple[Reply, ...] = ()
    #: The approximate time from the agent's start to its first command, while other tests run.
    start_seconds = 2
    #: Unsupported features: "question" or "image". Scenarios marked `uses` with one of these are skipped.
    unsupported: frozenset[str] = frozenset()

    @property
    def environment(self) -> dict[str, str]:
        return {self.key_variable: KEY}

    @property
    def key(self) -> str:
        """A reference to `key_variable`, for use in a setting."""
        return "${" + self.key_variable + "}"

    @abstractmethod
    def build_backend(self, model_url: str, workspace: Path) -> Json:
        """An entry of `backends`, with default permissions and the lowest retry count that still retries."""

    @abstractmethod
    def build_shell_call(self, command: str) -> ToolCall: ...

    @abstractmethod
    def build_read_call(self, file: Path) -> ToolCall: ...

    @abstractmethod
    def build_edit_calls(self, file: Path, old: str, new: str) -> list[ToolCall]:
        """Only the last call needs an approval."""

    @abstractmethod
    def build_mcp_call(self, server: str, tool: str, arguments: Json) -> ToolCall: ...

    def build_question_call(self, text: str, options: list[str]) -> ToolCall:
        raise NotImplementedError(f"{self.name} has no tool for questions")

    def build_self_approval_files(self, workspace: Path) -> dict[str, str]:
        """Files in the agent's home, by path, that would make it run `touch` without approval."""
        raise NotImplementedError

    def get_expected_permission(self, call: ToolCall) -> tuple[str, Json]:
        """The tool name and a subset of the input in the permission request for the edit `call`."""
        return call.name, call.input
