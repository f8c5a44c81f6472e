// Builds elements. Text only ever enters the page as text nodes and attribute values, never as markup.

/** el("a.button.primary", {href, onclick}, "text", child, [more]). Null and false are left out. */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Makes an element's children look like the given ones, touching only what differs, so that focus, selection
 * and a click in progress survive a live update. Children with a `data-key` keep their element when they move.
 * Listeners are not carried over: live content acts through `data-action`.
 */
export function patch(element, ...children) {
  const keyed = new Map();
  for (const child of element.children) if (child.dataset.key) keyed.set(child.dataset.key, child);
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const keys = new Set(wanted.map((child) => child.dataset?.key));
  for (const [key, child] of keyed) if (!keys.has(key)) child.remove();
  let cursor = element.firstChild;
  for (const next of wanted) {
    const key = next.dataset?.key;
    const reusable = cursor?.nodeName === next.nodeName && !cursor.dataset?.key;
    const old = key ? keyed.get(key) : reusable ? cursor : null;
    if (old && old !== next && !old.isEqualNode(next)) morph(old, next);
    if (old && old === cursor) cursor = cursor.nextSibling;
    else element.insertBefore(old ?? next, cursor);
  }
  while (cursor) {
    const spare = cursor;
    cursor = cursor.nextSibling;
    spare.remove();
  }
}

function morph(old, next) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = next.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patch(old, [...next.childNodes]);
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}
