// How an alarm reads, and its buttons, wherever it appears.
import { el } from "./dom.js";
import { age, seconds, words } from "./format.js";
import { alarmLink } from "./links.js";
import { gatewayNamed, live, needsAcknowledging, now } from "./live.js";
import { actionButton, local, placeName, priorityMark, subject, table, when } from "./widgets.js";

const STATE_WORDS = {
  returned_unacknowledged: "Returned, unacknowledged",
  normal: "Closed",
  suppressed: "Suppressed by design",
};

export const stateWords = (state) => STATE_WORDS[state] ?? words(state);

export function sentence(alarm) {
  const text = local(alarm.message);
  if (alarm.kind !== "anomaly") return text;
  const stretch = alarm.active
    ? `since ${when(alarm.onset)}`
    : `from ${when(alarm.onset)} to ${when(alarm.returned_at)}`;
  return alarm.active
    ? `${text}, ${stretch}`
    : `${text.replace(" is ", " was ").replace(" moves ", " moved ")}, ${stretch}`;
}

/** Who silenced it and until when, or that its state cannot be known. */
export function stateNote(alarm) {
  if (
    alarm.kind !== "gateway_silent" &&
    alarm.state !== "normal" &&
    (live.lost || gatewayNamed(alarm.gateway)?.silence)
  ) {
    return "Last known state";
  }
  if (alarm.state === "shelved") {
    const { user, until, reason } = alarm.shelf;
    return `By ${user} until ${when(until)}: ${reason}${alarm.active ? "" : " (has returned to normal)"}`;
  }
  return alarm.state === "suppressed" ? alarm.suppressed : "";
}

/** "None" may be said only of gateways that can be heard. */
export function noAlarms(text) {
  const heard = live.status.gateways.filter((gateway) => !gateway.silence);
  if (live.lost || !heard.length) return "Alarms are not known";
  return heard.length < live.status.gateways.length ? `${text} on the gateways that can be heard` : text;
}

export const alarmName = (alarm) => placeName(alarm.gateway, alarm.stage ?? alarm.source);

export function acknowledgeButton(alarm) {
  const { gateway, event_id } = alarm;
  // Keyed, so that a button that has the focus never comes to stand for a newer event.
  return (
    needsAcknowledging(alarm) &&
    actionButton(
      "Acknowledge",
      "acknowledge",
      { events: [{ gateway, event_id }] },
      { class: "primary", "data-key": event_id },
    )
  );
}

export function shelfButton(alarm) {
  const details = { gateway: alarm.gateway, alarm_id: alarm.id };
  if (alarm.shelf) return actionButton("Unshelve", "unshelve", details, { "data-key": "unshelve" });
  const about = `${alarmName(alarm)}: ${local(alarm.message)}`;
  return alarm.state !== "normal" && actionButton("Shelve…", "shelve", { ...details, about }, { "data-key": "shelve" });
}

/** `heading(label, order)` may turn a heading into a control that sorts. */
export function alarmTable(alarms, { heading = (label) => label, empty }) {
  const columns = [
    [
      heading("Priority", "priority"),
      (alarm) => el("span.priority", {}, priorityMark(alarm), el("span", {}, words(alarm.priority))),
      "tight",
    ],
    [
      heading("Announced", "time"),
      (alarm) => [when(alarm.announced_at), el("small", {}, `${age(seconds(alarm.announced_at), now())} ago`)],
      "tight",
    ],
    [heading("Where", "place"), subject, "place"],
    ["Alarm", (alarm) => el("a.message", { href: alarmLink(alarm.id) }, sentence(alarm))],
    [heading("State", "state"), (alarm) => [stateWords(alarm.state), el("small", {}, stateNote(alarm))], "state"],
    ["", (alarm) => el("div.buttons", {}, acknowledgeButton(alarm), shelfButton(alarm)), "tight end"],
  ];
  return table(columns, alarms, {
    key: (alarm) => alarm.id,
    rowClass: (alarm) => `${alarm.state} ${alarm.priority}`,
    empty,
  });
}
