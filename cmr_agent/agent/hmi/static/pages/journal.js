// The append-only record of what happened, and who did what and why.
import { address, feed, get, isoTime } from "../api.js";
import { el, fill, patch } from "../dom.js";
import { count, seconds, stamp, words } from "../format.js";
import { alarmLink, remember } from "../links.js";
import { isFleet, live } from "../live.js";
import { choice, field, filterForm, historyNotice, local, priorityMark, search, subject, table } from "../widgets.js";

const PAGE = 100;
const TYPING_PAUSE_MS = 250;
const ACTIONS =
  "raised reannounced returned acknowledged shelved unshelved suppressed unsuppressed out_of_service in_service judged closed noted".split(
    " ",
  );

export function journalPage(root, { query }) {
  const starts = [null]; // where each page seen so far begins
  let [page, typing] = [0, null];
  const named = (names, all) => [["", all], ...[...new Set(names)].map((name) => [name, name])];
  const timeInput = (name) => el("input", { type: "datetime-local", name, value: query[name] });
  const download = el("a.button", { download: "" }, "Export CSV");
  const filters = filterForm(
    onFilter,
    search("Find", query.text),
    isFleet() &&
      field(
        "Gateway",
        choice(
          "gateway",
          named(
            live.status.gateways.map((each) => each.gateway),
            "All",
          ),
          query.gateway,
        ),
      ),
    field(
      "Stage",
      choice(
        "stage",
        named([...live.status.stages.map((each) => each.name), query.stage].filter(Boolean), "All"),
        query.stage,
      ),
    ),
    field("Event", choice("action", [["", "All"], ...ACTIONS.map((name) => [name, words(name)])], query.action)),
    field("From", timeInput("start")),
    field("To", timeInput("end")),
    download,
  );
  const [summary, list] = [el("p.summary"), el("section.panel", { onclick })];
  fill(root, el("div.heading", {}, el("div", {}, el("h1", {}, "Journal"), summary), filters), list);
  const entries = feed(
    (options) => get("journal", { ...criteria(), before: starts[page], limit: PAGE }, options),
    show,
    () => (page ? 60 : 3),
  );

  function criteria() {
    const { start, end, ...others } = filters.values();
    return { ...others, start: start && isoTime(new Date(start) / 1000), end: end && isoTime(new Date(end) / 1000) };
  }

  function onFilter() {
    remember(filters.values());
    page = 0;
    clearTimeout(typing);
    typing = setTimeout(entries.reload, TYPING_PAUSE_MS);
  }

  function onclick({ target }) {
    const to = target.closest("button")?.dataset.page;
    if (to == null) return;
    page = Number(to);
    entries.reload().then(() => scrollTo(0, 0));
  }

  function show(data, error) {
    download.href = `api/${address("journal.csv", criteria())}`;
    download.hidden = !data || Boolean(data.partial);
    starts[page + 1] = data?.next;
    const offset = page * PAGE;
    patch(
      summary,
      data &&
        (data.total
          ? `${count(offset + 1)} to ${count(offset + data.entries.length)} of ${count(data.total)}, newest first`
          : "No entries"),
    );
    patch(list, historyNotice(data, error), data && [journalTable(data.entries), pager(page, Boolean(data.next))]);
  }

  return { feeds: [entries], close: () => clearTimeout(typing) };
}

export function journalTable(entries) {
  const text = (entry) => [
    local(entry.text),
    entry.message && entry.message !== entry.text && el("span.notes", {}, ` (${local(entry.message)})`),
  ];
  const announces = ({ action }) => action === "raised" || action === "reannounced";
  const columns = [
    ["Time", ({ time }) => stamp(seconds(time)), "tight"],
    [
      "Event",
      (entry) =>
        el("span.priority", {}, announces(entry) && priorityMark({ priority: entry.priority }), words(entry.action)),
      "tight",
    ],
    ["Where", subject, "place"],
    [
      "What",
      (entry) => (entry.alarm_id ? el("a.message", { href: alarmLink(entry.alarm_id) }, text(entry)) : text(entry)),
    ],
    ["Who", ({ user }) => user ?? "", "place"],
    ["Why", ({ reason }) => reason],
  ];
  return table(columns, entries, { key: (entry) => entry.id, empty: "Nothing in the journal matches." });
}

function pager(page, hasOlder) {
  const button = (label, to, possible) => el("button", { "data-page": to, disabled: !possible }, label);
  const buttons = [
    button("Newest", 0, page > 0),
    button("Newer", page - 1, page > 0),
    button("Older", page + 1, hasOlder),
  ];
  return (page > 0 || hasOlder) && el("nav.pager", { "aria-label": "Journal pages" }, buttons);
}
