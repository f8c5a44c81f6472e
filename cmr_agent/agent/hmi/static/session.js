// Who is signed in, and asking them to.
import { call, get } from "./api.js";
import { ask, toast } from "./dialog.js";
import { el } from "./dom.js";
import { refresh } from "./live.js";
import { field } from "./widgets.js";

const ROLES = ["viewer", "operator", "engineer"];

export const session = { name: null, role: null, any_users: true };

export const may = (role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);

export async function loadSession() {
  Object.assign(session, await get("session", {}, { patience: 5 }).catch(() => ({})));
}

/** A link may carry a token, which is taken out of the address before anything else happens. */
export async function followSignInLink() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return;
  history.replaceState(null, "", "#/");
  await begin({ token }).catch((error) => toast(error.message, true));
}

export async function begin(credentials) {
  Object.assign(session, await call("POST", "session", { body: credentials }));
  await refresh();
}

export async function signOut() {
  Object.assign(session, await call("DELETE", "session", { patience: 5 }));
  await refresh();
}

export function credentialFields() {
  const hint = [
    "There are no users yet. Add one on the gateway with ",
    el("code", {}, "cmr-agent users add NAME --role operator"),
  ];
  return [
    !session.any_users && el("p", {}, hint),
    field("Name", el("input", { name: "name", required: true, autocomplete: "username", autocapitalize: "none" })),
    field(
      "Password",
      el("input", { name: "password", type: "password", required: true, autocomplete: "current-password" }),
    ),
  ];
}

export function signIn(text) {
  return ask({ title: "Sign in", text, fields: credentialFields(), confirm: "Sign in", submit: begin });
}

/** Resolves to whether the user has the role, after a chance to sign in. */
export async function obtain(role) {
  if (may(role)) return true;
  const others = session.name ? ` ${session.name} has the ${session.role} role.` : "";
  if (!(await signIn(`This needs the ${role} role.${others}`))) return false;
  if (!may(role))
    toast(`Not done: this needs the ${role} role, and ${session.name} has the ${session.role} role.`, true);
  return may(role);
}
