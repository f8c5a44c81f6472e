// Stacked panels on one time axis with one cursor: score, effects, causes and heat map.
import { el, patch } from "../dom.js";
import { fraction, stamp } from "../format.js";
import { heatPanel } from "./heat.js";
import { causePanel, effectPanel, scorePanel } from "./panels.js";
import { basePlot, dragToZoom, followWidth, timeAxis } from "./plot.js";

const LEADING_EFFECTS = 3;
const LEADING_CAUSES = 6;
export const MINOR_SHARE = 0.15;
let timelinesMade = 0;

/**
 * Options: `panels` and `tags` choose what is drawn, and `timeZone` how times read. A drag zooms within the data,
 * unless `onZoom(start, end)` is given to fetch more. Returns `update(data, options)` and `destroy()`.
 */
export function timeline(element, data, options = {}) {
  const syncKey = `timeline ${timelinesMade++}`;
  let [mounted, span] = [[], null];
  const current = () => data;
  const zoom = (start, end) => (options.onZoom ? options.onZoom(start, end) : show([start, end]));
  const reset = () => options.onZoom || show(null);

  function show(next) {
    span = next;
    for (const { panel, plot, describe } of mounted) {
      plot.setData(panel.columns());
      describe();
    }
  }

  function update(nextData, nextOptions = {}) {
    [data, options] = [nextData, { ...options, ...nextOptions }];
    const panels = choosePanels(current, options);
    if (panels.map(({ key }) => key).join("\n") === mounted.map(({ panel }) => panel.key).join("\n")) return show(span);
    clear();
    const shared = { syncKey, zoom, timeZone: options.timeZone, span: () => span ?? [data.start, data.end] };
    const hasAxis = (i) => i === panels.length - 1 || (i === 0 && panels.length > 3);
    mounted = panels.map((panel, i) => mountPanel(element, panel, { ...shared, showTime: hasAxis(i) }));
  }

  function clear() {
    for (const { plot } of mounted.splice(0)) plot.destroy();
    element.replaceChildren();
  }

  element.classList.add("timeline");
  element.addEventListener("dblclick", reset);
  const stopFollowing = followWidth(element, () => mounted.map(({ plot }) => plot));
  update(data);
  return {
    update,
    destroy() {
      stopFollowing();
      element.removeEventListener("dblclick", reset);
      clear();
    },
  };
}

/** The tags drawn when none are chosen: those with the largest part in the score. */
export function leadingTags({ tags }) {
  const leading = (role, most) =>
    tags
      .filter((tag) => tag.role === role)
      .sort((a, b) => b.weight - a.weight)
      .slice(0, most);
  const causes = leading("cause", LEADING_CAUSES);
  const effects = leading("effect", LEADING_EFFECTS);
  const blamed = effects.filter((tag) => tag.weight >= MINOR_SHARE);
  return [...(blamed.length ? blamed : effects), ...tags.filter((tag) => causes.includes(tag))].map((tag) => tag.name);
}

function choosePanels(current, { panels = ["score", "effects", "causes", "heat"], tags }) {
  const named = (names, role) =>
    names.filter((name) => current().tags.some((tag) => tag.name === name && tag.role === role));
  const chosen = (role) => {
    const asked = named(tags ?? [], role);
    return asked.length ? asked : named(leadingTags(current()), role);
  };
  const makers = {
    score: () => scorePanel(current),
    effects: () => chosen("effect").map((name) => effectPanel(current, name)),
    causes: () => chosen("cause").map((name) => causePanel(current, name)),
    heat: () => heatPanel(current),
  };
  return panels.flatMap((name) => makers[name]());
}

function mountPanel(element, panel, { syncKey, zoom, timeZone, span, showTime }) {
  const header = el("figcaption");
  const figure = element.appendChild(el("figure.chart", {}, header));
  const describe = (plot) => patch(header, panelHeader(panel, plot, timeZone));
  const plot = new uPlot(
    {
      ...basePlot({ width: element.clientWidth || 900, height: panel.height, timeZone, showTime }),
      scales: { x: { range: span }, y: { range: panel.range } },
      axes: [timeAxis(timeZone, showTime), panel.axis],
      series: [{}, ...panel.series],
      bands: panel.bands,
      cursor: {
        y: false,
        points: { show: false },
        sync: { key: syncKey },
        bind: { mousedown: () => null, dblclick: () => null },
      },
      hooks: { drawAxes: [(plot) => panel.under?.(plot)], draw: [(plot) => panel.over?.(plot)], setCursor: [describe] },
    },
    panel.columns(),
    figure,
  );
  dragToZoom(plot, zoom);
  describe(plot);
  return { panel, plot, describe: () => describe(plot) };
}

/** Reads out the values under the cursor, or else the last ones. */
function panelHeader(panel, plot, timeZone) {
  const [name, ...notes] = panel.title();
  const times = plot.data[0];
  const latest = panel.latest?.() >= 0 ? panel.latest() : Infinity;
  const index = Math.min(plot.cursor.idx ?? latest, times.length - 1);
  const fine = plot.scales.x.max - plot.scales.x.min < 60;
  const moment = index >= 0 && stamp(times[index], timeZone) + (fine ? fraction(times[index], 3) : "");
  const readings = panel
    .readout(index)
    .map(([style, label, value]) =>
      el("span.reading", {}, style && el(`i.swatch.${style}`), `${label} `, el("b", {}, value)),
    );
  return [
    el("span.chart-name", {}, el("strong", {}, name), el("span.chart-notes", {}, notes.filter(Boolean).join(" · "))),
    el("span.readings", {}, readings, el("span.moment", {}, moment)),
  ];
}
