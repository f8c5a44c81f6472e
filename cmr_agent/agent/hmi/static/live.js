// The agent's present state, asked for every second, and whether it can still be believed.
import { get } from "./api.js";
import { seconds } from "./format.js";

const LOST_AFTER_S = 3.5;
const RANK = { high: 0, medium: 1, low: 2 };

export const live = { status: null, lost: false, needsLogin: false };

let heardAt = performance.now();
let [asked, answered, waiting] = [0, 0, 0];
let onChange = () => {};

/** The agent's time, which a panel's own clock may not share. */
export const now = () => (live.status ? seconds(live.status.time) + sinceHeard() : Date.now() / 1000);

export const sinceHeard = () => (performance.now() - heardAt) / 1000;

export const isFleet = () => live.status?.gateways.length > 1;

export const gatewayNamed = (name) => live.status?.gateways.find((each) => each.gateway === name);

export const needsAcknowledging = ({ state }) => state === "unacknowledged" || state === "returned_unacknowledged";

export const isSilenced = ({ state }) => ["shelved", "suppressed", "out_of_service"].includes(state);

export const byPriority = (a, b) => RANK[a.priority] - RANK[b.priority] || b.announced_at.localeCompare(a.announced_at);

const urgency = ({ state }) => ["acknowledged", "returned_unacknowledged", "unacknowledged"].indexOf(state);

export const byUrgency = (a, b) => urgency(b) - urgency(a) || byPriority(a, b);

/** A stage as it may be shown: with no link, its last state says nothing about now. */
export const believed = (stage) =>
  live.lost ? { ...stage, state: "unknown", detail: "No link to the agent", score: null } : stage;

export async function refresh() {
  const turn = ++asked;
  waiting++;
  const [status, error] = await get("status", {}, { patience: 6 }).then(
    (status) => [status],
    (error) => [null, error],
  );
  waiting--;
  if (turn < answered || (error && error.status !== 401)) return;
  [answered, heardAt] = [turn, performance.now()];
  Object.assign(live, { status, lost: false, needsLogin: !status });
  onChange();
}

export function watch(listener) {
  onChange = listener;
  new Worker("static/ticker.js").onmessage = () => waiting < 2 && refresh();
  // On a timer of its own, so that nothing that stops the polling can stop this.
  setInterval(() => {
    live.lost = sinceHeard() > LOST_AFTER_S;
    if (live.lost) onChange();
  }, 500);
  refresh();
}
