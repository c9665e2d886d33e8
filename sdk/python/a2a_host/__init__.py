"""Write an a2a-host backend or skill: subclass `Plugin` in `plugin.py`, and mark it with `export`.

Plugin code is sequential and blocking. Once the task is canceled, output and waits raise a `PluginError`
of the kind `stopped`, so a plugin handles cancellation by not catching that error.
"""

from . import http, process
from ._error import ErrorKind, PluginError
from ._manifest import Environment, FolderNeed, Manifest, Needs, ProgramNeed, SecretNeed, Skill
from ._message import Message, Part
from ._plugin import NoSettings, Plugin, export
from ._question import Answer, Auth, OpenQuestion, Permission, Prompt, Question
from ._serialization import Secret
from ._turn import Turn, TurnInfo

__all__ = [
    "Answer",
    "Auth",
    "Environment",
    "ErrorKind",
    "FolderNeed",
    "Manifest",
    "Message",
    "Needs",
    "NoSettings",
    "OpenQuestion",
    "Part",
    "Permission",
    "Plugin",
    "PluginError",
    "ProgramNeed",
    "Prompt",
    "Question",
    "Secret",
    "SecretNeed",
    "Skill",
    "Turn",
    "TurnInfo",
    "export",
    "http",
    "process",
]
