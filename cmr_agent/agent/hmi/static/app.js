// Starts the HMI and switches between its pages.
// A page is `open(root, route)`, which returns `update()` to be called on every status, and optionally its `feeds`,
// a `title` and `close()`.
import { onClick } from "./actions.js";
import { el, fill } from "./dom.js";
import { currentRoute, pageLink } from "./links.js";
import { live, watch } from "./live.js";
import { alarmPage } from "./pages/alarm.js";
import { alarmsPage } from "./pages/alarms.js";
import { journalPage } from "./pages/journal.js";
import { modelsPage } from "./pages/models.js";
import { overviewPage } from "./pages/overview.js";
import { ratesPage } from "./pages/rates.js";
import { signInPage } from "./pages/sign-in.js";
import { sourcesPage } from "./pages/sources.js";
import { stagePage } from "./pages/stage.js";
import { followSignInLink, loadSession } from "./session.js";
import { NAVIGATION, drawShell } from "./shell.js";

const PAGES = new Map(
  Object.entries({
    overview: overviewPage,
    alarms: alarmsPage,
    journal: journalPage,
    rates: ratesPage,
    sources: sourcesPage,
    models: modelsPage,
    stage: stagePage,
    alarm: alarmPage,
  }),
);
const SESSION_CHECK_S = 30;

const root = document.getElementById("page");
let page = { name: "" };
let shown = null;

function draw() {
  const wanted = live.needsLogin ? "sign-in" : live.status && "route";
  if (wanted && wanted !== shown) open(wanted);
  drawShell(page);
  page.update?.();
  if (!live.lost) for (const feed of page.feeds ?? []) feed.tick();
}

function open(wanted) {
  for (const feed of page.feeds ?? []) feed.stop();
  page.close?.();
  const route = currentRoute();
  const openPage = wanted === "sign-in" ? signInPage : (PAGES.get(route.name) ?? missingPage);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  root.replaceChildren();
  [page, shown] = [{ name: route.name, ...openPage(root, route) }, wanted];
}

function missingPage(root) {
  fill(root, el("h1", {}, "There is no such page"), el("a", { href: pageLink("overview") }, "Go to the overview"));
  return { title: "No such page" };
}

function onKey(event) {
  if (event.ctrlKey || event.altKey || event.metaKey || event.target.closest("input, select, dialog")) return;
  const name = Object.keys(NAVIGATION)[Number(event.key) - 1];
  if (name) location.hash = pageLink(name);
  else if (event.key === "/") root.querySelector("input[type=search]")?.focus();
  else return;
  event.preventDefault();
}

addEventListener("hashchange", async () => {
  await followSignInLink();
  shown = null;
  draw();
  scrollTo(0, 0);
  root.focus({ preventScroll: true });
});
document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
document.addEventListener("acted", () => page.feeds?.forEach((feed) => feed.reload()));

await followSignInLink();
await loadSession();
setInterval(loadSession, SESSION_CHECK_S * 1000);
watch(draw);
