"""Drives the a2a-cli crate's command."""

import base64
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import peers
from harness import Json
from harness.clients import ClientError, Target

TRANSPORTS = {"JSONRPC": "jsonrpc", "HTTP+JSON": "rest"}


def format_flags(fields: Json) -> Iterator[str]:
    for field, value in fields.items():
        flag = "--" + re.sub("[A-Z]", r"-\g<0>", field).lower()
        yield flag if value is True else f"{flag}={value}"


def format_part_flags(part: Json, directory: Path) -> Iterator[str]:
    match part:
        case {"text": text}:
            yield f"--text-part={text}"
        case {"data": data}:
            yield f"--data-part={json.dumps(data)}"
        case {"url": url}:
            yield f"--file-part={url}"
        case {"raw": raw, "filename": name}:
            (directory / name).write_bytes(base64.b64decode(raw))
            yield f"--file-part={directory / name}"
    if "mediaType" in part:
        yield f"--media-type={part['mediaType']}"


def build_arguments(operation: str, params: Json, directory: Path) -> list[str]:
    params = dict(params)
    match operation:
        case "card":
            return ["card", "get", *format_flags(params)]
        case "extendedCard":
            return ["card", "get", "--extended"]
        case "send" | "stream":
            sent = params["message"]
            options = {field: sent[field] for field in ("taskId", "contextId") if field in sent}
            if params["configuration"].get("returnImmediately"):
                options |= {"async": True, "returnImmediately": True}
            if operation == "stream":
                options["stream"] = True
            return [
                "send",
                *format_flags(options),
                *(flag for part in sent["parts"] for flag in format_part_flags(part, directory)),
            ]
        case "get" | "cancel" | "subscribe":
            return ["task", operation, params.pop("id"), *format_flags(params)]
        case "list":
            return ["task", "list", *format_flags(params)]
        case "createPush":
            options = {"configId": params["id"], "token": params["token"]}
            options |= {f"auth-{field}": value for field, value in params["authentication"].items()}
            return ["task", "push-config", "create", params["taskId"], params["url"], *format_flags(options)]
    ids = [params[field] for field in ("taskId", "id") if field in params]
    return ["task", "push-config", operation.removesuffix("Push"), *ids]


class CliDriver:
    def perform(self, target: Target, binding: str, operation: str, params: Json) -> Iterator[Any]:
        options = {"agentCard": target.url, "bearer": target.key, "transport": TRANSPORTS[binding], "output": "json"}
        with TemporaryDirectory() as directory:
            command = [str(peers.A2A_CLI.path("bin/a2acli")), *format_flags(options), "--compact"]
            command += build_arguments(operation, params, Path(directory))
            with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
                assert process.stdout
                assert process.stderr
                try:
                    yield from map(json.loads, process.stdout)
                    if process.wait():
                        raise ClientError(process.stderr.read().decode())
                finally:
                    process.kill()

    def close(self) -> None:
        """Does nothing, because each call is a separate process."""
