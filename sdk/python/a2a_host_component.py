"""The module that componentize-py wraps. Importing `plugin` runs its `export`."""

from importlib import import_module

from a2a_host._plugin import Executor

import_module("plugin")
Executor.prepare()

__all__ = ["Executor"]
