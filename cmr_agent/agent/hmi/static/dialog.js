// Modal forms and passing messages.
import { el, setText } from "./dom.js";
import { local } from "./widgets.js";

const TOAST_S = 6;

/**
 * Stays open, with the reason, for as long as `submit(values)` fails. Resolves to whether it succeeded.
 */
export function ask({ title, text, fields = [], confirm, submit }) {
  const problem = el("p.problem", { role: "alert" });
  const go = el("button.primary", {}, confirm);
  const cancel = el("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = el(
    "form",
    { onsubmit },
    el("h2", {}, title),
    text && el("p", {}, text),
    fields,
    problem,
    el("footer", {}, cancel, go),
  );
  const dialog = document.body.appendChild(el("dialog", { "aria-label": title }, form));
  let busy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    go.setAttribute("aria-busy", (busy = true));
    setText(problem, "");
    try {
      await submit(Object.fromEntries(new FormData(form)));
      dialog.close("done");
    } catch (error) {
      setText(problem, local(error.message));
      if (!dialog.open) toast(error.message, true);
    }
    go.setAttribute("aria-busy", (busy = false));
  }

  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}

/** A failure stays until it is dismissed or the next action succeeds. */
export function toast(text, failed = false) {
  const dismiss = el("button", { onclick: () => note.remove() }, "Dismiss");
  const note = el(
    `div.toast${failed ? ".failed" : ""}`,
    { role: failed ? "alert" : "status" },
    el("span", {}, local(text)),
    failed && dismiss,
  );
  document.getElementById("toasts").replaceChildren(note);
  if (!failed) setTimeout(() => note.remove(), TOAST_S * 1000);
}
