// Every stage at a glance, with those that need attention first.
import { alarmTable, noAlarms, sentence, stateWords } from "../alarms.js";
import { feed, get } from "../api.js";
import { el, fill, patch, svg } from "../dom.js";
import { count, number, words } from "../format.js";
import { pageLink, remember, stageLink } from "../links.js";
import { believed, byPriority, byUrgency, isFleet, isSilenced, live } from "../live.js";
import {
  choice,
  field,
  filterForm,
  historyNotice,
  local,
  matches,
  panel,
  priorityMark,
  search,
  stateChip,
  tone,
} from "../widgets.js";
import { journalTable } from "./journal.js";

const GROUPS = {
  alarm: "In alarm",
  blind: "Blind",
  caution: "Watched with limits",
  idle: "Not watched",
  normal: "Normal",
};
const FEW_STAGES = 12;
const MOST_ALARMS = 8;
const LATEST_ENTRIES = 8;
const TREND_POINTS = 60;

export function overviewPage(root, { query }) {
  const onFilter = () => (remember(filters.values()), update());
  const shows = choice("show", [["", "All stages"], ...Object.entries(GROUPS)], query.show);
  const filters = filterForm(onFilter, search("Find", query.text), field("Show", shows));
  const [summary, tiles, alarms, recent] = [el("p.summary"), el("div.tiles"), el("div"), el("div")];
  fill(root, el("div.heading", {}, el("div", {}, el("h1", {}, "Overview"), summary), filters), tiles, alarms, recent);
  let drawn = new Map();

  function update() {
    const stages = describeStages();
    const { text, show } = filters.values();
    const inGroup = (stage, group) => stage.group === group || (group !== "normal" && tone(stage.state) === group);
    const shown = stages.filter(
      (stage) => (!show || inGroup(stage, show)) && matches(text, stage.name, isFleet() ? stage.gateway : ""),
    );
    // A few stages keep their places. Among many, trouble must not hide below the fold.
    const few = stages.length <= FEW_STAGES;
    if (!few)
      shown.sort((a, b) => groupRank(a) - groupRank(b) || (a.group === "alarm" ? byUrgency(a.alarm, b.alarm) : 0));
    patch(summary, tally(stages));
    tiles.classList.toggle("large", few);
    patch(
      tiles,
      shown.length
        ? changedTiles(shown)
        : el("p.empty", {}, stages.length ? "No stage matches." : "There are no stages."),
    );
    patch(alarms, few && currentAlarms());
  }

  /** A tile far out of sight is built anew only when its state changes, not for every score. */
  function changedTiles(stages) {
    const existing = new Map([...tiles.children].map((child) => [child.dataset.key, child]));
    const before = drawn;
    drawn = new Map(
      stages.map((stage) => [keyOf(stage), [stage.state, stage.detail, stage.alarm?.id, stage.alarm?.revision].join()]),
    );
    return stages.map((stage) => {
      const old = existing.get(keyOf(stage));
      return old && before.get(keyOf(stage)) === drawn.get(keyOf(stage)) && !isNearView(old) ? old : tile(stage);
    });
  }

  const showRecent = (data, error) =>
    patch(recent, panel("Latest in the journal", historyNotice(data, error), data && journalTable(data.entries)));
  const latest = feed(
    (options) => get("journal", { limit: LATEST_ENTRIES }, options),
    showRecent,
    () => 3,
  );
  return { update, feeds: live.status.stages.length <= FEW_STAGES ? [latest] : [] };
}

function isNearView(element) {
  const { top } = element.getBoundingClientRect();
  return top > -innerHeight / 2 && top < 1.5 * innerHeight;
}

const keyOf = ({ gateway, name }) => `${gateway}/${name}`;
const groupRank = ({ group }) => Object.keys(GROUPS).indexOf(group);

function describeStages() {
  const alarms = new Map();
  for (const alarm of live.status.alarms.toSorted(byUrgency).reverse())
    alarms.set(`${alarm.gateway}/${alarm.stage}`, alarm);
  return live.status.stages.map(believed).map((stage) => {
    const alarm = alarms.get(keyOf(stage));
    const limited = tone(stage.state) === "normal" && (alarm || stage.shadow);
    return { ...stage, alarm, group: alarm && !isSilenced(alarm) ? "alarm" : limited ? "caution" : tone(stage.state) };
  });
}

function tally(stages) {
  const counts = Object.entries(GROUPS).map(([group, label]) => [
    stages.filter((stage) => stage.group === group).length,
    label,
  ]);
  return counts
    .filter(([total]) => total)
    .map(([total, label]) => `${count(total)} ${label.toLowerCase()}`)
    .join(" · ");
}

function tile(stage) {
  const { alarm, group, state } = stage;
  const scoring = ["normal", "caution"].includes(tone(state));
  const silenced = alarm && isSilenced(alarm) && state !== "monitoring" ? `${stateWords(alarm.state)}: ` : "";
  const note =
    alarm && scoring
      ? silenced + sentence(alarm)
      : local(stage.detail) || (stage.shadow ? "In shadow: raises no alarms" : "");
  const style = `tile ${tone(state)} ${group === "alarm" ? `alarmed ${alarm.priority} ${alarm.state}` : ""}`;
  return el(
    "a",
    { class: style, href: stageLink(stage.gateway, stage.name), "data-key": keyOf(stage) },
    el(
      "div.tile-head",
      {},
      alarm && priorityMark(alarm),
      el("strong", {}, stage.name, isFleet() && el("small", {}, stage.gateway)),
      alarm && state === "monitoring" ? el("span.chip.alarm", {}, alarmWord(alarm)) : stateChip(state),
    ),
    el("p", { title: note }, note),
    scoring && stage.score != null && [trend(stage.recent_percent), score(stage)],
  );
}

const alarmWord = (alarm) => (isSilenced(alarm) ? words(alarm.state) : alarm.active ? "In alarm" : "Returned");

function score({ score, threshold }) {
  return el(
    "div.tile-score",
    {},
    el("span", {}, "Score ", el("b", { class: score > threshold && "over" }, number(score, 3))),
    el("span", {}, `Threshold ${number(threshold, 3)}`),
  );
}

/** The threshold is at the same height on every tile, so that tiles compare at a glance. */
function trend(percents) {
  const height = (percent) => (percent <= 100 ? 98 - Math.max(percent, 0) * 0.58 : 2 + 3800 / percent);
  const points = percents.map((percent, i) => `${TREND_POINTS - percents.length + i},${Math.round(height(percent))}`);
  return svg(
    "svg",
    { class: "trend", viewBox: `0 0 ${TREND_POINTS - 1} 100`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path", { class: "limit", d: `M0 40H${TREND_POINTS}` }),
    svg("polyline", { points: points.join(" ") }),
  );
}

function currentAlarms() {
  const alarms = live.status.alarms.toSorted((a, b) => isSilenced(a) - isSilenced(b) || byPriority(a, b));
  const more =
    alarms.length > MOST_ALARMS && el("a.more", { href: pageLink("alarms") }, `All ${count(alarms.length)} alarms`);
  return panel("Current alarms", alarmTable(alarms.slice(0, MOST_ALARMS), { empty: noAlarms("None") }), more);
}
