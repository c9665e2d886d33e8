"""Drives a2a-sdk 1.x. It authenticates with the scheme that the card declares."""

from collections.abc import AsyncIterator

import grpc
import httpx
from a2a import types
from a2a.client import (
    A2ACardResolver,
    AuthInterceptor,
    ClientCallContext,
    ClientConfig,
    ClientFactory,
    CredentialService,
)
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict

from driver import TLS_CONTEXT, Call, serve

STREAMS = {
    "send": ("send_message", types.SendMessageRequest),
    "stream": ("send_message", types.SendMessageRequest),
    "subscribe": ("subscribe", types.SubscribeToTaskRequest),
}
REQUESTS = {
    "get": ("get_task", types.GetTaskRequest),
    "list": ("list_tasks", types.ListTasksRequest),
    "cancel": ("cancel_task", types.CancelTaskRequest),
    "createPush": ("create_task_push_notification_config", types.TaskPushNotificationConfig),
    "getPush": ("get_task_push_notification_config", types.GetTaskPushNotificationConfigRequest),
    "listPush": ("list_task_push_notification_configs", types.ListTaskPushNotificationConfigsRequest),
    "deletePush": ("delete_task_push_notification_config", types.DeleteTaskPushNotificationConfigRequest),
    "extendedCard": ("get_extended_agent_card", types.GetExtendedAgentCardRequest),
}


class StaticKeyService(CredentialService):
    def __init__(self, key: str) -> None:
        self.key = key

    async def get_credentials(self, security_scheme_name: str, context: ClientCallContext | None) -> str:
        return self.key


async def perform(call: Call) -> AsyncIterator[object]:
    async with httpx.AsyncClient(timeout=None, verify=TLS_CONTEXT) as http:
        verifier = create_signature_verifier(call.get_signing_key, ["ES256"]) if call.operation == "verify" else None
        card = await A2ACardResolver(http, call.url).get_agent_card(signature_verifier=verifier)
        if call.operation in ("card", "verify"):
            yield MessageToDict(card)
            return
        config = ClientConfig(
            streaming=call.operation != "send",
            httpx_client=http,
            grpc_channel_factory=grpc.aio.insecure_channel,
            supported_protocol_bindings=[call.binding],
        )
        async with ClientFactory(config).create(
            card, interceptors=[AuthInterceptor(StaticKeyService(call.key))]
        ) as client:
            method, request = (STREAMS | REQUESTS)[call.operation]
            pending = getattr(client, method)(ParseDict(call.params, request()))
            if call.operation in STREAMS:
                async for event in pending:
                    yield MessageToDict(event)
            else:
                result = await pending
                yield None if result is None else MessageToDict(result)


serve(perform)
