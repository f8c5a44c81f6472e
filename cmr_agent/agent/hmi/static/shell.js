// What surrounds every page: navigation, the link's state, the most urgent alarm, and faults of the agent itself.
import { acknowledgeButton, alarmName, noAlarms, sentence, stateWords } from "./alarms.js";
import { el, patch } from "./dom.js";
import { count, duration, plural, stamp } from "./format.js";
import { alarmLink, pageLink } from "./links.js";
import { believed, byUrgency, isFleet, isSilenced, live, needsAcknowledging, now, sinceHeard } from "./live.js";
import { session } from "./session.js";
import { sound, soundState } from "./sound.js";
import { actionButton, icon, local, notice, priorityMark, stateChip, tone, when } from "./widgets.js";

export const NAVIGATION = {
  overview: "Overview",
  alarms: "Alarms",
  journal: "Journal",
  rates: "Alarm rates",
  sources: "Sources",
  models: "Models",
};
const SECTIONS = { stage: "overview", alarm: "alarms" };
const MOST_NOTICES = 3;
const SPEAKER = "M2 6h2.5L8 3v10l-3.5-3H2z";

const part = (id) => document.getElementById(id);

export function drawShell(page) {
  const alarms = (live.status?.alarms ?? []).filter((alarm) => !isSilenced(alarm)).sort(byUrgency);
  const waiting = alarms.filter(needsAcknowledging).length;
  const lead = live.lost ? "NO LINK · " : waiting ? `(${waiting}) ` : "";
  document.title = `${lead}${page.title ?? NAVIGATION[page.name] ?? ""} · cmr-agent`;
  document.body.classList.toggle("lost", live.lost);
  patch(part("pages"), !live.needsLogin && navigation(SECTIONS[page.name] ?? page.name, waiting));
  patch(part("tools"), tools());
  part("lost").hidden = !live.lost;
  patch(part("lost"), live.lost && lostLink());
  part("strip").hidden = !live.status;
  part("strip").className = alarms[0] ? `${alarms[0].priority} ${alarms[0].state}` : "";
  patch(part("strip"), live.status && [urgent(alarms[0]), tallies(alarms)]);
  patch(part("notices"), notices());
  sound(live.lost ? "lost" : alarms[0]?.state === "unacknowledged" && alarms[0].priority);
}

function navigation(current, waiting) {
  return Object.entries(NAVIGATION).map(([name, label], i) =>
    el(
      "a",
      { href: pageLink(name), "aria-current": name === current && "page", "aria-keyshortcuts": i + 1 },
      label,
      name === "alarms" && waiting > 0 && el("span.badge", { title: "Unacknowledged" }, count(waiting)),
    ),
  );
}

function tools() {
  const state = soundState();
  const label = { on: "Sound on", off: "Sound off", blocked: "Tap to allow sound" }[state];
  const speaker = icon(
    SPEAKER + (state === "on" ? "M10.5 5.5a3.5 3.5 0 0 1 0 5M12.5 3.5a6.4 6.4 0 0 1 0 9" : "M11 6l4 4m0-4-4 4"),
  );
  return [
    el(
      "span.clock",
      { title: Intl.DateTimeFormat().resolvedOptions().timeZone },
      live.status && !live.lost && `Live ${stamp(now()).slice(11)}`,
    ),
    actionButton([speaker, el("span", {}, label)], "toggleSound", {}, { class: `sound ${state}`, "aria-label": label }),
    el("span.user", {}, session.name, session.name && el("small", {}, session.role)),
    session.name ? actionButton("Sign out", "signOut") : !live.needsLogin && actionButton("Sign in", "signIn"),
  ];
}

function lostLink() {
  const dated =
    live.status &&
    `What you see is ${duration(Math.floor(sinceHeard()))} old, from ${when(live.status.time)}. New alarms will not appear.`;
  return [
    icon("M3 3l10 10M13 3 3 13"),
    el("strong", {}, "No link to the agent"),
    el("span", { "aria-live": "off" }, dated, " Trying again."),
  ];
}

function urgent(alarm) {
  if (!alarm) return el("div.urgent.calm", {}, noAlarms("No active alarms"));
  return el(
    "div.urgent",
    { "data-key": alarm.id },
    priorityMark(alarm),
    el("a", { href: alarmLink(alarm.id) }, el("strong", {}, alarmName(alarm)), sentence(alarm)),
    acknowledgeButton(alarm) || el("span.state", {}, stateWords(alarm.state)),
  );
}

function tallies(alarms) {
  const stages = live.status.stages.map(believed);
  const inTone = (wanted) => stages.filter((stage) => tone(stage.state) === wanted).length;
  const [blind, idle] = [inTone("blind"), inTone("idle")];
  const shelved = live.status.alarms.filter((alarm) => alarm.state === "shelved").length;
  const byPriority = ["high", "medium", "low"].map((priority) => {
    const total = alarms.filter((alarm) => alarm.priority === priority).length;
    return (
      total > 0 &&
      el("a", { href: pageLink("alarms", { priority }) }, priorityMark({ priority }), `${count(total)} ${priority}`)
    );
  });
  return el(
    "div.tallies",
    {},
    byPriority,
    shelved > 0 && el("a", { href: pageLink("alarms", { show: "silenced" }) }, `${count(shelved)} shelved`),
    idle > 0 &&
      el("a", { href: pageLink("overview", { show: "idle" }) }, stateChip("collecting", `${count(idle)} not watched`)),
    blind > 0 &&
      el(
        "a",
        { href: pageLink("overview", { show: "blind" }) },
        stateChip("no_data", `${plural(blind, "stage")} blind`),
      ),
  );
}

function notices() {
  const gateways = live.status?.gateways ?? [];
  const heard = gateways.filter((gateway) => !gateway.silence);
  const from = ({ gateway }) => (isFleet() ? `${gateway}: ` : "");
  const all = [
    live.status && !gateways.length && notice("blind", "No gateway has reported to this database yet."),
    gateways.map(
      ({ silence }) =>
        silence && notice("blind", el("strong", {}, `${local(silence)}. `), "The state of its stages is not known."),
    ),
    heard.map(
      (each) =>
        !each.storage.ok &&
        notice("caution", el("strong", {}, `${from(each)}Storage fault. `), local(each.storage.detail)),
    ),
    heard.map((each) => each.warnings.map((warning) => notice("caution", from(each), local(warning)))),
  ]
    .flat(2)
    .filter(Boolean);
  if (all.length <= MOST_NOTICES) return all;
  const more = el("a", { href: pageLink("sources") }, `${all.length - MOST_NOTICES + 1} more faults and warnings`);
  return [...all.slice(0, MOST_NOTICES - 1), notice("caution", more)];
}
