// Numbers as people read them, in the units that the command prints.

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const TIME_UNITS = [
  { name: "h", ns: 3600e9 },
  { name: "min", ns: 60e9 },
  { name: "s", ns: 1e9 },
  { name: "ms", ns: 1e6 },
  { name: "µs", ns: 1e3 },
  { name: "ns", ns: 1 },
];

export function formatSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power ? 2 : 0)} ${SIZE_UNITS[power]}`;
}

/** Without trailing zeros, for an axis. */
export const formatRoundSize = (bytes) => formatSize(bytes).replace(/\.0+ |(\.\d)0 /, "$1 ");

export const timeUnitOf = (ns) => TIME_UNITS.find((unit) => ns >= unit.ns) ?? TIME_UNITS.at(-1);

export function formatTime(ns) {
  const unit = timeUnitOf(ns);
  return `${(ns / unit.ns).toFixed(unit.ns > 1 ? 2 : 0)} ${unit.name}`;
}

/** With enough digits to tell apart times that are `resolution` apart. */
export function formatInstant(ns, resolution, unit = timeUnitOf(ns)) {
  const digits = Math.max(Math.ceil(-Math.log10(resolution / unit.ns) - 1e-9), 0);
  return `${(ns / unit.ns).toFixed(digits)} ${unit.name}`;
}

export const formatCount = (count) => count.toLocaleString("en-US");
export const formatPercent = (part, whole) =>
  whole ? `${(100 * (part / whole)).toFixed(1)}%` : "–";
export const counted = (count, noun, nouns = `${noun}s`) =>
  `${formatCount(count)} ${count === 1 ? noun : nouns}`;
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
