// One alarm: the sentence, the evidence behind it, and what has been done about it.
import { alarmName } from "../alarms.js";
import { feed, get } from "../api.js";
import { MINOR_SHARE, timeline } from "../charts/timeline.js";
import { el, fill, patch } from "../dom.js";
import { duration, number, percent, seconds, words } from "../format.js";
import { pageLink, stageLink } from "../links.js";
import { believed, live, now } from "../live.js";
import { later, trend } from "../trend.js";
import { actionButton, facts, historyNotice, local, notice, panel, stateChip, table, tone, when } from "../widgets.js";
import { alarmHeadline } from "./stage.js";

const WINDOWS_AROUND = 6;
const KINDS = {
  anomaly: "Anomaly",
  drift: "Slow drift",
  no_data: "Loss of data",
  not_scoring: "Not scoring",
  storage: "Storage fault",
  gateway_silent: "Silent gateway",
};

export function alarmPage(root, { parts: [id = ""] }) {
  const [top, main, particulars, log, plots] = [el("div"), el("div"), el("div"), el("div"), el("div")];
  const windowPanel = panel("The window that was announced", plots);
  fill(root, top, el("div.columns", {}, main, el("aside", {}, particulars, log)));
  let [stored, problem, stage, trends, windowChart] = [null, null, null, null, null];
  const open = () => live.status.alarms.find((alarm) => alarm.id === id);
  const current = () => (open()?.revision > stored.revision ? { ...stored, ...open() } : stored);
  let seenRevision = open()?.revision;

  async function load(options) {
    const alarm = await get(`alarms/${encodeURIComponent(id)}`, {}, options);
    if (alarm.stage)
      stage ??= await get(`stages/${encodeURIComponent(alarm.stage)}`, { gateway: alarm.gateway }, options).catch(
        () => null,
      );
    return alarm;
  }

  function show(alarm, error) {
    const announcedAgain = alarm && alarm.event_id !== stored?.event_id;
    [stored, problem] = [alarm ?? stored, error];
    if (stage && !trends)
      main.prepend(
        (trends = trend(
          stage,
          () => around(current(), stage),
          () => featured(stored),
        )).element,
      );
    if (announcedAgain) drawWindow();
    trends?.tick();
    update();
  }

  function drawWindow() {
    const data = stored.explanation && windowData(stored.explanation, stage?.units ?? {});
    windowChart?.destroy();
    if (!data?.tags.length) return windowPanel.remove();
    main.append(windowPanel);
    windowChart = timeline(plots, data, { panels: ["effects"] });
  }

  function update() {
    if (open()?.revision !== seenRevision) for (const each of feeds) each.reload();
    seenRevision = open()?.revision;
    const trouble = problem && !live.lost && historyNotice(null, problem);
    if (!stored) return patch(top, el("h1", {}, "Alarm"), trouble);
    const alarm = current();
    patch(top, heading(alarm, stage), trouble, alarmHeadline(alarm, false, verdictButtons(alarm)), blindness(alarm));
    patch(particulars, findings(alarm, stage?.units ?? {}), panel("Alarm", alarmFacts(alarm)));
  }

  const showLog = (data, error) =>
    patch(log, panel("What happened", historyNotice(data, error), data && el("ul.log", {}, data.entries.map(logItem))));
  const feeds = [
    feed(load, show, () => 10),
    feed(
      (options) => get("journal", { alarm_id: id, limit: 30 }, options),
      showLog,
      () => 3,
    ),
  ];
  const deferred = later(() => trends);
  return {
    title: "Alarm",
    update,
    feeds: [...feeds, deferred],
    close: () => (deferred.close(), windowChart?.destroy()),
  };
}

function heading(alarm, stage) {
  const { gateway } = alarm;
  const buttons = stage
    ? [
        actionButton("Take out of service…", "takeOut", { gateway, stage: stage.name, effects: stage.effects }),
        el("a.button", { href: stageLink(gateway, stage.name) }, `Stage ${stage.name}`),
      ]
    : el("a.button", { href: pageLink("sources") }, "Sources");
  return el(
    "div.heading",
    {},
    el("h1", {}, `${KINDS[alarm.kind] ?? words(alarm.kind)}: ${alarmName(alarm)}`),
    el("div.buttons", {}, buttons),
  );
}

