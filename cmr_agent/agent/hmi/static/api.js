// Calls to the agent. Every failure becomes an error whose message can be shown as it is.

export class ApiError extends Error {
  /** A status of 0 means that no answer came. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const get = (path, query, options) => call("GET", address(path, query), options);

export async function call(method, path, { body, signal, patience = 40 } = {}) {
  const signals = [AbortSignal.timeout(patience * 1000), signal].filter(Boolean);
  const controller = new AbortController();
  for (const each of signals) each.addEventListener("abort", () => controller.abort(), { once: true });
  let response, text;
  try {
    const headers = body && { "Content-Type": "application/json" };
    response = await fetch(`api/${path}`, {
      method,
      headers,
      body: body && JSON.stringify(body),
      signal: controller.signal,
    });
    text = await response.text();
  } catch {
    throw new ApiError("The agent did not answer.", 0);
  }
  const content = response.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : null;
  if (response.ok && content) return content;
  throw new ApiError(content?.error ?? `The agent answered with an error (${response.status}).`, response.status);
}

export const isoTime = (time) => new Date(Math.round(time * 1000)).toISOString();

/**
 * Keeps one piece of history current. `tick()` reloads it when `every()` seconds have passed, `reload()` at once.
 * `show(data, error)` gets one of the two, and only ever for the latest request.
 */
export function feed(load, show, every) {
  let [controller, dueAt] = [null, 0];
  async function reload() {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    const [data, error] = await load({ signal }).then(
      (data) => [data],
      (error) => [null, error],
    );
    if (signal.aborted) return;
    controller = null;
    dueAt = performance.now() + 1000 * (error || data.partial ? 3 : every()) - 200;
    show(data, error);
  }
  return {
    reload,
    tick: () => controller || document.hidden || performance.now() < dueAt || reload(),
    stop: () => controller?.abort(),
  };
}
