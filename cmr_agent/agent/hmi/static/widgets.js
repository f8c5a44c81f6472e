// Small pieces that pages share. Colour marks only the abnormal, and always comes with a shape and a word.
import { el, svg } from "./dom.js";
import { clock, seconds, words } from "./format.js";
import { stageLink } from "./links.js";
import { isFleet, now } from "./live.js";

const PRIORITY_SHAPES = {
  high: ["M2 2h20v20H2z", "1", 17],
  medium: ["M12 1.5 23.5 22H.5z", "2", 19.5],
  low: ["M12 .5 23.5 12 12 23.5 .5 12z", "3", 16.5],
};
const RING = "M8 1.5a6.5 6.5 0 1 0 .01 0z";
const CROSSED = `${RING}M5.5 5.5l5 5m0-5-5 5`;
const WAITING = `${RING}M8 4.5V8l2.5 1.5`;
const CAUTION = `${RING}M8 4.5v4.2M8 11v.3`;
// Each state's tone and icon. "blind" should be watching and is not; "idle" is not meant to be.
const STATES = {
  monitoring: ["normal", "M1 8.5h3l2-5 3.5 9 2-4H15"],
  connected: ["normal", "M2.5 8.5l3.5 3.5 7.5-8"],
  unfamiliar: ["caution", CAUTION],
  degraded: ["caution", CAUTION],
  collecting: ["idle", WAITING],
  warming_up: ["idle", WAITING],
  connecting: ["blind", WAITING],
  stopped: ["idle", "M3.5 3.5h9v9h-9z"],
  out_of_service: ["idle", `${RING}M3.5 12.5l9-9`],
  no_data: ["blind", CROSSED],
  lost: ["blind", CROSSED],
  unknown: ["blind", CROSSED],
};
const ISO_TIME = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;

export const tone = (state) => STATES[state]?.[0] ?? "blind";

export const icon = (path) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: path }));

export function stateChip(state, label = words(state)) {
  return el(`span.chip.${tone(state)}`, {}, icon(STATES[state]?.[1] ?? CROSSED), label);
}

/** Flashes while unacknowledged, is steady once acknowledged, and is hollow after a return to normal. */
export function priorityMark({ priority, state = "acknowledged" }) {
  const [shape, digit, baseline] = PRIORITY_SHAPES[priority];
  const attributes = {
    class: `mark ${priority} ${state}`,
    viewBox: "0 0 24 24",
    role: "img",
    "aria-label": `${words(priority)} priority`,
  };
  return svg("svg", attributes, svg("path", { d: shape }), svg("text", { x: 12, y: baseline }, digit));
}

export const when = (iso) => (iso ? clock(seconds(iso), now()) : "–");

/** The agent writes times into its sentences in UTC. */
export const local = (text) => (text ?? "").replace(ISO_TIME, when);

export const placeName = (gateway, name) =>
  isFleet() ? [gateway, name].filter(Boolean).join(" / ") : (name ?? gateway);

/** What an alarm or a journal entry is about. */
export function subject({ gateway, stage, source }) {
  const name = placeName(gateway, stage ?? source);
  return stage ? el("a", { href: stageLink(gateway, stage) }, name) : name;
}

export function actionButton(label, action, details = {}, attributes = {}) {
  return el(
    "button",
    { type: "button", "data-action": action, "data-details": JSON.stringify(details), ...attributes },
    label,
  );
}

export const field = (label, control) => el("label.field", {}, el("span", {}, label), control);

/** `options` are [value, label] pairs. */
export function choice(name, options, chosen) {
  return el(
    "select",
    { name },
    options.map(([value, label]) => el("option", { value, selected: String(value) === String(chosen) }, label)),
  );
}

export function search(label, value) {
  return field(label, el("input", { type: "search", name: "text", value, maxlength: 200, autocomplete: "off" }));
}

export function filterForm(onChange, ...controls) {
  const form = el("form.filters", { oninput: () => onChange(), onsubmit: (event) => event.preventDefault() }, controls);
  return Object.assign(form, { values: () => Object.fromEntries(new FormData(form)) });
}

export function matches(text, ...fields) {
  const haystack = fields.join(" ").toLowerCase();
  return text
    .toLowerCase()
    .split(/\s+/)
    .every((word) => haystack.includes(word));
}

/** `columns` are [heading, cell(row), class]. `key(row)` keeps a row's element through live updates. */
export function table(columns, rows, { key, rowClass, empty = "None." } = {}) {
  if (!rows.length) return el("p.empty", {}, empty);
  const used = columns.filter(Boolean);
  const head = used.map(([heading, , style]) =>
    heading.tagName === "TH" ? heading : el("th", { scope: "col", class: style }, heading),
  );
  const body = rows.map((row) =>
    el(
      "tr",
      { "data-key": key?.(row), class: rowClass?.(row) },
      used.map(([, cell, style]) => el("td", { class: style }, cell(row))),
    ),
  );
  return el("div.scrolls", {}, el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body)));
}

export function facts(pairs) {
  return el(
    "dl.facts",
    {},
    pairs.filter(Boolean).map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

export const panel = (title, ...content) => el("section.panel", { "data-key": title }, el("h2", {}, title), content);

export const figure = (value, label, style) =>
  el("div", { class: `figure ${style || ""}` }, el("b", {}, value), el("span", {}, label));

export const notice = (style, ...content) =>
  el(`p.notice.${style}`, {}, icon(style === "blind" ? CROSSED : CAUTION), el("span", {}, content));

/** Says why history is missing or only partly there. */
export function historyNotice(data, error) {
  const text = error?.message ?? data?.partial;
  return text && notice("caution", local(text));
}
