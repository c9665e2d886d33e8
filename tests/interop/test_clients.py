"""Every operation that each official client has, on every binding that it shares with the host."""

import base64
import time
from dataclasses import replace
from uuid import uuid4

import pytest

from harness import dialect_0_3, wait_until
from harness.clients import Address, Client, ClientError
from harness.host import Host
from harness.messages import build_request, get_answer, get_data, get_last_state, get_state, get_text, list_deltas
from harness.mock_server import run_mock_server

QUESTION = {"ask": {"kind": "question", "prompts": [{"text": "Which colour?"}]}}
LONG_SLEEP = {"sleepMs": 3_600_000}
NON_BLOCKING = {"returnImmediately": True}
SETTINGS = {
    "agentCard": {
        "name": "Interop",
        "extended": {"skills": [{"id": "audit", "name": "Audit", "description": "For callers.", "tags": ["private"]}]},
    },
    "push": {"allow": ["127.0.0.1"]},
    "backend": "scripted",
}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("scripted"), SETTINGS, {})
    host.copy_plugin("scripted")
    with host.running():
        yield host


@pytest.fixture(scope="module")
def echo_host(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("echo"), {"backend": "echo"}, {}).running() as host:
        yield host


@pytest.fixture
def client(driver, host, sdk, binding):
    return Client(driver(sdk.name), host, binding)


@pytest.fixture
def paused_task(client):
    return client.run(build_script_request(QUESTION))


@pytest.fixture
def expect_error(sdk, binding):
    """Expects the client to recognize an A2A error. The 0.3 Python client reports only a number."""

    def expect_error(name, code, status):
        number = code if binding == "JSONRPC" else f"HTTP Error {status}"
        pattern = {"python-0.3": str(number), "a2a-cli": f'"a2aCode":{code}'}.get(sdk.name, name)
        return pytest.raises(ClientError, match=pattern)

    return expect_error


@pytest.fixture
def webhook():
    with run_mock_server() as server:
        yield server


def build_script_request(*script, **fields):
    return build_request({"data": {"steps": list(script)}}, **fields)


def build_push_config(webhook, name="hook"):
    authentication = {"scheme": "Bearer", "credentials": "dummy-webhook-key"}
    return {"id": name, "url": f"{webhook.url}/{name}", "token": "dummy-token", "authentication": authentication}


def assert_delivered(webhook, sdk, task):
    def list_final_updates():
        events = [
            dialect_0_3.convert_event(item.body) if sdk.version == "0.3" else item.body for item in webhook.requests
        ]
        updates = [event.get("statusUpdate") or event.get("task") for event in events]
        return [update for update in updates if update and get_state(update) == "COMPLETED"]

    (update,) = wait_until(list_final_updates, "the final state to be pushed")
    assert update["id" if sdk.version == "0.3" else "taskId"] == task["id"]
    for request in webhook.requests:
        assert request.path == "/hook"
        assert request.headers["Authorization"] == "Bearer dummy-webhook-key"
        assert request.headers["X-A2A-Notification-Token"] == "dummy-token"


def test_only_extended_card_has_private_skill(client):
    public, extended = client.call("card"), client.call("extendedCard")
    assert public["name"] == extended["name"] == "Interop"
    assert {skill["id"] for skill in extended["skills"]} - {skill["id"] for skill in public["skills"]} == {"audit"}


def test_card_matches_official_schema(driver, host):
    card = Address(f"{host.url}/.well-known/agent-card.json?A2A-Version=1.0", host.key)
    assert Client(driver("a2a-cli"), card).call("card", validate=True)["name"] == "Interop"


def test_send_and_get(client):
    task = client.run(build_request("héllo 🌍", contextId=(context := str(uuid4()))))
    assert (get_state(task), get_answer(task), task["contextId"]) == ("COMPLETED", "héllo 🌍", context)
    stored = client.call("get", id=task["id"])
    assert (stored["status"], stored["artifacts"]) == (task["status"], task["artifacts"])
    assert (stored["history"][0]["role"], get_text(stored["history"][0])) == ("ROLE_USER", "héllo 🌍")


def test_all_part_kinds_round_trip(client, echo_host, sdk, binding):
    parts = [
        {"raw": base64.b64encode(bytes(range(256))).decode(), "mediaType": "image/png", "filename": "bytes.png"},
        {"url": "https://example.com/report.pdf", "mediaType": "application/pdf"},
        {"data": {"count": 42, "nested": {"list": [1.5, "two", True]}}},
    ]
    task = replace(client, target=echo_host).run(build_request("hello", *parts))
    assert get_answer(task) == "hello"
    returned = [part for artifact in task["artifacts"] for part in artifact["parts"] if "text" not in part]
    if (sdk.version, binding) == ("0.3", "HTTP+JSON"):
        # The 0.3.0 proto has no field for a file's name.
        for part in (parts[0], returned[0]):
            part.pop("filename", None)
    assert returned == parts


@pytest.mark.parametrize("operation", ["send", "stream"])
def test_direct_message_reply(client, operation):
    def try_direct_reply():
        start_time = time.monotonic()
        events = list(client.stream(operation, build_script_request({"reply": "Just this."})))
        # A stream correctly starts with a task if the reply takes longer than 500 ms.
        return None if "task" in events[0] and time.monotonic() - start_time >= 0.5 else events

    (event,) = wait_until(try_direct_reply, "a reply within its window")
    assert (event["message"]["role"], get_text(event["message"])) == ("ROLE_AGENT", "Just this.")


