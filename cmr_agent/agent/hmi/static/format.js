// Numbers, times and durations as operators read them. Times are seconds since 1970, shown on a 24-hour clock.

const calendars = new Map();

export const seconds = (iso) => Date.parse(iso) / 1000;

/** "2027-01-05 14:02:11", in the browser's zone unless another is named. */
export function stamp(time, timeZone) {
  if (!calendars.has(timeZone)) {
    calendars.set(timeZone, new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium", timeZone }));
  }
  return calendars.get(timeZone).format(time * 1000);
}

/** With the date only when it is not today's. */
export function clock(time, now) {
  const text = stamp(time);
  return text.slice(0, 10) === stamp(now).slice(0, 10) ? text.slice(11) : text.slice(0, 16);
}

export function fraction(time, digits) {
  return Math.min(time % 1, 1 - 10 ** -digits)
    .toFixed(digits)
    .slice(1);
}

export function duration(length, digits = 2) {
  if (length > 0 && length < 1) return `${number(length * 1000, 3)} ms`;
  for (const [unit, size] of [
    ["days", 86400],
    ["h", 3600],
    ["min", 60],
  ]) {
    if (length >= 2 * size) return `${number(length / size, length < 10 * size ? digits : 1)} ${unit}`;
  }
  return `${number(length, 2)} s`;
}

export const age = (time, now) => duration(Math.max(Math.floor(now - time), 0), 1);

/** To some significant digits, but never rounding the whole part. */
export function number(value, digits = 4) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  return size >= 10 ** digits ? value.toFixed(0) : String(Number(value.toPrecision(digits)));
}

export const count = (value) => value.toLocaleString("en").replaceAll(",", "\u202f");

export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export const percent = (share) => `${number(share * 100, share < 0.1 ? 1 : 2)}%`;

export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
