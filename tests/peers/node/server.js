// A node-opcua server on loopback. Its one argument is a JSON object of options; it prints "ready" when it listens.
const opcua = require("node-opcua");
const { DataType, MessageSecurityMode, SecurityPolicy, StatusCodes, VariantArrayType } = opcua;

const { port, folder, users, channels = 0, limits = {} } = JSON.parse(process.argv[2]);
const COUNT_MS = 10;
const BLOCK_MS = 100;
const BLOCK_LENGTH = 6400;

// Calls step(n, time) for every multiple of the period, catching up after a delay.
function every(periodMs, step) {
  let next = Math.ceil(Date.now() / periodMs);
  setInterval(() => {
    for (; next * periodMs <= Date.now(); next++) step(next, new Date(next * periodMs));
  }, Math.min(periodMs / 2, 20));
}

function addPlant(addressSpace) {
  const namespace = addressSpace.registerNamespace("urn:plant");
  const plant = namespace.addFolder(addressSpace.rootFolder.objects, { browseName: "Plant" });
  const describe = (name, dataType) => ({ organizedBy: plant, browseName: name, nodeId: `s=${name}`, dataType });
  const add = (name, dataType, value, more = {}) => {
    const variable = namespace.addVariable({ ...describe(name, dataType), minimumSamplingInterval: 0, ...more });
    variable.setValueFromSource({ dataType, value, arrayType: more.valueRank ? VariantArrayType.Array : 0 });
    return variable;
  };

  add("Running", "Boolean", true);
  add("Speed", "Int16", -1450);
  add("Label", "String", "pump");
  const level = namespace.addAnalogDataItem({
    ...describe("Level", "Float"),
    engineeringUnits: opcua.standardUnits.millimetre,
    engineeringUnitsRange: { low: 0, high: 1000 },
  });
  level.setValueFromSource({ dataType: "Float", value: 812.5 });

  const count = add("Count", "Double", 0);
  addressSpace.installHistoricalDataNode(count, { maxOnlineValues: 10000 });
  every(COUNT_MS, (n, time) => count.setValueFromSource({ dataType: DataType.Double, value: n }, StatusCodes.Good, time));

  for (let at = 0; at < 30; at++) add(`T${at}`, "UInt32", at);

  const blocks = Array.from({ length: channels }, (_, at) =>
    add(`V${at}`, "Float", new Float32Array(BLOCK_LENGTH), { valueRank: 1 }),
  );
  const counter = add("Blocks", "UInt16", 0);
  every(BLOCK_MS, (n, time) => {
    for (const block of blocks) {
      const value = new Float32Array(BLOCK_LENGTH).map((_, at) => (n % 100) * BLOCK_LENGTH + at);
      block.setValueFromSource({ dataType: DataType.Float, arrayType: VariantArrayType.Array, value }, StatusCodes.Good, time);
    }
    counter.setValueFromSource({ dataType: DataType.UInt16, value: n % 65536 }, StatusCodes.Good, time);
  });
}

async function main() {
  opcua.MonitoredItem.minimumSamplingInterval = 0;
  const certificates = (name) =>
    new opcua.OPCUACertificateManager({ rootFolder: `${folder}/${name}`, automaticallyAcceptUnknownCertificate: false });
  const server = new opcua.OPCUAServer({
    port,
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    serverCertificateManager: certificates("pki"),
    userCertificateManager: certificates("users"),
    allowAnonymous: !users,
    userManager: { isValidUser: (name, password) => users?.[name] === password },
    securityModes: users ? [MessageSecurityMode.Sign, MessageSecurityMode.SignAndEncrypt] : [MessageSecurityMode.None],
    securityPolicies: users
      ? [SecurityPolicy.Basic256Sha256, SecurityPolicy.Aes128_Sha256_RsaOaep, SecurityPolicy.Aes256_Sha256_RsaPss]
      : [SecurityPolicy.None],
    serverCapabilities: { minSupportedSampleRate: 0, ...limits },
  });
  await server.initialize();
  addPlant(server.engine.addressSpace);
  await server.start();
  console.log("ready");
  process.stdin.on("end", () => process.exit()).resume();
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
