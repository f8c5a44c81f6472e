// The current alarms, to filter, sort, acknowledge and shelve.
import { alarmName, alarmTable, noAlarms } from "../alarms.js";
import { el, fill, patch } from "../dom.js";
import { count, plural, words } from "../format.js";
import { remember } from "../links.js";
import { byPriority, byUrgency, isSilenced, live, needsAcknowledging } from "../live.js";
import {
  actionButton,
  choice,
  field,
  filterForm,
  icon,
  matches,
  panel,
  search,
  subject,
  table,
  when,
} from "../widgets.js";

const SHOWS = {
  "": ["All current", () => true],
  waiting: ["Unacknowledged", needsAcknowledging],
  active: ["Active", (alarm) => alarm.active && !isSilenced(alarm)],
  silenced: ["Shelved or suppressed", isSilenced],
};
// The default order ignores acknowledgement, so that rows do not move under the operator's finger.
const ORDERS = {
  priority: (a, b) => isSilenced(a) - isSilenced(b) || byPriority(a, b),
  time: (a, b) => b.announced_at.localeCompare(a.announced_at),
  place: (a, b) => alarmName(a).localeCompare(alarmName(b), "en", { numeric: true }),
  state: byUrgency,
};
const ROWS_AT_A_TIME = 100;

export function alarmsPage(root, { query }) {
  let [order, reversed, most] = [
    Object.hasOwn(ORDERS, query.order ?? "") ? query.order : "priority",
    Boolean(query.reversed),
    ROWS_AT_A_TIME,
  ];
  const onChange = () => (remember({ ...filters.values(), order, reversed: reversed ? 1 : null }), update());
  const filters = filterForm(
    onChange,
    search("Find", query.text),
    field(
      "Show",
      choice(
        "show",
        Object.entries(SHOWS).map(([value, [label]]) => [value, label]),
        query.show,
      ),
    ),
    field(
      "Priority",
      choice(
        "priority",
        [["", "Any"], ...["high", "medium", "low"].map((name) => [name, words(name)])],
        query.priority,
      ),
    ),
  );
  const [summary, all, list, outages] = [el("p.summary"), el("span"), el("section.panel", { onclick }), el("div")];
  filters.append(all);
  fill(root, el("div.heading", {}, el("div", {}, el("h1", {}, "Alarms"), summary), filters), list, outages);

  function onclick({ target }) {
    const { sort, more } = target.closest("button")?.dataset ?? {};
    if (sort) [order, reversed] = [sort, sort === order && !reversed];
    if (more) most += ROWS_AT_A_TIME;
    if (sort || more) onChange();
  }

  function heading(label, name) {
    const arrow = name === order && icon(reversed ? "M4 10l4-4 4 4" : "M4 6l4 4 4-4");
    const sorted = name === order && (reversed ? "ascending" : "descending");
    return el("th", { scope: "col", "aria-sort": sorted }, el("button.plain", { "data-sort": name }, label, arrow));
  }

  function update() {
    const { text, show, priority } = filters.values();
    const { alarms } = live.status;
    const found = alarms
      .filter((alarm) => SHOWS[show][1](alarm) && (!priority || alarm.priority === priority))
      .filter((alarm) => matches(text, alarmName(alarm), alarm.message, words(alarm.kind)))
      .sort((a, b) => (reversed ? -1 : 1) * ORDERS[order](a, b));
    const shown = found.slice(0, most);
    const events = shown.filter(needsAcknowledging).map(({ gateway, event_id }) => ({ gateway, event_id }));
    const hidden = alarms.length > found.length ? ` · ${count(alarms.length - found.length)} hidden by the filter` : "";
    patch(
      summary,
      `${plural(alarms.length, "current alarm")} · ${count(alarms.filter(needsAcknowledging).length)} unacknowledged${hidden}`,
    );
    patch(all, actionButton("Acknowledge all listed", "acknowledge", { events }, { disabled: !events.length }));
    const empty = alarms.length ? "No alarm matches the filter." : noAlarms("There are no current alarms");
    const more =
      found.length > most &&
      el("button.more", { "data-more": "rows" }, `Show more (${count(found.length - most)} left)`);
    patch(list, alarmTable(shown, { heading, empty }), more);
    patch(outages, outageList());
  }

  return { update };
}

function outageList() {
  const outages = live.status.gateways.flatMap(({ gateway, outages }) =>
    outages.map((outage) => ({ gateway, ...outage })),
  );
  const columns = [
    ["Stage", subject, "place"],
    ["What", ({ tag }) => tag ?? "The whole stage"],
    ["By", ({ hold }) => hold.user],
    ["Reason", ({ hold }) => hold.reason],
    ["Until", ({ hold }) => when(hold.until), "tight"],
    [
      "",
      ({ gateway, stage, tag }) => actionButton("Return to service", "putBack", { gateway, stage, tag }),
      "tight end",
    ],
  ];
  return (
    outages.length > 0 &&
    panel("Out of service", table(columns, outages, { key: ({ gateway, stage, tag }) => `${gateway}/${stage}/${tag}` }))
  );
}
