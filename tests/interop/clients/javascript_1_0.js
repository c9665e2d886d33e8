// Drives @a2a-js/sdk 1.x.

import * as a2a from "a2a-1.0";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "a2a-1.0/client";
import { GrpcTransportFactory } from "a2a-1.0/client/grpc";
import { serve, buildAuthOptions } from "./driver.js";

const TRANSPORTS = [new JsonRpcTransportFactory(), new RestTransportFactory(), new GrpcTransportFactory()];

/** @param {import("./driver.js").Call} call */
async function* perform(call) {
  const { params } = call;
  const card = await new DefaultAgentCardResolver().resolve(call.url);
  const transports = TRANSPORTS.filter((transport) => transport.protocolName === call.binding);
  const client = await new ClientFactory({ transports }).createFromAgentCard(card);
  const options = buildAuthOptions(call);
  switch (call.operation) {
    case "card":
      yield card;
      break;
    case "verify":
      // The verifier parses the card itself, and loses the security schemes of one that is already parsed.
      await a2a.verifyAgentCardSignature(async (id) =>
        params.keys.find((/** @type {{kid: string}} */ key) => key.kid === id),
      )(/** @type {a2a.AgentCard} */ (a2a.AgentCard.toJSON(card)));
      yield card;
      break;
    case "extendedCard":
      yield a2a.AgentCard.toJSON(await client.getAgentCard(options));
      break;
    case "send": {
      const result = await client.sendMessage(a2a.SendMessageRequest.fromJSON(params), options);
      yield "messageId" in result ? { message: a2a.Message.toJSON(result) } : { task: a2a.Task.toJSON(result) };
      break;
    }
    case "stream":
      yield* encodeEvents(client.sendMessageStream(a2a.SendMessageRequest.fromJSON(params), options));
      break;
    case "subscribe":
      yield* encodeEvents(client.resubscribeTask(a2a.SubscribeToTaskRequest.fromJSON(params), options));
      break;
    case "get":
      yield a2a.Task.toJSON(await client.getTask(a2a.GetTaskRequest.fromJSON(params), options));
      break;
    case "list":
      yield a2a.ListTasksResponse.toJSON(await client.listTasks(a2a.ListTasksRequest.fromJSON(params), options));
      break;
    case "cancel":
      yield a2a.Task.toJSON(await client.cancelTask(a2a.CancelTaskRequest.fromJSON(params), options));
      break;
    case "createPush": {
      const config = a2a.TaskPushNotificationConfig.fromJSON(params);
      yield a2a.TaskPushNotificationConfig.toJSON(await client.createTaskPushNotificationConfig(config, options));
      break;
    }
    case "getPush": {
      const request = a2a.GetTaskPushNotificationConfigRequest.fromJSON(params);
      yield a2a.TaskPushNotificationConfig.toJSON(await client.getTaskPushNotificationConfig(request, options));
      break;
    }
    case "listPush": {
      const request = a2a.ListTaskPushNotificationConfigsRequest.fromJSON(params);
      const page = await client.listTaskPushNotificationConfig(request, options);
      yield a2a.ListTaskPushNotificationConfigsResponse.toJSON(page);
      break;
    }
    case "deletePush": {
      const request = a2a.DeleteTaskPushNotificationConfigRequest.fromJSON(params);
      yield await client.deleteTaskPushNotificationConfig(request, options);
      break;
    }
    default:
      throw new Error(`no operation ${call.operation}`);
  }
}

/** @param {AsyncIterable<a2a.StreamResponse>} stream */
async function* encodeEvents(stream) {
  for await (const event of stream) yield a2a.StreamResponse.toJSON(event);
}

serve(perform);
