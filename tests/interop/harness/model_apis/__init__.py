"""The vendors' model APIs. The scripted model serves each module here that has an `API`."""

from importlib import import_module
from pkgutil import iter_modules

from harness.model_apis.replies import Api

MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
APIS: list[Api] = [module.API for module in MODULES if hasattr(module, "API")]