function verdictButtons({ id, gateway, kind, verdict }) {
  const button = (label, value) =>
    actionButton(
      label,
      "judge",
      { gateway, alarm_id: id, verdict: value },
      { "aria-pressed": String(verdict === value) },
    );
  return (
    ["anomaly", "drift"].includes(kind) &&
    el("div.segments", { "data-key": "verdict" }, button("Mark real…", "real"), button("Mark false…", "false"))
  );
}

/** An anomaly stays in alarm while its stage is blind, and the page must not suggest that it is still measured. */
function blindness({ gateway, stage: name, active, kind }) {
  const found =
    active && kind === "anomaly" && live.status.stages.find((each) => each.gateway === gateway && each.name === name);
  const stage = found && believed(found);
  if (!stage || !["blind", "idle"].includes(tone(stage.state))) return null;
  return notice(
    "blind",
    el("strong", {}, `${name} is not being scored now, so this may have changed. `),
    stateChip(stage.state),
    ` ${local(stage.detail)}`,
  );
}

function around({ onset, raised_at, announced_at, returned_at }, { window, period_s }) {
  const [began, ended] = [Math.min(seconds(onset), seconds(raised_at)), returned_at ? seconds(returned_at) : now()];
  const margin = Math.max(WINDOWS_AROUND * window * period_s, (ended - began) / 3);
  return {
    start: began - margin,
    end: ended + margin < now() ? ended + margin : undefined,
    focus: seconds(announced_at) - (window * period_s) / 2,
  };
}

function featured({ explanation }) {
  const leading = (explanation?.findings ?? []).filter((finding, i) => i === 0 || finding.share >= MINOR_SHARE);
  return [...leading.map((finding) => finding.tag), ...leading.flatMap((finding) => finding.depends_on)];
}

/** The explanation carries its own traces, so this chart needs no database. */
function windowData(explanation, units) {
  const [start, end] = [seconds(explanation.start), seconds(explanation.end)];
  const traced = explanation.findings.filter(
    (finding, i) => finding.observed_trace.length > 1 && (i === 0 || finding.share >= MINOR_SHARE),
  );
  const tags = traced.map(({ tag, share, observed_trace: observed, expected_trace: expected, band_trace: band }) => {
    const time = observed.map((_, i) => start + ((end - start) * i) / (observed.length - 1));
    return { name: tag, role: "effect", unit: units[tag], weight: share, time, observed, expected, band };
  });
  return { start, end, spans: [], tags };
}

function findings({ explanation }, units) {
  const columns = [
    [
      "Tag",
      ({ tag, pattern }) => [
        el("strong", {}, tag),
        el("small", {}, [words(pattern), units[tag]].filter(Boolean).join(" · ")),
      ],
    ],
    ["Part", ({ share }) => percent(share), "number"],
    ["Seen", ({ observed }) => number(observed), "number"],
    ["Expected", ({ expected, band }) => [number(expected), el("small", {}, `± ${number(band, 2)}`)], "number"],
  ];
  return explanation && panel("Leading tags", table(columns, explanation.findings));
}

function alarmFacts(alarm) {
  const ended = alarm.returned_at ? seconds(alarm.returned_at) : now();
  return facts([
    ["Raised", when(alarm.raised_at)],
    alarm.announced_at !== alarm.raised_at && ["Announced again", when(alarm.announced_at)],
    alarm.returned_at && ["Returned", when(alarm.returned_at)],
    [alarm.active ? "Active for" : "Lasted", duration(Math.max(Math.floor(ended - seconds(alarm.raised_at)), 0))],
    alarm.score != null && ["Score when announced", number(alarm.score, 3)],
    ["Id", el("code", {}, alarm.id)],
  ]);
}

function logItem({ id, time, action, text, user, reason }) {
  const what = action === "raised" || action === "reannounced" ? `${words(action)}: ${text}` : text;
  return el(
    "li",
    { "data-key": id },
    local(what),
    reason && el("q", {}, reason),
    el("small", {}, [when(time), user].filter(Boolean).join(" · ")),
  );
}
