// What the buttons do. A button names its action in `data-action` and gives its arguments in `data-details`.
import { call, isoTime } from "./api.js";
import { ask, toast } from "./dialog.js";
import { el } from "./dom.js";
import { plural, stamp } from "./format.js";
import { live, now, refresh } from "./live.js";
import { loadSession, obtain, signIn, signOut } from "./session.js";
import { toggleSound, unblockSound } from "./sound.js";
import { choice, field, placeName } from "./widgets.js";

const SHELF_TIMES = [
  [900, "15 minutes"],
  [3600, "1 hour"],
  [4 * 3600, "4 hours"],
  [8 * 3600, "8 hours"],
  [12 * 3600, "12 hours"],
  [86400, "24 hours"],
];
const OUTAGE_TIMES = [...SHELF_TIMES.slice(1), [3 * 86400, "3 days"], [7 * 86400, "7 days"], [30 * 86400, "30 days"]];
const LABELS = [
  ["faulty", "Faulty: never learn from it"],
  ["healthy", "Healthy: may be learned from"],
  ["accepted_mode", "A new, healthy mode: learn it"],
];

const textField = (label, name, required) =>
  field(label, el("input", { name, required, maxlength: 500, autocomplete: "off", autofocus: true }));
const reasonField = () => textField("Reason", "reason", true);
const timeField = (label, name, time) =>
  field(
    label,
    el("input", { name, type: "datetime-local", step: 1, required: true, value: stamp(time).replace(" ", "T") }),
  );

async function send(command) {
  if (live.lost) throw new Error("Not done: there is no link to the agent.");
  try {
    return (await call("POST", "commands", { body: command, patience: 30 })).message;
  } catch (error) {
    if (error.status === 401) await loadSession();
    throw new Error(
      error.status
        ? `Not done. ${error.message}`
        : "Not confirmed: the agent did not answer. Check when the link is back.",
    );
  }
}

async function finish(outcome) {
  try {
    toast(await outcome);
  } finally {
    refresh().then(() => document.dispatchEvent(new Event("acted")));
  }
}

function confirmThenSend(form, command) {
  return ask({ ...form, submit: (values) => finish(send(command(values))) });
}

const timed = ({ duration_s, reason }) => ({ duration_s: Number(duration_s), reason });

async function acknowledgeAll(events) {
  const failures = [];
  let message;
  for (const event of events)
    message = await send({ type: "acknowledge", ...event }).catch((error) => failures.push(error));
  if (events.length > 1 && failures.length)
    throw new Error(`${failures.length} of ${events.length} failed. ${failures[0].message}`);
  if (failures.length) throw failures[0];
  return events.length > 1 ? `Acknowledged ${events.length} alarms.` : message;
}

const OPERATOR_ACTIONS = {
  acknowledge({ events }) {
    if (events.length === 1) return finish(acknowledgeAll(events));
    const text =
      "These are the alarms that were listed when you pressed the button. Any that came since stay unacknowledged.";
    return ask({
      title: `Acknowledge ${plural(events.length, "alarm")}?`,
      text,
      confirm: "Acknowledge",
      submit: () => finish(acknowledgeAll(events)),
    });
  },
  shelve({ about, ...alarm }) {
    const fields = [el("p.quoted", {}, about), reasonField(), field("For", choice("duration_s", SHELF_TIMES, 3600))];
    const text = "It stays silent until the time is up, and then comes back unacknowledged if it is still active.";
    return confirmThenSend({ title: "Shelve this alarm", text, fields, confirm: "Shelve" }, (values) => ({
      type: "shelve",
      ...alarm,
      ...timed(values),
    }));
  },
  unshelve: (alarm) => finish(send({ type: "unshelve", ...alarm })),
  judge(details) {
    const text =
      details.verdict === "real"
        ? "Future models must still detect it."
        : "It counts as false in the alarm rates. Refits leave its period out unless an engineer marks that healthy.";
    const form = {
      title: `Mark this alarm ${details.verdict}`,
      text,
      fields: [textField("Comment", "comment", false)],
      confirm: `Mark ${details.verdict}`,
    };
    return confirmThenSend(form, ({ comment }) => ({ type: "judge", ...details, comment }));
  },
  takeOut({ gateway, stage, effects }) {
    const parts = [["", "The whole stage"], ...effects.map((tag) => [tag, `Only ${tag}`])];
    const fields = [
      effects.length > 1 && field("What", choice("tag", parts)),
      reasonField(),
      field("For", choice("duration_s", OUTAGE_TIMES, 8 * 3600)),
    ];
    const text = "What is out of service is not watched and raises no alarms until the time is up.";
    const form = {
      title: `Take ${placeName(gateway, stage)} out of service`,
      text,
      fields,
      confirm: "Take out of service",
    };
    return confirmThenSend(form, (values) => ({
      type: "take_out_of_service",
      gateway,
      stage,
      tag: values.tag || null,
      ...timed(values),
    }));
  },
  putBack: (outage) => finish(send({ type: "return_to_service", ...outage })),
};

