"""The painter of python_1_0.py, on the official A2A 0.3 server."""

import asyncio
import socket

import uvicorn
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentSkill, DataPart, Part, TextPart
from starlette.applications import Starlette


class Painter(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        updater = TaskUpdater(event_queue, context.task_id or "", context.context_id or "")
        if context.current_task:
            await updater.start_work()
            await asyncio.sleep(0.1)
            done = TextPart(text=f"Painted {context.get_user_input()}.")
            await updater.add_artifact([Part(done), Part(DataPart(data={"dry": "no"}))])
            await updater.complete()
        else:
            await updater.requires_input(updater.new_agent_message([Part(TextPart(text="Which colour?"))]), final=True)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id or "", context.context_id or "").cancel()


def create_app(url: str, binding: str) -> Starlette:
    card = AgentCard(
        name="Painter",
        description="",
        version="1",
        url=url,
        preferred_transport=binding,
        capabilities=AgentCapabilities(),
        default_input_modes=["text"],
        default_output_modes=["text"],
        skills=[AgentSkill(id="paint", name="Paint", description="", tags=[])],
    )
    handler = DefaultRequestHandler(Painter(), InMemoryTaskStore())
    if binding == "JSONRPC":
        return A2AStarletteApplication(card, handler).build()
    return A2ARESTFastAPIApplication(card, handler).build()


app, listener = Starlette(), socket.create_server(("127.0.0.1", 0))
base = f"http://127.0.0.1:{listener.getsockname()[1]}"
for name in ("JSONRPC", "HTTP+JSON"):
    app.mount(f"/{name}", create_app(f"{base}/{name}/", name))
print(base, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
