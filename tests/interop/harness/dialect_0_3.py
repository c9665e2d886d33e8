"""Translates between the tests' 1.0 JSON and the types of the 0.3 SDKs."""

from typing import Any

from harness import Json

WRAPPERS = {"task": "task", "message": "message", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}
FILE_FIELDS = {"raw": "bytes", "url": "uri", "mediaType": "mimeType", "filename": "name"}


def downgrade_part(part: Json) -> Json:
    for kind in ("text", "data"):
        if kind in part:
            return {"kind": kind, kind: part[kind]}
    return {"kind": "file", "file": {FILE_FIELDS[field]: value for field, value in part.items()}}


def downgrade_push_config(config: Json) -> Json:
    old = {field: value for field, value in config.items() if field != "taskId"}
    if authentication := config.get("authentication"):
        old["authentication"] = {"schemes": [authentication["scheme"]], "credentials": authentication["credentials"]}
    return old


def convert_request(operation: str, params: Json) -> Json:
    match operation:
        case "send" | "stream":
            sent, options = params["message"], params["configuration"]
            configuration: Json = {"blocking": not options.get("returnImmediately")}
            if push := options.get("taskPushNotificationConfig"):
                configuration["pushNotificationConfig"] = downgrade_push_config(push)
            old = {**sent, "kind": "message", "role": "user", "parts": [downgrade_part(part) for part in sent["parts"]]}
            return {"message": old, "configuration": configuration}
        case "createPush":
            return {"taskId": params["taskId"], "pushNotificationConfig": downgrade_push_config(params)}
        case "getPush" | "deletePush":
            return {"id": params["taskId"], "pushNotificationConfigId": params["id"]}
        case "listPush":
            return {"id": params["taskId"]}
    return params


def upgrade_value(value: Any) -> Any:
    match value:
        case list():
            return [upgrade_value(item) for item in value]
        case {"kind": "text" | "data" as kind}:
            return {kind: value[kind]}
        case {"kind": "file", "file": file}:
            return {new: file[old] for new, old in FILE_FIELDS.items() if file.get(old)}
        case {"pushNotificationConfig": config}:
            return {"taskId": value["taskId"], **config}
        case dict():
            new = {field: upgrade_value(inner) for field, inner in value.items() if field != "kind"}
            for field, prefix in (("state", "TASK_STATE_"), ("role", "ROLE_")):
                if field in new:
                    new[field] = prefix + new[field].upper().replace("-", "_")
            return new
    return value


def convert_event(value: Json) -> Json:
    return {WRAPPERS[value["kind"]]: upgrade_value(value)}


def convert_result(operation: str, value: Any) -> Any:
    if operation in ("send", "stream", "subscribe"):
        return convert_event(value)
    return {"configs": upgrade_value(value)} if operation == "listPush" else upgrade_value(value)
