// The sensor-by-time heat map: each tag's part in each score. Grey under the threshold, colour over it.
import { percent } from "../format.js";
import { GUTTER, caption, hatchGaps, paint, valueAxis } from "./plot.js";

const MOST_HEAT_ROWS = 40;
const HEAT_ROW_HEIGHT = 17;
const CALM = [
  [240, 242, 243],
  [128, 138, 147],
];
const HOT = [
  [253, 236, 214],
  [165, 29, 18],
];

export function heatPanel(current) {
  const rows = () => {
    const ranked = current()
      .tags.toSorted((a, b) => b.weight - a.weight)
      .slice(0, MOST_HEAT_ROWS);
    return ["effect", "cause"].flatMap((role) =>
      current().tags.filter((tag) => tag.role === role && ranked.includes(tag)),
    );
  };
  const total = rows().length;
  return {
    key: `heat ${total}`,
    height: total * HEAT_ROW_HEIGHT + 12,
    title: () => [
      "Part in the score",
      "darker is more, red is over the threshold",
      total < current().tags.length && `the ${total} largest`,
    ],
    columns: () => [current().score.time, current().score.score],
    series: [{ paths: () => null, points: { show: false } }],
    range: () => [0, 1],
    axis: valueAxis({ values: () => [], grid: { show: false } }),
    over(plot) {
      hatchGaps(plot, current().gaps);
      paint(plot, (ctx, x) => drawCells(plot, ctx, x, current(), rows()));
      drawNames(plot, rows());
    },
    readout: (i) =>
      rows()
        .filter((tag) => tag.share[i] != null)
        .sort((a, b) => b.share[i] - a.share[i])
        .slice(0, 3)
        .map((tag) => ["", tag.name, percent(tag.share[i])]),
  };
}

function drawCells({ bbox }, ctx, x, { score: { time, score, threshold }, step_s: step }, rows) {
  const height = bbox.height / rows.length;
  time.forEach((end, i) => {
    if (score[i] == null) return;
    const left = Math.floor(x(score[i - 1] == null ? end - step : time[i - 1]));
    const width = Math.ceil(x(end)) - left;
    const over = score[i] > threshold[i];
    const level = over || threshold[i] <= 0 ? 1 : Math.max(score[i] / threshold[i], 0);
    rows.forEach((tag, row) => {
      ctx.fillStyle = blend(over ? HOT : CALM, (tag.share[i] ?? 0) * level);
      ctx.fillRect(left, Math.round(bbox.top + row * height), width, Math.round(height) - 1);
    });
  });
}

function blend([from, to], amount) {
  return `rgb(${from.map((channel, i) => Math.round(channel + (to[i] - channel) * amount))})`;
}

function drawNames({ ctx, bbox }, rows) {
  const longest = Math.floor(GUTTER / 7.5);
  ctx.save();
  rows.forEach(({ name }, row) => {
    // Tag names differ most at their ends.
    const shown = name.length > longest ? `…${name.slice(1 - longest)}` : name;
    caption(ctx, shown, bbox.left - 4 * uPlot.pxRatio, bbox.top + ((row + 0.5) * bbox.height) / rows.length, "right");
  });
  ctx.restore();
}
