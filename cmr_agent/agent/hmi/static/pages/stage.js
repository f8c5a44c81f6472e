// One stage: what is wrong in a sentence, the trends behind it, and its particulars.
import { acknowledgeButton, sentence, shelfButton, stateNote, stateWords } from "../alarms.js";
import { feed, get } from "../api.js";
import { el, fill, patch } from "../dom.js";
import { count, duration, number, percent, words } from "../format.js";
import { alarmLink, modelsLink, pageLink } from "../links.js";
import { believed, byUrgency, live } from "../live.js";
import { may } from "../session.js";
import { SHORTEST_LIVE_S, later, trend } from "../trend.js";
import {
  actionButton,
  facts,
  historyNotice,
  local,
  notice,
  panel,
  placeName,
  priorityMark,
  stateChip,
  tone,
  when,
} from "../widgets.js";

const WINDOWS_IN_VIEW = 20;

export function stagePage(root, { parts: [gateway, name = ""] }) {
  const path = `stages/${encodeURIComponent(name)}`;
  const [top, main, particulars, past] = [el("div"), el("div"), el("div"), el("div")];
  fill(root, top, el("div.columns", {}, main, el("aside", {}, particulars, past)));
  let [details, trends] = [null, null];

  function showDetails(data) {
    if (!data) return;
    details = data;
    trends ??= trend(details, () => ({
      length: Math.max(WINDOWS_IN_VIEW * details.window * details.period_s, SHORTEST_LIVE_S),
    }));
    if (!main.firstChild) main.append(trends.element);
    trends.tick();
    update();
  }

  function update() {
    const brief = live.status.stages.find((stage) => stage.gateway === gateway && stage.name === name);
    if (!brief)
      return patch(
        top,
        el("h1", {}, name),
        notice("blind", `There is no stage ${name} on ${gateway}. It may have been renamed or removed.`),
      );
    const stage = believed({ ...details, ...brief });
    const alarms = live.status.alarms
      .filter((alarm) => alarm.gateway === gateway && alarm.stage === name)
      .sort(byUrgency);
    patch(
      top,
      heading(stage, trends),
      alarms.map((alarm) => alarmHeadline(alarm, true)),
      stateHeadline(stage, alarms),
      outages(stage),
    );
    patch(particulars, details && panel("Stage", stageFacts(stage)));
  }

  const detailsFeed = feed(
    (options) => get(path, { gateway }, options),
    showDetails,
    () => 2,
  );
  const showPast = (data, error) =>
    patch(past, panel("Recent alarms", historyNotice(data, error), data && pastAlarms(data.alarms, gateway, name)));
  const pastFeed = feed(
    (options) => get(`${path}/alarms`, { gateway, limit: 8 }, options),
    showPast,
    () => 5,
  );
  const deferred = later(() => trends);
  return { title: name, update, feeds: [detailsFeed, pastFeed, deferred], close: deferred.close };
}

function heading({ gateway, name: stage, state, effects }, trends) {
  const [start, end] = trends?.bounds().map(Math.floor) ?? [];
  const mark = (label, kind) => actionButton(label, "markPeriod", { gateway, stage, start, end, label: kind });
  return el(
    "div.heading",
    {},
    el("div.titled", {}, el("h1", {}, placeName(gateway, stage)), stateChip(state)),
    el(
      "div.buttons",
      {},
      may("engineer") && [
        state === "unfamiliar" && mark("Accept this mode…", "accepted_mode"),
        mark("Mark this period…", "faulty"),
      ],
      effects &&
        state !== "out_of_service" &&
        actionButton("Take out of service…", "takeOut", { gateway, stage, effects }),
      el("a.button", { href: modelsLink(gateway, stage) }, "Models"),
    ),
  );
}

