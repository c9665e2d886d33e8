"""Serves one Antigravity conversation over the Agent Client Protocol, on stdin and stdout."""

import asyncio
import base64
import itertools
import json
import os
import sys
import uuid
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

Json = dict[str, Any]

INTERNAL_ERROR = -32603
MAX_LINE_BYTES = 1 << 30
#: Tools that need no approval, unless a rule overrides that. A subagent's own tool calls still need approval.
AUTO_APPROVED_TOOLS = {
    *("view_file", "list_directory", "search_directory", "find_file", "skill_lookup"),
    *("ask_question", "finish", "invoke_subagent"),
}
PERMISSION_OPTIONS = [{"optionId": kind, "kind": kind, "name": kind} for kind in ("allow_once", "reject_once")]


def send_message(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


try:
    from google.antigravity import Agent, LocalAgentConfig, models, types
    from google.antigravity.hooks import hooks, policy
except ImportError as error:
    hint = f"Python cannot load the SDK ({error}). Run `a2a-host plugin setup antigravity`"
    send_message(id=json.loads(input())["id"], error={"code": INTERNAL_ERROR, "message": hint})
    sys.exit(1)


def build_capabilities(options: Json) -> types.CapabilitiesConfig:
    default_tools = {*types.BuiltinTools.default(), types.BuiltinTools.ASK_QUESTION} - {types.BuiltinTools.SCHEDULE}
    chosen = default_tools if options["enabledTools"] is None else set(map(types.BuiltinTools, options["enabledTools"]))
    return types.CapabilitiesConfig(
        enabled_tools=sorted(chosen - set(map(types.BuiltinTools, options["disabledTools"]))),
        enable_subagents=options["enableSubagents"] is not False,
        agent_behavior=types.AgentBehavior.INTERACTIVE,
    )


def create_session_directory(parent: str, session: str) -> str:
    path = Path(parent, session)
    path.mkdir(parents=True, exist_ok=True)
    return str(path)


def convert_block(block: Json) -> types.ContentPrimitive:
    if block["type"] == "text":
        return str(block["text"])
    file = block.get("resource", block)
    return types.from_bytes(base64.b64decode(file.get("blob") or file["data"]), file["mimeType"])


def get_tool_name(call: types.ToolCall) -> str:
    return f"{call.server_name}/{call.name}" if call.server_name else str(call.name)


def evaluate_rules(rules: list[Json], name: str) -> str:
    """The most specific rule applies. Among equally specific rules, a denial takes precedence."""
    for pattern in (name, name.partition("/")[0] + "/*", "*"):
        if decisions := {rule["decision"] for rule in rules if rule["tool"] == pattern}:
            return "deny" if "deny" in decisions else "allow"
    return "allow" if name in AUTO_APPROVED_TOOLS else "ask"


class Bridge:
    agent: Agent
    session: str
    options: Json
    reported_usage: types.UsageMetadata

    def __init__(self) -> None:
        self.ids = itertools.count()
        self.pending_requests: dict[int, asyncio.Future[Json]] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        #: The HTTP status of the turn's latest failed model call.
        self.http_status = 0

    def __deepcopy__(self, _: object) -> "Bridge":
        """The SDK deep-copies its configuration, including the hooks, which are bound to this object."""
        return self

    async def send_request(self, method: str, **params: object) -> Json:
        request_id = next(self.ids)
        self.pending_requests[request_id] = asyncio.get_running_loop().create_future()
        send_message(id=request_id, method=method, params={"sessionId": self.session, **params})
        return await self.pending_requests[request_id]

    def send_update(self, kind: str, **fields: object) -> None:
        send_message(
            method="session/update", params={"sessionId": self.session, "update": {"sessionUpdate": kind, **fields}}
        )

    def send_chunk(self, kind: str, text: str, **meta: object) -> None:
        if text:
            self.send_update(f"agent_{kind}_chunk", content={"type": "text", "text": text}, _meta=meta)

    def report_usage(self) -> None:
        """Reports the increase in the SDK's total, which is cumulative over the conversation."""
        total = self.agent.conversation.total_usage
        delta, self.reported_usage = total - self.reported_usage, total
        usage = {
            "inputTokens": delta.prompt_token_count,
            "outputTokens": delta.candidates_token_count,
            "cachedReadTokens": delta.cached_content_token_count,
            "thoughtTokens": delta.thoughts_token_count,
        }
        if any(usage.values()):
            send_message(
                method="_a2a/usage", params={"model": self.options["model"] or models.DEFAULT_MODEL, "usage": usage}
            )

    async def before_tool(self, call: types.ToolCall) -> types.HookResult:
        self.report_usage()
        name = get_tool_name(call)
        self.send_update(
            "tool_call", toolCallId=call.id, name=name, title=name, rawInput=call.args, status="in_progress"
        )
        decision, reason = evaluate_rules(self.options["rules"], name), "The operator's policy forbids this tool."
        if decision == "ask":
            answer = await self.send_request(
                "session/request_permission", toolCall={"toolCallId": call.id}, options=PERMISSION_OPTIONS
            )
            decision = "allow" if answer["outcome"].get("optionId") == "allow_once" else "deny"
            reason = answer.get("_meta", {}).get("reason", "The task was canceled.")
        if decision == "allow":
            return types.HookResult(allow=True)
        self.send_update("tool_call_update", toolCallId=call.id, status="failed", rawOutput=reason)
        return types.HookResult(allow=False, message=reason)

    async def after_tool(self, result: types.ToolResult) -> None:
        output = result.error or result.model_dump(mode="json")["result"]
        status = "failed" if result.error else "completed"
        self.send_update("tool_call_update", toolCallId=result.id, status=status, rawOutput=output)

    async def after_tool_error(self, error: Exception) -> None:
        self.send_update(
            "tool_call_update", toolCallId=getattr(error, "call_id", ""), status="failed", rawOutput=str(error)
        )

    async def ask_questions(self, spec: types.AskQuestionInteractionSpec) -> types.QuestionHookResult:
        prompts = [
            {"text": item.question, "options": [option.text for option in item.options]} for item in spec.questions
        ]
        result = await self.send_request("_a2a/ask", prompts=prompts)
        answers = result.get("answers") or [result["refusal"]] * len(prompts)
        responses = []
        for question, answer in zip(spec.questions, answers, strict=True):
            chosen = [option.id for option in question.options if option.text == answer]
            freeform = "" if chosen else answer
            responses.append(types.QuestionResponse(selected_option_ids=chosen, freeform_response=freeform))
        return types.QuestionHookResult(responses=responses)

    async def open_session(self, params: Json) -> Json:
        options = self.options = params["_meta"]
        self.session = params.get("sessionId") or str(uuid.uuid4())
        modes = types.SessionContinuationMode
        endpoint = types.GeminiAPIEndpoint(
            base_url=options["baseUrl"],
            api_key=options["apiKey"],
            options=types.GeminiModelOptions(max_output_tokens=options["maxOutputTokens"]),
        )
        targets = {
            types.ModelType.TEXT: options["model"] or models.DEFAULT_MODEL,
            types.ModelType.IMAGE: models.DEFAULT_IMAGE_GENERATION_MODEL,
        }
        threshold = options["capabilities"]["compactionThreshold"]
        config = LocalAgentConfig(
            models=[types.ModelTarget(name=name, types=[kind], endpoint=endpoint) for kind, name in targets.items()],
            system_instructions=options["instructions"],
            capabilities=build_capabilities(options["capabilities"]),
            compaction_config=types.CompactionConfig(token_threshold=threshold) if threshold else None,
            retry_config=types.RetryConfig(api_retry=types.ModelAPIRetryConfig(max_retries=options["maxRetries"])),
            # `before_tool` makes the decision, because a policy's denial cannot include the caller's reason.
            policies=[policy.allow("*")],
            hooks=[
                hooks.pre_tool_call_decide(self.before_tool),
                hooks.post_tool_call(self.after_tool),
                hooks.on_tool_error(self.after_tool_error),
                hooks.on_interaction(self.ask_questions),
            ],
            mcp_servers=options["mcpServers"],
            workspaces=options["workspaces"] + options["readable"],
            skills_paths=[os.path.abspath(path) for path in options["skillsPaths"]],
            response_schema=options["responseSchema"],
            conversation_id=self.session,
            session_continuation_mode=modes.RESUME if "sessionId" in params else modes.CREATE_ONLY,
            save_dir=create_session_directory(options["saveDir"], self.session),
            app_data_dir=create_session_directory(options["appDataDir"], self.session),
        )
        self.agent = await Agent(config).__aenter__()
        self.reported_usage = self.agent.conversation.total_usage
        return {"sessionId": self.session}

    async def run_prompt(self, params: Json) -> Json:
        conversation = self.agent.conversation
        self.http_status, data = 0, None
        await conversation.send([convert_block(block) for block in params["prompt"]])
        try:
            async for step in conversation.receive_steps():
                self.report_usage()
                self.publish_step(step)
                if step.type == types.StepType.FINISH and not step.parent_trajectory_id:
                    data = step.structured_output
        except types.AntigravityCancelledError:
            return {"stopReason": "cancelled"}
        finally:
            self.report_usage()
        return {"stopReason": "end_turn", "_meta": {"data": data}}

    def publish_step(self, step: types.Step) -> None:
        if step.status == types.StepStatus.ERROR:
            if status := getattr(step, "http_code", 0):
                self.http_status = status
                if "retry" in f"{step.error} {step.content}".lower():
                    self.send_chunk("thought", step.error, retry=True, status=status)
        elif (step.source, step.target) == (types.StepSource.MODEL, types.StepTarget.USER):
            self.send_chunk("thought", step.thinking_delta)
            # A subagent's text is input for the main agent, and is not part of the answer.
            if not step.parent_trajectory_id:
                self.send_chunk("message", step.content_delta)

    async def handle_request(self, message: Json) -> None:
        try:
            if message["method"] == "initialize":
                inputs = {"image": True, "embeddedContext": True}
                result = {
                    "protocolVersion": 1,
                    "agentCapabilities": {"loadSession": True, "promptCapabilities": inputs},
                }
            elif message["method"] == "session/prompt":
                result = await self.run_prompt(message["params"])
            else:
                result = await self.open_session(message["params"])
        except Exception as error:
            send_message(id=message["id"], error={"code": self.http_status or INTERNAL_ERROR, "message": str(error)})
            # The SDK has lost its connection, so a new bridge has to resume the conversation.
            os._exit(1)
        send_message(id=message["id"], result=result)

    def spawn(self, coroutine: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def serve(self) -> None:
        reader = asyncio.StreamReader(limit=MAX_LINE_BYTES)
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
        async for line in reader:
            message = json.loads(line)
            if "method" not in message:
                self.pending_requests.pop(message["id"]).set_result(message["result"])
            elif message["method"] == "session/cancel":
                self.spawn(self.agent.conversation.cancel())
            else:
                self.spawn(self.handle_request(message))


asyncio.run(Bridge().serve())
