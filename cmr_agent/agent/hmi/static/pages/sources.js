// The links to the plant, what they have lost, and the health of each gateway.
import { el, fill, patch } from "../dom.js";
import { age, count, number, percent, plural, seconds } from "../format.js";
import { remember } from "../links.js";
import { live, now } from "../live.js";
import { filterForm, local, matches, panel, placeName, search, stateChip, table, when } from "../widgets.js";

const MOST_TAG_PROBLEMS = 10;
const PROTOCOLS = { opcua: "OPC UA", modbus: "Modbus" };

export function sourcesPage(root, { query }) {
  const filters = filterForm(() => (remember(filters.values()), update()), search("Find", query.text));
  const [summary, content] = [el("p.summary"), el("div")];
  fill(root, el("div.heading", {}, el("div", {}, el("h1", {}, "Sources"), summary), filters), content);

  function update() {
    const { text } = filters.values();
    const all = live.status.sources.map((source) => (live.lost ? { ...source, link: "unknown", detail: "" } : source));
    const isUp = ({ link }) => link === "connected";
    const sources = all
      .filter((source) => matches(text, source.gateway, source.name, source.endpoint))
      .sort((a, b) => isUp(a) - isUp(b));
    const gateways = live.status.gateways
      .filter(({ gateway }) => matches(text, gateway))
      .sort((a, b) => !a.silence - !b.silence);
    patch(summary, `${count(all.filter(isUp).length)} of ${plural(all.length, "source")} connected`);
    patch(content, panel("Links to the plant", sourceTable(sources)), panel("Gateways", gatewayTable(gateways)));
  }

  return { update };
}

function sourceTable(sources) {
  const loss = ({ lost_samples: lost, samples }) => [
    count(lost),
    lost > 0 && el("small", {}, percent(lost / (lost + samples))),
  ];
  const columns = [
    [
      "Source",
      (source) => [
        el("strong", {}, placeName(source.gateway, source.name)),
        el("small", {}, `${PROTOCOLS[source.protocol] ?? source.protocol} · ${source.endpoint}`),
      ],
    ],
    [
      "Link",
      ({ link, since }) => [stateChip(link), link !== "unknown" && el("small", {}, `since ${when(since)}`)],
      "tight",
    ],
    ["Samples", ({ samples }) => count(samples), "number"],
    ["Lost", loss, "number"],
    ["Reconnects", ({ reconnects }) => count(reconnects), "number"],
    ["Clock offset", ({ clock_offset_s: offset }) => (offset == null ? "–" : `${offset.toFixed(2)} s`), "number"],
    ["Problems", sourceProblems, "wide"],
  ];
  return table(columns, sources, { key: ({ gateway, name }) => `${gateway}/${name}` });
}

function sourceProblems({ detail, tag_problems: problems, warnings }) {
  const tags = Object.entries(problems).map(([tag, problem]) =>
    problem.includes(tag) ? problem : `${tag}: ${problem}`,
  );
  const more = tags.length > MOST_TAG_PROBLEMS && `and ${plural(tags.length - MOST_TAG_PROBLEMS, "more tag")}`;
  return problemList([detail, ...warnings, ...tags.slice(0, MOST_TAG_PROBLEMS), more]);
}

function problemList(problems) {
  const present = problems.filter(Boolean);
  return present.length
    ? el(
        "ul.problems",
        {},
        present.map((problem) => el("li", {}, local(problem))),
      )
    : "–";
}

function gatewayTable(gateways) {
  const unknown = (gateway) => live.lost || gateway.silence;
  const agent = (gateway) =>
    unknown(gateway)
      ? stateChip("unknown", gateway.running ? "Not heard" : "Stopped")
      : [stateChip("connected", "Running"), el("small", {}, `for ${age(seconds(gateway.started_at), now())}`)];
  const storage = (gateway) =>
    unknown(gateway) ? "–" : gateway.storage.ok ? stateChip("connected", "Storing") : stateChip("degraded", "Fault");
  const columns = [
    ["Gateway", ({ gateway, device }) => [el("strong", {}, gateway), el("small", {}, `scores on ${device}`)]],
    ["Agent", agent, "tight"],
    ["Storage", storage, "tight"],
    [
      "Spool",
      ({ storage }) => [
        plural(storage.spool_records, "record"),
        el("small", {}, `${number(storage.spool_bytes / 1e6, 2)} MB`),
      ],
      "number",
    ],
    [
      "Dropped",
      ({ storage }) => [
        plural(storage.dropped_samples, "sample"),
        el("small", {}, plural(storage.dropped_scores, "score")),
      ],
      "number",
    ],
    [
      "Queued",
      (each) => [
        plural(each.queued_windows, "window"),
        el("small", {}, plural(each.pending_notifications, "notification")),
      ],
      "number",
    ],
    ["Problems", ({ silence, storage, warnings }) => problemList([silence, storage.detail, ...warnings]), "wide"],
  ];
  return table(columns, gateways, { key: ({ gateway }) => gateway });
}
