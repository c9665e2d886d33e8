import json
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, get_args, get_origin

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import streaming

from ._error import PluginError, lower_error
from ._manifest import Environment, Manifest, Needs
from ._serialization import build_schema, deserialize, dump_json
from ._turn import Turn
from ._wait import TurnState

S = TypeVar("S")
T = TypeVar("T")


@dataclass
class NoSettings:
    """The settings of a plugin that has none."""


class Plugin(ABC, Generic[S]):
    """A backend or a skill, whose settings are the dataclass `S`.

    Each object is one instance, which runs one turn at a time for one caller.
    """

    manifest: ClassVar[Manifest]

    @classmethod
    def needs(cls, settings: S) -> Needs:
        """Validates the settings and returns the permissions that they require. Runs with no capabilities."""
        return Needs()

    def __init__(self, settings: S, environment: Environment) -> None:
        self.settings = settings
        self.environment = environment

    @abstractmethod
    def execute(self, turn: Turn) -> None:
        """Runs one turn. Returning completes the task."""

    def shutdown(self) -> None:
        """Lets children that were started with `keep` exit cleanly before an idle instance is dropped."""


Exported = TypeVar("Exported", bound=type[Plugin[Any]])


def export(plugin: Exported) -> Exported:
    """Exports a `Plugin` as the component's executor."""
    Executor.plugin = plugin
    return plugin


class Executor(exports.Executor):
    """The bindings create a new object for each call, so all state is in class attributes."""

    plugin: ClassVar[type[Plugin[Any]]]
    settings_type: ClassVar[Any]
    manifest: ClassVar[str]
    instance: ClassVar[Plugin[Any]]

    @classmethod
    def prepare(cls) -> None:
        """Runs at build time, so that an invalid plugin fails the build."""
        if not hasattr(cls, "plugin"):
            raise TypeError("plugin.py must mark a subclass of Plugin with @export")
        bases = [base for ancestor in cls.plugin.__mro__ for base in vars(ancestor).get("__orig_bases__", ())]
        plugins = [base for base in bases if issubclass(get_origin(base) or base, Plugin) and get_args(base)]
        cls.settings_type = get_args(plugins[0])[0] if plugins else NoSettings
        cls.manifest = dump_json(
            json.loads(dump_json(cls.plugin.manifest)) | {"settings": build_schema(cls.settings_type)}
        )
        # Caches the type hints in the build's snapshot, so that no instance has to resolve them.
        build_schema(Environment)

    def describe(self) -> str:
        return self.manifest

    def needs(self, settings: str) -> str:
        return _run_export(lambda: dump_json(self.plugin.needs(self._parse_settings(settings))))

    def initialize(self, settings: str, environment: str) -> None:
        def create() -> Plugin[Any]:
            return self.plugin(self._parse_settings(settings), deserialize(Environment, json.loads(environment)))

        Executor.instance = _run_export(create)

    def execute(self, turn: streaming.Turn) -> None:
        TurnState.turn = turn
        try:
            _run_export(lambda: self._execute_turn(Turn(turn)))
        finally:
            TurnState.end_turn()

    def _execute_turn(self, turn: Turn) -> None:
        execute: Callable[[Turn], object] = self.instance.execute
        if execute(turn) is not None:
            raise TypeError("execute must return nothing and not be async; answer with turn.text")

    def shutdown(self) -> None:
        self.instance.shutdown()

    def _parse_settings(self, text: str) -> Any:
        try:
            return deserialize(self.settings_type, json.loads(text))
        except (TypeError, ValueError) as error:
            raise PluginError("invalid-config", str(error)) from None


def _run_export(function: Callable[[], T]) -> T:
    """Converts any exception into a WIT error, because an exception that reaches the bindings is a trap."""
    try:
        return function()
    except PluginError as error:
        failure = lower_error(error)
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        stack = "".join(f"\n  in {frame.f_code.co_name}, {frame.f_code.co_filename}:{line}" for frame, line in frames)
        failure = lower_error(PluginError("internal", f"{type(error).__name__}: {error}{stack}"))
    raise Err(failure)
