"""A painter on the official A2A 1.0 server, at /JSONRPC and /HTTP+JSON. It asks for a colour, and then paints."""

import asyncio
import socket

import uvicorn
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.routing import Mount


class Painter(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = context.current_task or new_task_from_user_message(context.message)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        if not context.current_task:
            await event_queue.enqueue_event(task)
            await updater.requires_input(updater.new_agent_message([new_text_part("Which colour?")]))
            return
        await updater.start_work()
        await asyncio.sleep(0.1)
        await updater.add_artifact(
            [new_text_part(f"Painted {context.get_user_input()}."), new_data_part({"dry": "no"})]
        )
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id or "", context.context_id or "").cancel()


def create_mount(base: str, binding: str) -> Mount:
    interface = AgentInterface(url=f"{base}/{binding}/a2a", protocol_binding=binding, protocol_version="1.0")
    card = AgentCard(name="Painter", supported_interfaces=[interface], skills=[AgentSkill(id="paint", name="Paint")])
    handler = DefaultRequestHandler(Painter(), InMemoryTaskStore(), card)
    calls = (
        create_jsonrpc_routes(handler, "/a2a")
        if binding == "JSONRPC"
        else create_rest_routes(handler, path_prefix="/a2a")
    )
    return Mount(f"/{binding}", routes=[*create_agent_card_routes(card), *calls])


listener = socket.create_server(("127.0.0.1", 0))
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
print(url, flush=True)
app = Starlette(routes=[create_mount(url, "JSONRPC"), create_mount(url, "HTTP+JSON")])
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
