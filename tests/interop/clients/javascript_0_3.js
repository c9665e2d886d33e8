// Drives @a2a-js/sdk 0.3.

import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "a2a-0.3/client";
import { serve, buildAuthOptions } from "./driver.js";

const TRANSPORTS = [new JsonRpcTransportFactory(), new RestTransportFactory()];

/** @param {import("./driver.js").Call} call */
async function* perform(call) {
  const { params } = call;
  const card = await new DefaultAgentCardResolver().resolve(call.url);
  const transports = TRANSPORTS.filter((transport) => transport.protocolName === call.binding);
  const client = await new ClientFactory({ transports }).createFromAgentCard(card);
  const options = buildAuthOptions(call);
  /** @type {Record<string, () => Promise<unknown>>} */
  const requests = {
    card: async () => card,
    extendedCard: () => client.getAgentCard(options),
    send: () => client.sendMessage(params, options),
    get: () => client.getTask(params, options),
    cancel: () => client.cancelTask(params, options),
    createPush: () => client.setTaskPushNotificationConfig(params, options),
    getPush: () => client.getTaskPushNotificationConfig(params, options),
    listPush: () => client.listTaskPushNotificationConfig(params, options),
    deletePush: () => client.deleteTaskPushNotificationConfig(params, options),
  };
  if (call.operation === "stream") yield* client.sendMessageStream(params, options);
  else if (call.operation === "subscribe") yield* client.resubscribeTask(params, options);
  else yield await requests[call.operation]();
}

serve(perform);
