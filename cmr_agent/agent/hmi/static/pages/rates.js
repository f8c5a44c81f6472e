// How much the alarm system asks of operators, and which alarms are to blame.
import { alarmTable } from "../alarms.js";
import { feed, get, isoTime } from "../api.js";
import { bars } from "../charts/bars.js";
import { el, fill, patch } from "../dom.js";
import { count, duration, number, percent, seconds, words } from "../format.js";
import { pageLink, remember } from "../links.js";
import { live, now } from "../live.js";
import { choice, field, figure, filterForm, historyNotice, panel, stateChip, subject, table } from "../widgets.js";

// Label, bars, seconds in a bar, and the name of that length.
const PERIODS = {
  day: ["Last 24 hours", 24, 3600, "hour"],
  shift: ["Last 8 hours", 48, 600, "10 minutes"],
  week: ["Last 7 days", 42, 4 * 3600, "4 hours"],
  month: ["Last 30 days", 30, 86400, "day"],
};
const STANDING_AFTER_S = 86400;
const FLOOD = 10;

export function ratesPage(root, { query }) {
  const periods = Object.entries(PERIODS).map(([value, [label]]) => [value, label]);
  const filters = filterForm(
    () => (remember(filters.values()), statistics.reload()),
    field("Period", choice("period", periods, query.period)),
  );
  const [figures, plot, frequent, standing] = [el("div"), el("section.panel", { hidden: true }), el("div"), el("div")];
  fill(root, el("div.heading", {}, el("h1", {}, "Alarm rates"), filters), figures, plot, frequent, standing);
  const period = () => PERIODS[filters.values().period];
  const statistics = feed(load, show, () => 15);
  let chart = null;

  function load(options) {
    const [, buckets, width] = period();
    const zone = new Date().getTimezoneOffset() * 60;
    const end = Math.ceil((now() - zone) / width) * width + zone;
    return get("statistics", { start: isoTime(end - buckets * width), end: isoTime(end), buckets }, options);
  }

  function show(data, error) {
    patch(figures, historyNotice(data, error), data && keyFigures(data));
    patch(frequent, data && panel("Most frequent alarms", frequentTable(data)));
    plot.hidden = !data;
    if (!data) return;
    const [, , width_s, unit] = period();
    const counts = { time: data.time.map(seconds), width_s, count: data.counts, label: `Alarms announced per ${unit}` };
    if (chart) chart.update(counts);
    else chart = bars(plot, counts);
  }

  function update() {
    const old = live.status.alarms.filter(
      (alarm) => alarm.active && now() - seconds(alarm.raised_at) > STANDING_AFTER_S,
    );
    patch(
      standing,
      panel(
        "Standing alarms",
        alarmTable(old.slice(0, 100), { empty: `No alarm has been active for over ${duration(STANDING_AFTER_S)}.` }),
      ),
    );
  }

  return { update, feeds: [statistics], close: () => chart?.destroy() };
}

function keyFigures({
  announcements,
  time,
  peak_per_10_min: peak,
  by_priority: byPriority,
  real,
  false: unfounded,
  chattering,
}) {
  const hours = (now() - seconds(time[0])) / 3600;
  return el(
    "div.figures",
    {},
    figure(count(announcements), "announced"),
    figure(number(announcements / hours, 2), "per hour, on average"),
    figure(
      count(peak),
      peak > FLOOD ? "in the worst 10 minutes: a flood" : "in the worst 10 minutes",
      peak > FLOOD && "caution",
    ),
    figure(["high", "medium", "low"].map((name) => count(byPriority[name] ?? 0)).join(" / "), "high / medium / low"),
    figure(`${count(real)} / ${count(unfounded)}`, "marked real / false"),
    figure(count(chattering), "chattering", chattering && "caution"),
  );
}

function frequentTable({ frequent, announcements }) {
  const journal = ({ gateway, stage }) => el("a", { href: pageLink("journal", { gateway, stage }) }, "Journal");
  const columns = [
    ["Where", subject],
    ["Kind", ({ kind }) => words(kind)],
    ["Announced", (row) => count(row.count), "number"],
    ["Share of all", (row) => percent(row.count / announcements), "number"],
    ["", ({ chattering }) => Boolean(chattering) && stateChip("degraded", "Chattering")],
    ["", journal, "tight end"],
  ];
  return table(columns, frequent, { empty: "No alarm was announced in this period." });
}
