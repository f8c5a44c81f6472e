// What all charts share: colours, axes, shading, and zooming by mouse or touch. uPlot is a global.
import { fraction, number, stamp } from "../format.js";

export const INK = {
  line: "#1f262c",
  soft: "#56616b",
  grid: "#dfe2e5",
  expected: "#3d6a8f",
  band: "rgba(84, 130, 168, 0.22)",
  abnormal: "#b42318",
  spans: { alarm: "rgba(214, 69, 48, 0.10)", event: "rgba(110, 80, 190, 0.16)", other: "rgba(60, 80, 100, 0.10)" },
};
export const GUTTER = 92;
export const TIME_AXIS_HEIGHT = 38;
export const chartFont = (scale = 1) => `${12 * scale}px "Segoe UI", Roboto, "Liberation Sans", Arial, sans-serif`;

const SHORTEST_DRAG = 8;

export function basePlot({ width, height, timeZone, showTime }) {
  return {
    width,
    height: height + (showTime ? TIME_AXIS_HEIGHT : 0),
    padding: [6, 30, showTime ? 0 : 6, 0],
    legend: { show: false },
    tzDate: timeZone ? (time) => uPlot.tzDate(new Date(time * 1000), timeZone) : undefined,
  };
}

export function timeAxis(timeZone, shown) {
  return {
    ...axisStyle(),
    size: shown ? TIME_AXIS_HEIGHT : 0,
    space: 100,
    ticks: { show: shown, stroke: INK.grid, size: 4 },
    values: (_plot, times, _axis, _space, step) => times.map((_, i) => (shown ? tick(times, i, step, timeZone) : "")),
  };
}

export function valueAxis(more = {}) {
  const values = (_plot, ticks) => ticks.map((value) => number(value, 7));
  return { ...axisStyle(), size: GUTTER, space: 24, ticks: { show: false }, values, ...more };
}

function axisStyle() {
  return { stroke: INK.soft, font: chartFont(), gap: 3, lineGap: 1.2, grid: { stroke: INK.grid, width: 1 } };
}

function tick(times, i, step, timeZone) {
  const [date, time] = stamp(times[i], timeZone).split(" ");
  if (step >= 86400) return date;
  const text = step >= 60 ? time.slice(0, 5) : step >= 1 ? time : time + fraction(times[i], 3);
  return i > 0 && stamp(times[i - 1], timeZone).startsWith(date) ? text : `${text}\n${date}`;
}

/** A line leaves out a point that has a gap on both sides, so such points are drawn as dots. */
export function line(stroke, more = {}) {
  const alone = (plot, index) => {
    const values = plot.data[index];
    const found = values.flatMap((value, i) =>
      value != null && values[i - 1] == null && values[i + 1] == null ? i : [],
    );
    return found.length ? found : null;
  };
  return { stroke, width: 1.5, points: { show: false, filter: alone, size: 4, fill: stroke }, ...more };
}

/** Runs `draw(context, x)` clipped to the plot area, where `x` turns a time into canvas pixels. */
export function paint(plot, draw) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  const x = (time) => Math.min(Math.max(plot.valToPos(time, "x", true), bbox.left), bbox.left + bbox.width);
  draw(ctx, x);
  ctx.restore();
}

export function shadeSpans(plot, spans, labelled) {
  const { top, height } = plot.bbox;
  paint(plot, (ctx, x) => {
    const taken = {};
    for (const { start, end, kind, label } of spans) {
      if (end < plot.scales.x.min || start > plot.scales.x.max) continue;
      const [left, width] = [x(start), Math.max(x(end) - x(start), 2)];
      ctx.fillStyle = INK.spans[kind] ?? INK.spans.other;
      ctx.globalAlpha = labelled ? 1 : 0.45;
      ctx.fillRect(left, top, width, height);
      if (labelled && kind === "alarm") {
        ctx.fillStyle = INK.abnormal;
        ctx.fillRect(left, top, Math.max(width, 3), 3 * uPlot.pxRatio);
      }
      if (!labelled || !label || left < taken[kind]) continue;
      taken[kind] =
        left + caption(ctx, label, left + 5 * uPlot.pxRatio, top + (kind === "alarm" ? 12 : 26) * uPlot.pxRatio);
    }
  });
}

export function hatchGaps(plot, gaps, label) {
  const { top, height } = plot.bbox;
  paint(plot, (ctx, x) => {
    for (const [start, end] of gaps) {
      const width = x(end) - x(start);
      ctx.fillStyle = hatching(ctx);
      ctx.fillRect(x(start), top, width, height);
      if (label && width > 110 * uPlot.pxRatio) caption(ctx, label, x(start) + width / 2, top + height / 2, "center");
    }
  });
}

/** Returns the room that the text takes. */
export function caption(ctx, text, x, y, textAlign = "left") {
  Object.assign(ctx, { font: chartFont(uPlot.pxRatio), fillStyle: INK.soft, textAlign, textBaseline: "middle" });
  Object.assign(ctx, { strokeStyle: "rgba(255, 255, 255, 0.7)", lineWidth: 4 * uPlot.pxRatio, lineJoin: "round" });
  ctx.setLineDash([]);
  ctx.strokeText(text, x, y);
  ctx.fillText(text, x, y);
  return ctx.measureText(text).width + 12 * uPlot.pxRatio;
}

let hatchTile;

function hatching(ctx) {
  if (!hatchTile) {
    hatchTile = Object.assign(document.createElement("canvas"), { width: 10, height: 10 });
    const pen = hatchTile.getContext("2d");
    pen.strokeStyle = "#cdd2d7";
    pen.stroke(new Path2D("M0 10L10 0M-1 1L1 -1M9 11L11 9"));
  }
  return ctx.createPattern(hatchTile, "repeat");
}

/** uPlot's own selection knows only the mouse. */
export function dragToZoom(plot, onZoom) {
  const { over } = plot;
  const place = (event) => Math.min(Math.max(event.clientX - over.getBoundingClientRect().left, 0), over.clientWidth);
  const select = (left, width) => plot.setSelect({ left, width, top: 0, height: over.clientHeight }, false);
  let from = null;
  over.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    from = place(event);
    over.setPointerCapture(event.pointerId);
  });
  over.addEventListener("pointermove", (event) => {
    if (from != null) select(Math.min(from, place(event)), Math.abs(place(event) - from));
  });
  for (const type of ["pointerup", "pointercancel"]) {
    over.addEventListener(type, () => {
      const { left, width } = plot.select;
      from = null;
      select(0, 0);
      if (type === "pointerup" && width >= SHORTEST_DRAG)
        onZoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
    });
  }
}

/** Keeps plots as wide as an element. Returns a function that stops doing so. */
export function followWidth(element, plots) {
  const observer = new ResizeObserver(() => {
    const width = element.clientWidth;
    for (const plot of plots()) if (width && plot.width !== width) plot.setSize({ width, height: plot.height });
  });
  observer.observe(element);
  return () => observer.disconnect();
}