const ENGINEER_ACTIONS = {
  markPeriod({ gateway, stage, label, start = now() - 3600, end = now() }) {
    const fields = [
      timeField("From", "start", start),
      timeField("To", "end", end),
      field("It was", choice("label", LABELS, label)),
      reasonField(),
    ];
    const form = {
      title: `Mark a period of ${placeName(gateway, stage)}`,
      text: "The next refit takes the mark into account.",
      fields,
      confirm: "Mark",
    };
    const instant = (value) => isoTime(new Date(value) / 1000);
    return confirmThenSend(form, (values) => ({
      type: "mark_period",
      gateway,
      stage,
      ...values,
      start: instant(values.start),
      end: instant(values.end),
    }));
  },
  newBaseline({ gateway, stage }) {
    const text =
      "For use after maintenance. The stage's alarms are closed, and it is not watched until it has collected new data, been retrained and an engineer has approved the new model.";
    const form = {
      title: `Declare a new baseline for ${placeName(gateway, stage)}`,
      text,
      fields: [reasonField()],
      confirm: "Declare",
    };
    return confirmThenSend(form, ({ reason }) => ({ type: "declare_baseline", gateway, stage, reason }));
  },
  activate({ verb, ...model }) {
    const text = "It scores from the next window on, and becomes the reference that drift is measured from.";
    const title = `${verb} version ${model.version} of ${placeName(model.gateway, model.stage)}?`;
    return confirmThenSend({ title, text, confirm: verb.split(" to")[0] }, () => ({
      type: "activate_model",
      ...model,
    }));
  },
  refit({ gateway, stage }) {
    const fields = [
      field(
        "Renew",
        choice("retrain", [
          ["", "The healthy bank and the threshold"],
          ["yes", "Everything: retrain the model"],
        ]),
      ),
    ];
    const text =
      "Scoring goes on meanwhile. The result is used only if it passes the same checks as a scheduled refit.";
    const form = { title: `Refit ${placeName(gateway, stage)} now`, text, fields, confirm: "Refit" };
    return confirmThenSend(form, ({ retrain }) => ({ type: "refit_now", gateway, stage, retrain: Boolean(retrain) }));
  },
};

const OPEN_ACTIONS = {
  signIn: () => signIn(),
  signOut,
  toggleSound: () => toggleSound().then(refresh),
  skipToPage: () => document.getElementById("page").focus(),
};

export async function onClick(event) {
  const button = event.target.closest("[data-action]");
  if (button?.dataset.action !== "toggleSound") unblockSound();
  // The second click of a double click could land on the next alarm.
  if (!button || event.detail > 1) return;
  const { action, details = "{}" } = button.dataset;
  const role = action in OPERATOR_ACTIONS ? "operator" : action in ENGINEER_ACTIONS ? "engineer" : null;
  try {
    if (role && live.lost) throw new Error("Not done: there is no link to the agent.");
    if (!role || (await obtain(role)))
      await { ...OPEN_ACTIONS, ...OPERATOR_ACTIONS, ...ENGINEER_ACTIONS }[action](JSON.parse(details));
  } catch (error) {
    toast(error.message, true);
  }
}
