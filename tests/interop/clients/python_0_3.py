"""Drives a2a-sdk 0.3."""

from collections.abc import AsyncIterator

import httpx
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.utils.signing import create_signature_verifier
from pydantic import BaseModel

from driver import TLS_CONTEXT, Call, serve


async def dispatch_operation(client: Client, call: Call) -> AsyncIterator[BaseModel]:
    match call.operation:
        case "send" | "stream":
            async for event in client.send_message(types.Message(**call.params["message"])):
                yield event if isinstance(event, types.Message) else event[1] or event[0]
        case "subscribe":
            async for task, update in client.resubscribe(types.TaskIdParams(**call.params)):
                yield update or task
        case "get":
            yield await client.get_task(types.TaskQueryParams(**call.params))
        case "cancel":
            yield await client.cancel_task(types.TaskIdParams(**call.params))
        case "createPush":
            yield await client.set_task_callback(types.TaskPushNotificationConfig(**call.params))
        case "getPush":
            yield await client.get_task_callback(types.GetTaskPushNotificationConfigParams(**call.params))
        case "extendedCard":
            yield await client.get_card()
        case _:
            raise NotImplementedError(call.operation)


async def perform(call: Call) -> AsyncIterator[object]:
    # Its REST transport runs no interceptors, so the key is a header of the HTTP client.
    async with httpx.AsyncClient(
        timeout=None, verify=TLS_CONTEXT, headers={"Authorization": f"Bearer {call.key}"}
    ) as http:
        verifier = create_signature_verifier(call.get_signing_key, ["ES256"]) if call.operation == "verify" else None
        card = await A2ACardResolver(http, call.url).get_agent_card(signature_verifier=verifier)
        if call.operation in ("card", "verify"):
            yield card.model_dump(mode="json", exclude_none=True)
            return
        options = types.MessageSendConfiguration(**call.params.get("configuration", {}))
        config = ClientConfig(
            streaming=call.operation != "send",
            polling=not options.blocking,
            push_notification_configs=[options.push_notification_config] if options.push_notification_config else [],
            httpx_client=http,
            supported_transports=[call.binding],
        )
        async for result in dispatch_operation(ClientFactory(config).create(card), call):
            yield result.model_dump(mode="json", exclude_none=True)


serve(perform)
