"""Converts dataclasses to and from JSON with camelCase keys, and derives their JSON Schema."""

import json
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin, get_type_hints

Secret = NewType("Secret", str)
"""A secret setting. It holds a placeholder, which the host replaces in the headers of requests to the
origin of the `SecretNeed` that has the setting's name in camelCase."""

SCALAR_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def to_camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def dump_json(value: Any) -> str:
    return json.dumps(value, default=_to_json_object, allow_nan=False, separators=(",", ":"))


def _to_json_object(value: Any) -> dict[str, Any]:
    if not is_dataclass(value):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return {to_camel_case(field.name): getattr(value, field.name) for field in fields(value)}


@cache
def _list_fields(target_type: Any) -> list[tuple[str, Field[Any], Any]]:
    hints = get_type_hints(target_type, include_extras=True)
    return [(to_camel_case(field.name), field, hints[field.name]) for field in fields(target_type) if field.init]


def _is_union(target_type: Any) -> bool:
    return get_origin(target_type) in (Union, UnionType)


def deserialize(target_type: Any, value: Any) -> Any:
    """Builds a `target_type` from JSON that matches its schema. Unknown keys are ignored."""
    origin, arguments = get_origin(target_type), get_args(target_type)
    if value is None:
        return None
    if origin is Annotated:
        return deserialize(arguments[0], value)
    if _is_union(target_type):
        choices = [choice for choice in arguments if choice is not NoneType]
        return deserialize(choices[0], value) if len(choices) == 1 else value
    if origin is list:
        return [deserialize(arguments[0], item) for item in value]
    if origin is dict:
        return {key: deserialize(arguments[1], item) for key, item in value.items()}
    if isinstance(target_type, type) and is_dataclass(target_type):
        return target_type(
            **{
                field.name: deserialize(hint, value[key])
                for key, field, hint in _list_fields(target_type)
                if key in value
            }
        )
    # JSON Schema accepts 5.0 as an integer.
    return int(value) if target_type is int else value


def build_schema(target_type: Any) -> dict[str, Any]:
    origin, arguments = get_origin(target_type), get_args(target_type)
    if origin is Annotated:
        result = build_schema(arguments[0])
        for annotation in arguments[1:]:
            result |= annotation if isinstance(annotation, dict) else {"description": str(annotation)}
        return result
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": build_schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": build_schema(arguments[1])}
    if _is_union(target_type):
        choices = [build_schema(choice) for choice in arguments]
        if len(choices) > 1 + (NoneType in arguments) and any("properties" in str(choice) for choice in choices):
            raise TypeError(f"a dataclass cannot be distinguished from the other members of {target_type}")
        # The host looks for `writeOnly` directly on the property.
        return {"anyOf": choices} | ({"writeOnly": True} if any("writeOnly" in choice for choice in choices) else {})
    if target_type is Secret:
        return {"type": "string", "writeOnly": True}
    if target_type is Any:
        return {}
    if target_type in SCALAR_TYPES:
        return {"type": SCALAR_TYPES[target_type]}
    if not is_dataclass(target_type):
        raise TypeError(f"a setting cannot have the type {target_type}")
    return _build_object_schema(target_type)


def _build_object_schema(target_type: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {key: build_schema(hint) | _get_default(field) for key, field, hint in _list_fields(target_type)},
        "required": [key for key, field, _ in _list_fields(target_type) if not _get_default(field)],
        "additionalProperties": False,
    }


def _get_default(field: Field[Any]) -> dict[str, Any]:
    value = field.default if field.default_factory is MISSING else field.default_factory()
    return {} if value is MISSING else {"default": value}
