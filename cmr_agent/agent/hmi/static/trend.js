// A stage's timeline with its controls: span, zoom, pan, and the choice of tags.
import { feed, get, isoTime } from "./api.js";
import { MINOR_SHARE, leadingTags, timeline } from "./charts/timeline.js";
import { el, patch } from "./dom.js";
import { duration, stamp } from "./format.js";
import { now } from "./live.js";
import { historyNotice, icon } from "./widgets.js";

export const SHORTEST_LIVE_S = 10;
const LONGEST_S = 366 * 86400;
const SPANS = [
  ["15 min", 900],
  ["1 h", 3600],
  ["8 h", 8 * 3600],
  ["Day", 86400],
  ["Week", 7 * 86400],
  ["Month", 31 * 86400],
];
const MOVES = {
  earlier: ["Earlier", "M10 3 5 8l5 5", "ArrowLeft"],
  later: ["Later", "M6 3l5 5-5 5", "ArrowRight"],
  out: ["Zoom out", "M3 8h10", "-"],
  in: ["Zoom in", "M3 8h10M8 3v10", "+"],
};

/**
 * A view is `{start, end}`, `{start}` for up to now, or `{length}` for the latest so many seconds.
 * `home()` gives the first one, and `featured()` any tags that must be among those drawn.
 */
export function trend(stage, home, featured = () => []) {
  const windowLength = stage.window * stage.period_s;
  let [view, chosen, data, chart] = [null, null, null, null];
  const [spans, period, problem, picker, plots] = [
    el("div.segments"),
    el("span.period"),
    el("div"),
    el("div.picker"),
    el("div"),
  ];
  const moves = Object.entries(MOVES).map(([name, [label, path, key]]) =>
    el(
      "button",
      { "aria-label": label, title: label, "aria-keyshortcuts": key, onclick: () => move(name) },
      icon(path),
    ),
  );
  const jump = el("input", {
    type: "datetime-local",
    onchange: () => jump.value && centre(new Date(jump.value) / 1000),
  });
  const toolbar = el(
    "div.toolbar",
    {},
    spans,
    el("div.segments", {}, moves),
    el("button", { onclick: () => go(null) }, "Reset"),
    period,
    el("label", {}, "Go to ", jump),
  );
  const element = el(
    "section.panel.trend-panel",
    { "aria-label": "Trends", tabindex: 0, onclick, onkeydown },
    toolbar,
    problem,
    plots,
    picker,
  );
  plots.addEventListener("dblclick", () => go(null));
  const history = feed(load, show, () => (bounds()[1] < now() - 60 ? 300 : Math.max(2, length() / 500)));

  function bounds() {
    const { start, end = now(), length } = view ?? home();
    return [Math.max(start ?? end - length, end - LONGEST_S, 0), end];
  }

  const length = () => bounds()[1] - bounds()[0];
  const isLive = () => (view ?? home()).end == null;

  function go(next) {
    view = next;
    element.setAttribute("aria-busy", true);
    drawControls();
    history.reload();
  }

  function centre(middle, wanted = length()) {
    const span = Math.min(Math.max(wanted, 8 * stage.period_s, 0.004), LONGEST_S);
    go(middle + span / 2 >= now() ? { length: span } : { start: middle - span / 2, end: middle + span / 2 });
  }

  /** A live view too short to hold a finished window would stay empty, so it settles on the last one scored. */
  function resize(span) {
    const scoredAt = span < Math.max(1.5 * windowLength, SHORTEST_LIVE_S) && data?.score.time.at(-1);
    if (view && !isLive()) centre((view.start + view.end) / 2, span);
    else centre(home().focus ?? (scoredAt ? scoredAt - span / 2 : now()), span);
  }

  function move(name) {
    if (name === "in" || name === "out") resize(length() * (name === "in" ? 0.5 : 2));
    else centre(bounds()[name === "later" ? 1 : 0]);
  }

  function onkeydown(event) {
    const name = Object.keys(MOVES).find((each) => MOVES[each][2] === event.key);
    if (!name || event.target === jump || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    move(name);
  }

  function onclick({ target }) {
    const { span, tag } = target.closest("button")?.dataset ?? {};
    if (span) resize(Number(span));
    if (!tag) return;
    chosen = drawnTags().includes(tag) ? drawnTags().filter((each) => each !== tag) : [...drawnTags(), tag];
    draw();
  }

  function load(options) {
    const [start, end] = bounds();
    const query = { gateway: stage.gateway, start: isoTime(start), end: isoTime(end) };
    return get(`stages/${encodeURIComponent(stage.name)}/timeline`, query, options);
  }

  /** With nothing over the threshold, tags keep their configured order instead of swapping with the noise. */
  function drawnTags() {
    if (chosen) return chosen;
    const abnormal = data.score.score.some((value, i) => value > data.score.threshold[i]);
    const weight = (tag) =>
      featured().includes(tag.name)
        ? 2 - featured().indexOf(tag.name) / 100
        : abnormal && tag.weight >= MINOR_SHARE
          ? tag.weight
          : 0;
    return leadingTags({ tags: data.tags.map((tag) => ({ ...tag, weight: weight(tag) })) });
  }

  function show(loaded, error) {
    element.removeAttribute("aria-busy");
    patch(problem, historyNotice(loaded, error));
    if (error?.status === 0) return; // the banner for a lost link says how old the charts are
    data = loaded;
    draw();
  }

  function draw() {
    if (!data) close();
    else if (chart) chart.update(data, { tags: drawnTags() });
    else
      chart = timeline(plots, data, {
        tags: drawnTags(),
        onZoom: (start, end) => centre((start + end) / 2, end - start),
      });
    drawControls();
  }

  function drawControls() {
    const [start, end] = bounds();
    const presets = [["Window", windowLength], ...SPANS.filter(([, span]) => span > windowLength)];
    patch(
      spans,
      presets.map(([label, span]) =>
        el("button", { "data-span": span, "aria-pressed": String(Math.abs(length() / span - 1) < 0.001) }, label),
      ),
    );
    patch(period, isLive() ? `Last ${duration(end - start)}, live` : `${duration(end - start)} from ${stamp(start)}`);
    const drawn = data ? drawnTags() : [];
    const chips = (role) =>
      data.tags
        .filter((tag) => tag.role === role)
        .map(({ name }) => el("button", { "data-tag": name, "aria-pressed": String(drawn.includes(name)) }, name));
    patch(picker, data && [el("span", {}, "Effects"), chips("effect"), el("span", {}, "Causes"), chips("cause")]);
  }

  function close() {
    chart?.destroy();
    chart = null;
  }

  drawControls();
  return { element, bounds, close, ...history };
}

/** A feed and a `close` for a trend that is made only once its stage is known. */
export function later(current) {
  return Object.fromEntries(["tick", "reload", "stop", "close"].map((name) => [name, () => current()?.[name]()]));
}
