// The score, effect and cause panels of a timeline. A panel says how to draw and read out the current data.
import { number, percent } from "../format.js";
import { INK, caption, hatchGaps, line, paint, shadeSpans, valueAxis } from "./plot.js";

const UNSEEN_LINE = { stroke: "transparent", width: 0, points: { show: false } };

export function scorePanel(current) {
  // Even up to the threshold and logarithmic far above it, so that a large fault does not flatten the rest.
  const knee = () => Math.abs(current().score.threshold.findLast((value) => value != null)) || 1;
  const squeeze = (value) => (value == null ? null : Math.asinh(value / knee()));
  const stretch = (position) => Math.sinh(position) * knee();
  return {
    key: "score",
    height: 124,
    title: () => ["Score"],
    columns() {
      const { time, score, threshold } = current().score;
      const over = score.map((value, i) => (value > threshold[i] ? value : null));
      return [time, ...[threshold, score, over].map((values) => values.map(squeeze))];
    },
    series: [
      line(INK.soft, { dash: [6, 4], width: 1, paths: uPlot.paths.stepped({ align: 1 }) }),
      line(INK.line),
      line(INK.abnormal, { width: 2.5 }),
    ],
    range: (_plot, low, high) => [Math.min((low ?? 0) * 1.1, 0), Math.max((high ?? 0) * 1.25, 1.2)],
    axis: valueAxis({
      splits: (_plot, _axis, low, high) => roundTicks(low, high, stretch, squeeze),
      values: (_plot, ticks) => ticks.map((position) => number(stretch(position), 3)),
    }),
    under(plot) {
      hatchGaps(plot, current().gaps, "Not scored");
      shadeSpans(plot, current().spans, true);
      markVersions(plot, current().score);
    },
    readout(i) {
      const { score, threshold, version, unfamiliar } = current().score;
      return [
        ["solid", "Score", number(score[i], 3)],
        ["dashed", "Threshold", number(threshold[i], 3)],
        version[i] && ["", "Model", `v${version[i]}`],
        unfamiliar[i] && ["", "Mode", "unfamiliar"],
      ].filter(Boolean);
    },
  };
}

/** Positions of round values, from the top down, that leave room for their labels. */
function roundTicks(low, high, stretch, squeeze) {
  const [room, decade] = [(high - low) / 6, 10 ** Math.floor(Math.log10(stretch(high)))];
  const ticks = [];
  for (let power = decade; squeeze(5 * power) > room; power /= 10) {
    for (const position of [5, 2, 1].map((digit) => squeeze(digit * power))) {
      if (position >= room && position <= (ticks.length ? ticks.at(-1) - room : high)) ticks.push(position);
    }
  }
  return [0, ...ticks.reverse()];
}

function markVersions(plot, { time, version }) {
  paint(plot, (ctx, x) => {
    let [last, taken] = [null, 0];
    version.forEach((value, i) => {
      if (value != null && last != null && value !== last) {
        const [left, bottom] = [x(time[i]), plot.bbox.top + plot.bbox.height];
        ctx.fillStyle = INK.soft;
        ctx.fillRect(left, bottom - 14 * uPlot.pxRatio, 1, 14 * uPlot.pxRatio);
        if (left > taken) taken = left + caption(ctx, `v${value}`, left + 4, bottom - 8 * uPlot.pxRatio);
      }
      last = value ?? last;
    });
  });
}

export function effectPanel(current, name) {
  const tag = () => current().tags.find((each) => each.name === name);
  return {
    ...tagPanel(current, tag),
    key: `effect ${name}`,
    height: 112,
    columns() {
      const { time, observed, expected, band } = tag();
      const edge = (sign) =>
        expected.map((value, i) => (value == null || band[i] == null ? null : value + sign * band[i]));
      const outside = observed.map((value, i) =>
        band[i] != null && Math.abs(value - expected[i]) > band[i] ? value : null,
      );
      return [time, edge(1), edge(-1), expected, observed, outside];
    },
    series: [
      UNSEEN_LINE,
      UNSEEN_LINE,
      line(INK.expected, { dash: [5, 3], width: 1.25 }),
      line(INK.line),
      line(INK.abnormal, { points: { show: false } }),
    ],
    bands: [{ series: [1, 2], fill: INK.band }],
    // The newest samples wait for a whole window before anything is expected of them.
    latest: () => tag().expected.findLastIndex((value) => value != null),
    readout(i) {
      const { observed, expected, band } = tag();
      const spread = band[i] == null ? "" : ` ± ${number(band[i], 2)}`;
      return [
        ["solid", "Observed", number(observed[i])],
        ["band", "Expected", number(expected[i]) + spread],
      ];
    },
  };
}

export function causePanel(current, name) {
  const tag = () => current().tags.find((each) => each.name === name);
  return {
    ...tagPanel(current, tag),
    key: `cause ${name}`,
    height: 48,
    columns: () => [tag().time, tag().observed],
    series: [line(INK.soft, { width: 1.25, paths: uPlot.paths.stepped({ align: 1 }) })],
    axis: valueAxis({ space: 16 }),
    readout: (i) => [["", "Value", number(tag().observed[i])]],
  };
}

function tagPanel(current, tag) {
  return {
    title() {
      const { name, role, unit, detail, weight } = tag();
      const { score = [], threshold } = current().score ?? {};
      const blamed = weight >= 0.05 && (!current().score || score.some((value, i) => value > threshold[i]));
      return [
        name,
        unit,
        role,
        detail === "windows" && tag().time.length && "averaged",
        blamed && `${percent(weight)} of the deviation`,
      ];
    },
    range(_plot, low, high) {
      if (low == null) return [0, 1];
      const margin = (high - low) * 0.08 || Math.abs(high) * 0.05 || 0.5;
      return [low - margin, high + margin];
    },
    axis: valueAxis(),
    under(plot) {
      hatchGaps(plot, holes(tag(), current()), "No data");
      shadeSpans(plot, current().spans, false);
    },
  };
}

function holes({ time, observed }, { start, end, step_s: step = 0 }) {
  if (!time.length) return [[start, end]];
  const edges = [
    [start, time[0]],
    [time.at(-1), end],
  ].filter(([from, to]) => to - from > Math.max(1.5 * step, (end - start) / 30));
  return [...edges, ...time.flatMap((_, i) => (observed[i] == null ? [[time[i - 1], time[i + 1]]] : []))];
}
