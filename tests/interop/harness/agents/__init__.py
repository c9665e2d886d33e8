"""The coding agents. Each test that uses the `agent` fixture runs for each module here that has an `AGENT`."""

from importlib import import_module
from pkgutil import iter_modules

from harness.agents.base import Agent

MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
AGENTS: list[Agent] = [module.AGENT for module in MODULES if hasattr(module, "AGENT")]
