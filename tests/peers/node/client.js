// A node-opcua client. Its one argument is a JSON object of options, and it prints a JSON object on each line.
// It prints every change, or with `measure` the processor time that they cost.
const opcua = require("node-opcua");
const { setTimeout: sleep } = require("node:timers/promises");

const { endpoint, folder, namespace, names, encrypt, login, write, measure } = JSON.parse(process.argv[2]);
const say = (message) => console.log(JSON.stringify(message));

async function openSession() {
  const client = opcua.OPCUAClient.create({
    securityMode: encrypt ? "SignAndEncrypt" : "None",
    securityPolicy: encrypt ? "Basic256Sha256" : "None",
    endpointMustExist: false,
    clientCertificateManager: new opcua.OPCUACertificateManager({
      rootFolder: folder,
      automaticallyAcceptUnknownCertificate: true,
    }),
  });
  await client.connect(endpoint);
  for (;;) {
    try {
      return await client.createSession(login && { type: opcua.UserTokenType.UserName, ...login });
    } catch (error) {
      say({ refused: error.message });
      await sleep(500);
    }
  }
}

async function monitor(session, nodeIds, parameters, onChange) {
  const subscription = await session.createSubscription2({
    requestedPublishingInterval: measure?.publishMs ?? 50,
    requestedMaxKeepAliveCount: 1,
    requestedLifetimeCount: 600,
    maxNotificationsPerPublish: 20000,
    publishingEnabled: true,
  });
  for (let at = 0; at < nodeIds.length; at += 500) {
    const items = nodeIds.slice(at, at + 500).map((nodeId) => ({ nodeId, attributeId: opcua.AttributeIds.Value }));
    const group = opcua.ClientMonitoredItemGroup.create(subscription, items, parameters, opcua.TimestampsToReturn.Both);
    group.on("changed", (_, dataValue, index) => onChange(at + index, dataValue));
    await new Promise((resolve) => group.once("initialized", resolve));
  }
}

async function main() {
  process.stdin.on("end", () => process.exit()).resume();
  const session = await openSession();
  const index = (await session.readNamespaceArray()).indexOf(namespace);
  const wanted = names ?? Array.from({ length: measure.count }, (_, at) => `${measure.prefix}${at}`);
  const nodeIds = wanted.map((name) => `ns=${index};s=${name}`);
  const parameters = { samplingInterval: 0, queueSize: 20 };
  if (measure) {
    let values = 0;
    await monitor(session, nodeIds, parameters, (_, dataValue) => (values += dataValue.value.value.length ?? 1));
    await sleep(measure.settleMs);
    const before = process.cpuUsage();
    values = 0;
    await sleep(measure.watchMs);
    const { user, system } = process.cpuUsage(before);
    say({ values, seconds: (user + system) / 1e6 });
    await session.close();
    process.exit();
  }
  if (write) {
    const value = { value: { dataType: "Boolean", value: true } };
    const written = session.write({ nodeId: `ns=${index};s=${write}`, attributeId: opcua.AttributeIds.Value, value });
    say({ wrote: await written.then((status) => status.name, (error) => error.message) });
  }
  await monitor(session, nodeIds, parameters, (at, { value, statusCode }) =>
    say({ name: wanted[at], value: value.value, status: statusCode.name }),
  );
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
