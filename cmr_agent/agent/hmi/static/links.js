// Addresses of pages. They live in the fragment, so any view can be bookmarked.
import { address } from "./api.js";

const link = (parts, query) => address(`#/${parts.map(encodeURIComponent).join("/")}`, query);

export const stageLink = (gateway, stage) => link(["stage", gateway, stage]);
export const modelsLink = (gateway, stage) => link(["models", gateway, stage]);
export const alarmLink = (id) => link(["alarm", id]);
export const pageLink = (name, query) => link([name], query);

export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, ...parts] = path.split("/").map((part) => new URLSearchParams(`part=${part}`).get("part"));
  return { name: name || "overview", parts, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Notes a page's filters in the address without adding a step to the browser's history. */
export function remember(query) {
  history.replaceState(null, "", address(location.hash.split("?")[0] || "#/", query));
}
