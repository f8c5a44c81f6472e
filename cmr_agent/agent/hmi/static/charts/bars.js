// Counts per period, such as alarms per hour or per week.
import { el, setText } from "../dom.js";
import { stamp } from "../format.js";
import { INK, basePlot, followWidth, timeAxis, valueAxis } from "./plot.js";

/** `time` holds the start of each bar. Returns `update(data)` and `destroy()`. */
export function bars(element, data, { timeZone } = {}) {
  const [name, reading] = [el("strong"), el("span.readings")];
  const figure = element.appendChild(el("figure.chart", {}, el("figcaption", {}, name, reading)));
  const columns = () => [data.time.map((start) => start + data.width_s / 2), data.count];
  const describe = ({ cursor: { idx } }) => {
    setText(name, data.label ?? "");
    setText(
      reading,
      data.time[idx] == null ? "" : `${data.count[idx]} from ${stamp(data.time[idx], timeZone).slice(0, 16)}`,
    );
  };
  const plot = new uPlot(
    {
      ...basePlot({ width: element.clientWidth || 900, height: 170, timeZone, showTime: true }),
      scales: {
        x: { range: () => [data.time[0] ?? 0, (data.time.at(-1) ?? 0) + data.width_s] },
        y: { range: (_plot, _low, high) => [0, Math.max((high ?? 0) * 1.1, 3)] },
      },
      axes: [
        timeAxis(timeZone, true),
        valueAxis({ size: 52, incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 5e3, 1e4, 1e5, 1e6] }),
      ],
      series: [
        {},
        { fill: INK.soft, width: 0, points: { show: false }, paths: uPlot.paths.bars({ size: [0.85, 80] }) },
      ],
      cursor: { y: false, points: { show: false }, drag: { x: false } },
      hooks: { setCursor: [describe] },
    },
    columns(),
    figure,
  );
  const stopFollowing = followWidth(element, () => [plot]);
  describe(plot);
  return {
    update(next) {
      data = next;
      plot.setData(columns());
      describe(plot);
    },
    destroy() {
      stopFollowing();
      plot.destroy();
      figure.remove();
    },
  };
}
