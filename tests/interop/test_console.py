"""The web console, in Chromium."""

import base64
import json
import os
import re
import subprocess
from contextlib import ExitStack
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from harness import wait_until
from harness.browser import create_console_link, launch_chromium, open_checked_page
from harness.host import BINARY, PLUGINS, Host
from harness.mock_server import run_mock_server
from harness.model_apis.replies import ReasonedReply
from harness.repositories import commit_all

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PHONE_VIEWPORT = {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def console_host(tmp_path_factory):
    """Two agents: `agent` runs the script in each message, and `mirror` echoes."""
    directory = tmp_path_factory.mktemp("console")
    (directory / "mirror.json").write_text('{"backend": "echo", "server": {"maxBodyMb": 1}}')
    prices = {"input": 1000, "output": 2000}
    backends = {"main": {"plugin": "scripted", "provider": {"prices": prices}}}
    host = Host(directory, {"backends": backends, "server": {"maxBodyMb": 1}}, {})
    host.flags = ("--config", str(directory / "mirror.json"))
    host.copy_plugin("scripted")
    with host.running():
        yield host


@pytest.fixture
def anonymous_page(browser, console_host):
    with open_checked_page(browser, console_host) as page:
        yield page


@pytest.fixture
def page(anonymous_page, console_host):
    anonymous_page.goto(create_console_link(console_host))
    expect(anonymous_page.get_by_role("heading", name="Chat")).to_be_visible()
    return anonymous_page


def create_key(console_host, *flags):
    command = [BINARY, "key", "new", uuid4().hex, "--data-dir", console_host.data, *flags]
    return re.search(r"a2a_\w+", subprocess.check_output(command, text=True))[0]


def build_auth_headers(key):
    return {"Authorization": f"Bearer {key}", "A2A-Version": "1.0"}


def send_over_rest(page, console_host, key, part, **metadata):
    """Sends a blocking message as a client other than the console."""
    message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": [part], "metadata": metadata}
    url = f"{console_host.url}/agents/agent/a2a/rest/message:send"
    return page.request.post(url, headers=build_auth_headers(key), data={"message": message}).json()


def send_in_chat(page, text):
    expect(find_button(page, "Send")).to_be_visible()
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def encode_script(*steps):
    return json.dumps({"steps": steps})


def build_permission_step(**arguments):
    return {"ask": {"kind": "permission", "tool": "Bash", "input": arguments}}


def find_button(container, name):
    return container.get_by_role("button", name=name, exact=True)


def open_view(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()


def find_status(page):
    return page.locator(".timeline").last.get_by_role("status")


def test_startup_link_is_single_use(browser, tmp_path):
    master_fd, slave_fd = os.openpty()
    host = Host(tmp_path, {}, {})
    host.log.symlink_to(os.ttyname(slave_fd))
    host.start()
    host.log.unlink()
    host.log.touch()
    with open(master_fd) as output, open(slave_fd), ExitStack() as stack:
        stack.callback(host.stop)
        link = next(line for line in output if "Console: " in line).split()[1]
        ticket = link.partition("#ticket=")[2]
        first, second = (stack.enter_context(open_checked_page(browser, host)) for _ in range(2))
        first.goto(link)
        expect(first.get_by_role("heading", name="Chat")).to_be_visible()
        [session] = first.evaluate("Object.values(localStorage)")
        assert ticket not in first.url
        assert first.context.cookies() == []
        assert first.request.get(f"{host.url}/status", headers=build_auth_headers(ticket)).status == 401
        second.goto(link)
        expect(second.get_by_role("alert")).to_have_text("This link has been used, or has expired")

        first.reload()
        find_button(first, "Sign out").click()
        expect(first.get_by_role("heading", name="Sign in")).to_be_visible()
        assert first.request.get(f"{host.url}/status", headers=build_auth_headers(session)).status == 401


def test_log_has_command_but_no_link(console_host, tmp_path):
    assert re.search(r"Console: \S+/console; `.* console --data-dir ", console_host.log.read_text())
    assert "ticket" not in console_host.log.read_text()
    idle = subprocess.run([BINARY, "console", "--data-dir", tmp_path], capture_output=True, text=True, check=False)
    assert (idle.returncode, idle.stdout) == (1, "")
    assert "no host is running" in idle.stderr


def test_expired_link_and_caller_key_are_rejected(anonymous_page, console_host):
    link = create_console_link(console_host)
    os.utime(max((console_host.data / "tickets").iterdir(), key=os.path.getmtime), (0, 0))
    anonymous_page.goto(link.replace("/console", "/agents/mirror/console/"))
    expect(anonymous_page.get_by_role("alert")).to_contain_text("has expired")
    for key, expected_error in [("wrong", "not valid"), (create_key(console_host), "not an operator's")]:
        anonymous_page.get_by_label("operator's key").fill(key)
        anonymous_page.keyboard.press("Enter")
        expect(anonymous_page.get_by_role("alert")).to_contain_text(expected_error)
    anonymous_page.get_by_label("operator's key").fill(console_host.key)
    anonymous_page.keyboard.press("Enter")
    send_in_chat(anonymous_page, "Below one agent's path")
    expect(anonymous_page.locator(".prose")).to_have_text("Below one agent's path")
    assert anonymous_page.evaluate("localStorage.length") == 0


def test_routes_check_caller_and_origin(anonymous_page, console_host):
    agent, request = f"{console_host.url}/agents/agent", anonymous_page.request
    ordinary, agent_operator = (
        build_auth_headers(create_key(console_host)),
        build_auth_headers(create_key(console_host, "--operator", "--agent", "agent")),
    )
    for route in ("plugins", "backends"):
        statuses = [request.get(f"{agent}/api/{route}", headers=item).status for item in ({}, ordinary, agent_operator)]
        assert statuses == [401, 403, 200]
    grant, operator = {"name": "scripted", "digest": "0" * 64, "rights": []}, build_auth_headers(console_host.key)
    foreign = operator | {"Origin": "http://other.example"}
    for headers, expected_error in [
        (agent_operator, "of them all"),
        (foreign, "this origin"),
        (operator, "no longer has the digest"),
    ]:
        assert expected_error in request.post(f"{agent}/api/plugins/grant", headers=headers, data=grant).text()
    task = send_over_rest(anonymous_page, console_host, console_host.key, {"text": "private"})["task"]["id"]
    for route in ("events", "usage"):
        statuses = [
            request.get(f"{agent}/api/a2a/tasks/{task}/{route}", headers=item).status
            for item in (ordinary, agent_operator)
        ]
        assert statuses == [404, 200]


def test_answer_streams_as_markdown_and_cancels(page):
    usage = {"usage": {"model": "m", "input": 100, "output": 50}}
    send_in_chat(
        page, encode_script({"text": "## Pl"}, {"text": "an\n\n- **one**\n- `two`"}, usage, {"sleepMs": 600_000})
    )
    expect(page.locator(".prose").get_by_role("heading")).to_have_text("Plan")
    expect(page.locator(".prose li strong, .prose li code")).to_have_text(["one", "two"])
    expect(find_status(page)).to_have_text("Workingm · 150 tokens · $0.20")
    page.reload()
    expect(page.locator(".prose li")).to_have_count(2)
    find_button(page, "Cancel").click()
    expect(find_status(page)).to_contain_text("Canceled")
    send_in_chat(page, encode_script({"history": "all"}))
    expect(page.locator(".prose").last).to_contain_text("agent: ## Plan")


def test_interrupted_stream_resumes_exactly(page):
    def truncate_response(route):
        body = route.fetch().text()
        route.fulfill(body=body[: body.rindex("two")], content_type="text/event-stream")

    page.route("**/events", truncate_response, times=1)
    send_in_chat(page, encode_script({"text": "one "}, {"progress": "halfway"}, {"text": "two"}))
    expect(find_status(page)).to_contain_text("Completed")
    expect(page.locator(".sent")).to_have_count(1)
    expect(page.locator(".prose")).to_have_text("one two")


def test_interactions_work_by_keyboard(page):
    question = {"ask": {"kind": "question", "prompts": [{"text": "Which colour?", "options": ["Red", "Blue"]}]}}
    send_in_chat(
        page,
        encode_script(build_permission_step(command="make"), build_permission_step(command="rm \u202etxt"), question),
    )
    for output, tabs in [("make", 2), ("rm \\u{202e}txt", 3), ("Which colour?", 2)]:
        dialog = page.locator(".question.open", has_text=output)
        expect(dialog).to_be_focused()
        for key in ["Enter", *["Tab"] * tabs, "Enter"]:
            page.keyboard.press(key)
    expect(find_status(page)).to_contain_text("Completed")
    expect(page.get_by_label("Message")).to_be_focused()
    for _ in range(2):
        expect(page.locator(".prose")).to_have_text(["accepted:", "refused:", "accepted:Blue"])
        expect(page.locator(".question .badge")).to_have_text(["Allowed", "Denied", "Answered"])
        page.reload()


def test_always_button_approves_prefix(page):
    send_in_chat(
        page, encode_script(build_permission_step(command="npm test"), build_permission_step(command="npm test -- a"))
    )
    find_button(page, "Allow commands that start with `npm test` for this conversation").click()
    expect(find_status(page)).to_contain_text("Completed")
    expect(page.locator(".question .badge")).to_have_text(["Allowed"])


@pytest.mark.only("claude")
def test_edit_is_approved_and_shown_as_diff(browser, tmp_path, agent, model, settings, notes):
    commit_all(notes.parent)
    edit = agent.build_shell_call("sed -i s/green/blue/ notes.txt && echo '<b>new</b>' > é.html")
    model.enqueue(edit, ReasonedReply("The colour was wrong.", "It is **blue** now."))
    with Host(tmp_path, settings, agent.environment).running() as host, open_checked_page(browser, host) as page:
        page.goto(create_console_link(host))
        send_in_chat(page, "Fix the sky")
        dialog = page.get_by_role("group", name="Allow Bash?")
        expect(dialog).to_contain_text("sed -i s/green/blue/")
        find_button(dialog, "Allow").click()
        expect(find_status(page)).to_contain_text("Completed")

        open_view(page, "Tasks")
        page.get_by_role("link", name="Fix the sky").click()
        expect(page.locator(".step summary strong")).to_have_text(["Bash", "Reasoning"])
        expect(page.locator(".facts")).to_contain_text(re.compile(r"Tokens in200Tokens out40Cost\$0\.00\d"))
        patch = page.get_by_label("Patch")
        expect(patch.locator("summary code")).to_have_text(["notes.txt", "é.html"])
        expect(patch.locator(".removed")).to_have_text(["1-The sky is green."])
        expect(patch.locator(".added")).to_have_text(["1+The sky is blue.", "1+<b>new</b>"])
        rows = [patch.locator(kind).first for kind in (".added", ".removed", ".hunk")]
        assert len({row.evaluate("row => getComputedStyle(row).backgroundColor") for row in rows}) == 3
        with page.expect_download() as download:
            patch.get_by_role("link", name="Download").click()
        subprocess.run(["git", "apply", download.value.path()], cwd=notes.parent, check=True)
        assert notes.read_text() == "The sky is blue.\n"


def test_agent_markup_is_escaped(page, console_host):
    tool = {"toolCallId": "1", "toolName": MARKUP}
    links = f"[run](javascript:alert(3)) ![picture]({console_host.url}/picture.png)"
    steps = [
        {"trace": {"kind": "thinking", "content": MARKUP}},
        {"trace": {"kind": "tool_start", "arguments": {MARKUP: MARKUP}, **tool}},
        {"trace": {"kind": "tool_end", "result": MARKUP, "isError": True, **tool}},
        {"text": f"{MARKUP}\n\n{links}"},
        {"artifact": {"name": "page", "text": MARKUP, "last": True}},
        {"fail": {"kind": "rejected", "message": MARKUP}},
    ]
    send_in_chat(page, encode_script(*steps))
    for selector in (".prose p >> nth=0", ".step strong >> nth=1", ".result pre", ".artifact p", ".entries .notice"):
        expect(page.locator(selector)).to_contain_text(MARKUP)
    expect(page.locator("main :is(img, script, b)")).to_have_count(0)
    expect(page.locator(".prose a")).to_have_text(["picture"])
    open_view(page, "Tasks")
    expect(page.locator(".tasks a").first).to_contain_text(MARKUP)
    expect(page.locator("main :is(img, script, b)")).to_have_count(0)

    # The content security policy blocks markup even if the console's own code has a bug.
    probe = page.context.browser.new_page()
    probe.goto(f"{console_host.url}/console")
    assert "TrustedHTML" in probe.evaluate(
        "() => { try { document.body.innerHTML = 'x' } catch (e) { return e.message } }"
    )
    probe.context.close()


def test_attachments_are_sent_and_rejected_draft_is_retained(page):
    page.get_by_label("Agent").select_option("mirror")
    expect(page).to_have_title("Chat · mirror")
    kinds = [("dot.png", "image/png", PIXEL), ("page.svg", "image/svg+xml", b"<svg/>"), ("big", "a/b", bytes(1 << 20))]
    page.locator("input[type=file]").set_input_files([{"name": n, "mimeType": t, "buffer": b} for n, t, b in kinds])
    send_in_chat(page, "Look")
    expect(page.get_by_role("alert")).to_contain_text("server.maxBodyMb")
    open_view(page, "Plugins")
    expect(page).to_have_title("Plugins · mirror")
    open_view(page, "Chat")
    expect(page.get_by_label("Message")).to_have_value("Look")
    find_button(page, "Remove big").click()
    find_button(page, "Send").click()
    expect(find_status(page)).to_contain_text("Completed")
    expect(page.locator(".entries > li > figure img")).to_have_js_property("naturalWidth", 1)
    with page.expect_download() as download:
        page.locator(".entries > li > figure").get_by_role("link", name="page.svg").click()
    assert download.value.path().read_bytes() == b"<svg/>"


def test_foreign_task_is_filtered_and_canceled(page, console_host):
    key = create_key(console_host)
    send_over_rest(page, console_host, key, {"text": "Done already"})
    send_over_rest(
        page, console_host, key, {"text": encode_script({"text": "So far"}, build_permission_step(command="deploy"))}
    )
    open_view(page, "Tasks")
    expect(page.get_by_role("link", name="Done already")).to_be_visible()
    page.get_by_label("State").select_option("Needs input")
    expect(page.get_by_role("link", name="Done already")).to_have_count(0)
    page.get_by_role("link", name="So far").click()
    expect(page.get_by_role("group", name="Allow Bash?")).to_contain_text("can answer")
    expect(find_button(page, "Allow")).to_have_count(0)
    find_button(page, "Cancel task").click()
    expect(find_status(page)).to_contain_text("Canceled")
    page.go_back()
    expect(page.get_by_role("heading", name="No task fits")).to_be_visible()


def test_partial_plugin_grant(page, console_host):
    with run_mock_server() as allowed, run_mock_server() as ungranted:
        skills = [{"id": "fetch", "name": "Fetch", "description": "<b>x</b>"}]
        manifest = {
            "name": "fetcher",
            "version": "1",
            "skills": skills,
            "needs": {"http": [allowed.url, ungranted.url]},
        }
        probe = (PLUGINS / "a2a_host_test_probe.wasm").read_bytes()
        patched = re.sub(
            rb"(?<=<manifest>)\{.*?\} +", lambda old: json.dumps(manifest).encode().ljust(len(old[0])), probe
        )
        (console_host.data / "plugins/fetcher.wasm").write_bytes(patched)

        def fetch(server):
            return send_over_rest(
                page, console_host, console_host.key, {"data": {"action": {"get": server.url}}}, skill="fetch"
            )

        open_view(page, "Plugins")
        card = page.get_by_role("article", name="fetcher")
        expect(card).to_contain_text("Waiting for a grant")
        assert "error" in fetch(allowed)
        card.get_by_role("checkbox", name=ungranted.url).uncheck()
        find_button(card, "Grant").click()
        expect(card).to_contain_text("Serves skills.fetcher")
        expect(card.locator("> .row code")).to_have_text([f"http={allowed.url}"])
        expect(card.get_by_role("checkbox", name=ungranted.url)).not_to_be_checked()
        wait_until(lambda: "task" in fetch(allowed), "the skill")
        fetch(ungranted)
        expect(card.locator(".denials code")).to_have_text([f"http={ungranted.url}"])
        assert (len(allowed.requests), len(ungranted.requests)) == (1, 0)

    open_view(page, "Chat")
    page.get_by_label("Who answers").select_option("Fetch")
    send_in_chat(page, "To the skill")
    page.get_by_role("link", name="Details").click()
    expect(page.locator(".facts")).to_contain_text("Answered byfetch")


def test_backends_show_health_latency_and_spend(page, console_host):
    send_over_rest(
        page,
        console_host,
        console_host.key,
        {"text": encode_script({"usage": {"model": "m", "input": 1000, "output": 0}})},
    )
    send_over_rest(
        page,
        console_host,
        console_host.key,
        {"text": encode_script({"fail": {"kind": "unavailable", "message": MARKUP}})},
    )
    open_view(page, "Backends")
    card = page.get_by_role("article", name="main")
    expect(card).to_contain_text("1 failure in a row")
    expect(card).to_contain_text(MARKUP)
    expect(card.get_by_role("img", name="Latency of the latest turns: median").locator("rect").last).to_be_visible()
    page.get_by_label("Period").select_option("Last 30 days")
    expect(card.get_by_role("img", name="Spend by day: $1.").locator("rect").last).to_be_visible()


def test_views_fit_phone_in_both_themes(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    send_in_chat(
        page,
        encode_script({"text": f"{'w' * 200}\n\n```\n{'c ' * 200}\n```"}, build_permission_step(command="x" * 200)),
    )
    overflow_script = (
        "[...document.querySelectorAll('html, main, .messages')].some(it => it.scrollWidth > it.clientWidth)"
    )
    for view, content in [("Tasks", ".tasks a"), ("Plugins", ".card"), ("Backends", ".plot"), ("Chat", ".question")]:
        open_view(page, view)
        expect(page.locator(content).first).to_be_visible()
        assert not page.evaluate(overflow_script), view
    find_button(page, "Deny").click()
    expect(find_status(page)).to_contain_text("Completed")

    light, dark = "rgb(246, 247, 249)", "rgb(17, 19, 24)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    find_button(page, "Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)