def test_stream(client):
    events = list(client.stream("stream", build_script_request({"text": "one "}, {"sleepMs": 50}, {"text": "two"})))
    assert get_state(events[0]["task"]) in ("SUBMITTED", "WORKING")
    assert "".join(list_deltas(events)) == "one two"
    assert get_last_state(events) == "COMPLETED"


def test_question_pauses_task_until_answered(client, paused_task):
    assert get_state(paused_task) == "INPUT_REQUIRED"
    assert get_data(paused_task["status"]["message"])["interaction"]["prompts"][0]["text"] == "Which colour?"
    task = client.run(build_request("blue", taskId=paused_task["id"], contextId=paused_task["contextId"]))
    assert (task["id"], get_state(task), get_answer(task)) == (paused_task["id"], "COMPLETED", "accepted:blue")
    history = client.call("get", id=task["id"])["history"]
    assert len(history) > 1
    assert client.call("get", id=task["id"], historyLength=1)["history"] == history[-1:]


def test_stream_ends_at_auth_required(client):
    events = list(client.stream("stream", build_script_request({"ask": {"kind": "auth", "text": "Sign in first."}})))
    assert get_last_state(events) == "AUTH_REQUIRED"
    assert "Sign in first." in get_text(events[-1]["statusUpdate"]["status"]["message"])


def test_plugin_error_fails_task(client):
    assert get_state(client.run(build_script_request({"fail": {"kind": "internal", "message": "broken"}}))) == "FAILED"


def test_subscribe(client):
    task = client.run(build_script_request({"text": "before "}, QUESTION))
    events = client.stream("subscribe", {"id": task["id"]})
    snapshot = next(events)["task"]
    assert (get_state(snapshot), get_answer(snapshot)) == ("INPUT_REQUIRED", "before ")
    client.run(build_request("blue", taskId=task["id"]))
    rest = list(events)
    assert get_last_state(rest) == "COMPLETED"
    assert "".join(list_deltas(rest)) == "accepted:blue"


def test_cancel(client):
    task = client.run(build_script_request({"progress": "Sleeping"}, LONG_SLEEP, configuration=NON_BLOCKING))
    assert get_state(task) in ("SUBMITTED", "WORKING")
    events = client.stream("subscribe", {"id": task["id"]})
    next(events)
    assert get_state(client.call("cancel", id=task["id"])) == "CANCELED"
    assert get_last_state(list(events)) == "CANCELED"


@pytest.mark.needs("list")
def test_list_pagination(client):
    context = str(uuid4())
    ids = {client.run(build_request(word, contextId=context))["id"]: word for word in ("one", "two", "three")}
    first = client.call("list", contextId=context, pageSize=2)
    assert (len(first["tasks"]), first["totalSize"]) == (2, 3)
    assert not any(task.get("artifacts") for task in first["tasks"])
    second = client.call("list", contextId=context, pageSize=2, pageToken=first["nextPageToken"], includeArtifacts=True)
    assert not second.get("nextPageToken")
    (last,) = second["tasks"]
    assert get_answer(last) == ids[last["id"]]
    assert {task["id"] for task in (*first["tasks"], last)} == set(ids)


def test_push_config_is_stored_and_used(client, paused_task, webhook, sdk):
    config = build_push_config(webhook)
    created = client.call("createPush", taskId=paused_task["id"], **config)
    assert (created["taskId"], created["id"], created["url"]) == (paused_task["id"], "hook", config["url"])
    assert client.call("getPush", taskId=paused_task["id"], id="hook") == created
    client.run(build_request("blue", taskId=paused_task["id"]))
    assert_delivered(webhook, sdk, paused_task)


@pytest.mark.needs("inlinePush")
def test_inline_push_config_is_used(client, webhook, sdk):
    configuration = NON_BLOCKING | {"taskPushNotificationConfig": build_push_config(webhook)}
    assert_delivered(
        webhook, sdk, client.run(build_script_request({"sleepMs": 50}, {"text": "done"}, configuration=configuration))
    )


@pytest.mark.needs("listPush")
@pytest.mark.needs("deletePush")
def test_push_configs_are_listed_and_deleted(client, paused_task):
    def list_config_ids():
        return {config["id"] for config in client.call("listPush", taskId=paused_task["id"])["configs"]}

    with run_mock_server() as webhook:
        for name in ("hook", "spare"):
            client.call("createPush", taskId=paused_task["id"], **build_push_config(webhook, name))
        assert list_config_ids() == {"hook", "spare"}
        client.call("deletePush", taskId=paused_task["id"], id="spare")
        assert list_config_ids() == {"hook"}


def test_errors_are_recognized(client, expect_error):
    with expect_error("TaskNotFound", -32001, 404):
        client.call("get", id="never-issued")
    finished = client.run(build_request("hello"))
    with expect_error("TaskNotCancelable", -32002, 400):
        client.call("cancel", id=finished["id"])
    with expect_error("UnsupportedOperation", -32004, 400):
        client.run(build_request("more", taskId=finished["id"]))


def test_invalid_key_is_rejected(client, host):
    with pytest.raises(ClientError, match=r"HTTP Error 401|The key is not valid"):
        replace(client, target=Address(host.url, "wrong")).run(build_request("hello"))
