// Shown instead of any page while viewing needs a login.
import { el, fill, setText } from "../dom.js";
import { begin, credentialFields, session } from "../session.js";

export function signInPage(root) {
  Object.assign(session, { name: null, role: null });
  const problem = el("p.problem", { role: "alert" });
  const intro = [el("h1", {}, "Sign in"), el("p", {}, "No stages or alarms are shown until you do.")];
  const form = el(
    "form.panel.sign-in",
    { onsubmit },
    intro,
    credentialFields(),
    problem,
    el("button.primary", {}, "Sign in"),
  );

  function onsubmit(event) {
    event.preventDefault();
    begin(Object.fromEntries(new FormData(form))).catch((error) => setText(problem, error.message));
  }

  fill(root, form);
  form.querySelector("input").focus();
  return { title: "Sign in" };
}
