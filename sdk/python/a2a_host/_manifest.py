"""A plugin's manifest, requested permissions and environment. `wit/src` documents each field."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass
class Skill:
    id: str
    name: str
    description: str
    tags: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    input_schema: dict[str, Any] | None = None


@dataclass
class Manifest:
    name: str
    version: str
    description: str
    skills: list[Skill] = field(default_factory=list)
    lifetime: Literal["task", "session", "caller"] = "task"
    input_modes: list[str] = field(default_factory=list)
    replies: bool = False


@dataclass
class ProgramNeed:
    name: str
    path: str | None = None
    hint: str | None = None


@dataclass
class FolderNeed:
    path: str
    access: Literal["read", "write"] = "read"


@dataclass
class SecretNeed:
    name: str
    origin: str
    variable: str | None = None
    optional: bool = False
    hint: str | None = None


@dataclass
class Needs:
    http: list[str] = field(default_factory=list)
    programs: list[ProgramNeed] = field(default_factory=list)
    folders: list[FolderNeed] = field(default_factory=list)
    workspace: FolderNeed | None = None
    guarded: list[str] = field(default_factory=list)
    secrets: list[SecretNeed] = field(default_factory=list)
    backends: list[str] = field(default_factory=list)
    provider: dict[str, Any] | None = None


@dataclass
class Environment:
    workspace: str | None = None
    home: str | None = None
    secrets: dict[str, str] = field(default_factory=dict)
    relays: dict[str, str] = field(default_factory=dict)
    mcp_servers: dict[str, Any] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)
    spare: bool = False