export function alarmHeadline(alarm, linked, ...moreButtons) {
  const text = linked ? el("a", { href: alarmLink(alarm.id) }, sentence(alarm)) : sentence(alarm);
  const notes = [
    stateWords(alarm.state),
    stateNote(alarm),
    `${words(alarm.priority)} priority`,
    alarm.verdict && `Marked ${alarm.verdict}`,
  ];
  return el(
    "div",
    { class: `headline ${alarm.priority} ${alarm.state}`, "data-key": alarm.id },
    priorityMark(alarm),
    el("div", {}, el("p.sentence", {}, text), el("p.notes", {}, notes.filter(Boolean).join(" · "))),
    el("div.buttons", {}, acknowledgeButton(alarm), shelfButton(alarm), moreButtons),
  );
}

function stateHeadline({ name, state, detail, score, threshold, shadow }, alarms) {
  const watched = ["normal", "caution"].includes(tone(state));
  if (state === "monitoring" && alarms.length) return null;
  const calm =
    score > threshold
      ? `The score of ${name} is over its threshold, but not yet for long enough to alarm`
      : `The sensors of ${name} follow its actuators`;
  const text =
    state === "monitoring"
      ? calm
      : state === "unknown"
        ? `The state of ${name} is not known`
        : watched
          ? `${name} is watched with limits`
          : `${name} is not being watched`;
  const notes = [local(detail), shadow && "It runs in shadow, so its alarms are recorded and not announced"]
    .filter(Boolean)
    .join(" · ");
  return el(
    `div.headline.${tone(state)}`,
    { "data-key": "state" },
    el("div", {}, el("p.sentence", {}, text), notes && el("p.notes", {}, notes)),
  );
}

function outages({ gateway, name }) {
  const all = live.status.gateways.find((each) => each.gateway === gateway).outages;
  return all
    .filter((outage) => outage.stage === name)
    .map(({ stage, tag, hold }) =>
      el(
        "div.headline.idle",
        { "data-key": `outage ${tag}` },
        el(
          "div",
          {},
          el("strong", {}, `${tag ?? stage} is out of service until ${when(hold.until)}`),
          el("p.notes", {}, `${hold.user}: ${hold.reason}`),
        ),
        el("div.buttons", {}, actionButton("Return to service", "putBack", { gateway, stage, tag })),
      ),
    );
}

function stageFacts(stage) {
  return facts([
    ["Score", number(stage.score, 3)],
    ["Threshold", `${number(stage.threshold, 3)}${stage.provisional ? ", provisional" : ""}`],
    ["Last scored", when(stage.scored_at)],
    ["Model", stage.model_version ? `Version ${stage.model_version}` : "None yet"],
    stage.data_needed_s != null && ["Data still needed", duration(stage.data_needed_s)],
    ["Window", `${duration(stage.window * stage.period_s)}, every ${duration(stage.stride * stage.period_s)}`],
    ["Windows scored", count(stage.windows_scored)],
    stage.windows_skipped > 0 && ["Windows skipped", count(stage.windows_skipped)],
    [
      "Samples missing",
      stage.gap_slots ? `${count(stage.gap_slots)} (${percent(stage.gap_slots / stage.slots)})` : "0",
    ],
    stage.missing_tags.length > 0 && ["No value now", stage.missing_tags.join(", ")],
    stage.lag_s >= 2 && ["Behind by", duration(stage.lag_s)],
    stage.shadow_alarms_per_week != null && ["Shadow alarms", `${number(stage.shadow_alarms_per_week, 2)} a week`],
  ]);
}

function pastAlarms(alarms, gateway, stage) {
  if (!alarms.length) return el("p.empty", {}, "None.");
  const item = (alarm) => {
    const notes = [when(alarm.raised_at), stateWords(alarm.state), alarm.verdict && `marked ${alarm.verdict}`];
    return el(
      "li",
      { "data-key": alarm.id },
      el("a.message", { href: alarmLink(alarm.id) }, local(alarm.message)),
      el("small", {}, notes.filter(Boolean).join(" · ")),
    );
  };
  return [
    el("ul.log", {}, alarms.map(item)),
    el("a.more", { href: pageLink("journal", { gateway, stage }) }, "The stage's journal"),
  ];
}
