// Model versions and refits: of all stages, or of one with its history and the engineer's actions.
import { feed, get } from "../api.js";
import { el, fill, patch } from "../dom.js";
import { duration, number, seconds, stamp, words } from "../format.js";
import { modelsLink, remember, stageLink } from "../links.js";
import { believed, gatewayNamed, isFleet, live } from "../live.js";
import { may } from "../session.js";
import {
  actionButton,
  figure,
  filterForm,
  historyNotice,
  local,
  matches,
  panel,
  placeName,
  search,
  stateChip,
  table,
} from "../widgets.js";

const minute = (iso) => stamp(seconds(iso)).slice(0, 16);
const scheduled = (text) => text?.replace(/T(\d\d:\d\d)\S*?([+-]\d\d:\d\d|Z)/, " $1") ?? "Not scheduled";

export function modelsPage(root, route) {
  return route.parts.length ? stageModels(root, ...route.parts) : allModels(root, route.query);
}

function allModels(root, query) {
  const filters = filterForm(() => (remember(filters.values()), update()), search("Find", query.text));
  const [summary, list] = [el("p.summary"), el("section.panel")];
  fill(root, el("div.heading", {}, el("div", {}, el("h1", {}, "Models"), summary), filters), list);
  let drawn;

  function update() {
    const { text } = filters.values();
    const rows = live.status.stages
      .map(believed)
      .filter((stage) => matches(text, placeName(stage.gateway, stage.name)))
      .map(modelRow);
    const refits = !isFleet() && live.status.gateways[0]?.refits;
    patch(summary, refits && `Next refit: ${scheduled(refits.next_run)}`);
    if (drawn === (drawn = JSON.stringify(rows))) return;
    const columns = [
      [
        "Stage",
        ({ gateway, name }) => el("a", { href: modelsLink(gateway, name) }, el("strong", {}, placeName(gateway, name))),
      ],
      ["State", ({ state }) => stateChip(state)],
      ["Version in use", ({ version }) => version ?? "None"],
      ["Threshold", ({ threshold }) => threshold],
      isFleet() && ["Next refit", ({ next }) => next],
      ["", ({ note }) => note && stateChip("degraded", note)],
    ];
    patch(
      list,
      table(
        columns,
        rows.sort((a, b) => !a.note - !b.note),
        { key: ({ gateway, name }) => `${gateway}/${name}` },
      ),
    );
  }

  return { update };
}

function modelRow({ gateway, name, state, model_version: version, threshold, provisional }) {
  const { running, awaiting_approval: awaiting, next_run: next } = gatewayNamed(gateway).refits;
  const note = awaiting[name]
    ? `Version ${awaiting[name]} awaits approval`
    : running.includes(name)
      ? "Refitting now"
      : "";
  return {
    gateway,
    name,
    state,
    version,
    note,
    next: scheduled(next),
    threshold: number(threshold, 3) + (provisional ? ", provisional" : ""),
  };
}

function stageModels(root, gateway, stage) {
  const content = root.appendChild(el("div"));
  let [data, error] = [null, null];
  const load = (options) => get(`stages/${encodeURIComponent(stage)}/models`, { gateway }, options);
  const models = feed(
    load,
    (...outcome) => (([data, error] = outcome), update()),
    () => 3,
  );

  function update() {
    const status = live.status.stages.find((each) => each.gateway === gateway && each.name === stage);
    const row = status && modelRow(believed(status));
    const heading = el(
      "div.heading",
      {},
      el("h1", {}, `Models of ${placeName(gateway, stage)}`),
      row && stageButtons(gateway, stage, data),
    );
    patch(
      content,
      heading,
      row && keyFigures(row),
      historyNotice(data, error),
      data && row && [versions(data, row), events(data.events), marks(data.marks)],
    );
  }

  return { title: `Models of ${stage}`, update, feeds: [models] };
}

function stageButtons(gateway, stage, data) {
  const own = { gateway, stage };
  const actions = [
    data?.rollback_to &&
      actionButton("Roll back…", "activate", { ...own, version: data.rollback_to, verb: "Roll back to" }),
    actionButton("Refit now…", "refit", own),
    actionButton("Mark a period…", "markPeriod", { ...own, label: "faulty" }),
    actionButton("Accept a mode…", "markPeriod", { ...own, label: "accepted_mode" }),
    actionButton("New baseline…", "newBaseline", own),
  ];
  const link = el("a.button", { href: stageLink(gateway, stage) }, `Stage ${stage}`);
  return el(
    "div.buttons",
    {},
    may("engineer") ? actions : el("span.summary", {}, "Sign in as an engineer to make changes."),
    link,
  );
}

function keyFigures({ gateway, version, threshold, next, note }) {
  const retrain = scheduled(gatewayNamed(gateway).refits.next_retrain);
  const figures = [
    figure(version ?? "None", "version in use"),
    figure(threshold, "threshold"),
    figure(next, "next refit"),
    figure(retrain, "next full retrain"),
  ];
  return el("div.figures", {}, figures, note && figure(note, "", "caution"));
}

function versions({ versions, approved }, { gateway, name: stage, version: active }) {
  const awaiting = gatewayNamed(gateway).refits.awaiting_approval[stage];
  const standing = ({ version }) => [
    version === active && "In use",
    version === approved && "Reference for drift",
    version === awaiting && "Awaits approval",
  ];
  const button = ({ version }) => {
    const verb = version === awaiting || version === active ? "Approve" : "Activate";
    return (
      may("engineer") &&
      !(version === active && version === approved) &&
      actionButton(`${verb}…`, "activate", { gateway, stage, version, verb })
    );
  };
  const learned = ({ periods }) => {
    const total = periods.reduce((sum, [start, end]) => sum + seconds(end) - seconds(start), 0);
    return periods.length
      ? [duration(total), el("small", {}, `${minute(periods[0][0])} to ${minute(periods.at(-1)[1])}`)]
      : "–";
  };
  const columns = [
    ["Version", ({ version }) => el("strong", {}, version), "tight"],
    ["", (each) => el("strong", {}, standing(each).filter(Boolean).join(" · "))],
    ["Made", ({ time }) => minute(time), "tight"],
    ["By", ({ job, user }) => [words(job), el("small", {}, user)]],
    ["Learned from", learned],
    ["Threshold", ({ threshold }) => number(threshold, 3), "number"],
    ["", button, "tight end"],
  ];
  return panel(
    "Versions",
    table(columns, versions, {
      key: ({ version }) => version,
      empty: "None yet. Run cmr-agent calibrate on the gateway.",
    }),
  );
}

function events(rows) {
  const columns = [
    ["Time", ({ time }) => minute(time), "tight"],
    ["Job", ({ job }) => words(job), "tight"],
    ["Outcome", ({ action, version }) => `${words(action)}${version ? ` version ${version}` : ""}`, "tight"],
    ["Who", ({ user }) => user, "place"],
    ["Why", ({ reason }) => local(reason)],
  ];
  return panel("Refits and changes", table(columns, rows, { key: ({ id }) => id }));
}

function marks(rows) {
  const columns = [
    ["From", ({ start }) => minute(start), "tight"],
    ["To", ({ end, label }) => (label === "baseline" ? "" : minute(end)), "tight"],
    ["Marked", ({ label }) => words(label), "tight"],
    ["Who", ({ user }) => user, "place"],
    ["Why", ({ reason }) => reason],
  ];
  return panel("Marked periods", table(columns, rows, { key: ({ id }) => id }));
}
