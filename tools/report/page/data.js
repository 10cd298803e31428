// The data that the command wrote into the page; tools/report/data.h is the other side.
import { byId } from "./dom.js";

export const run = JSON.parse(byId("data").textContent);

export const CHARTED_LINES = 8;
export const [ROLE_HELD, ROLE_SEGMENT, ROLE_IN_USE] = [0, 1, 2];

/** A column holds differences; null stands for all zeros. */
function decodeColumn(differences, count = differences.length) {
  const values = new Float64Array(count);
  let value = 0;
  differences?.forEach((difference, i) => {
    value += difference;
    values[i] = value;
  });
  return values;
}

/** Calls `compute` once for each argument, which must be an object. */
export function memoized(compute) {
  const results = new WeakMap();
  return (key) => {
    if (!results.has(key)) results.set(key, compute(key));
    return results.get(key);
  };
}

/** `parts` add up to `used`; a part that is always zero is null. */
function decodeTimeline(encoded) {
  const column = (differences) => decodeColumn(differences, encoded.count);
  const parts = encoded.parts.map((part) => part && column(part));
  const present = parts.filter(Boolean);
  return {
    stretchNs: encoded.stretch_ns,
    t: column(encoded.t_ns),
    used: column(null).map((_, i) => present.reduce((sum, part) => sum + part[i], 0)),
    live: column(encoded.live),
    held: column(encoded.held),
    driver: column(encoded.driver),
    parts,
  };
}

export const categoryTimelineOf = memoized((memory) => decodeTimeline(memory.by_category));

export const lineTimelineOf = memoized((memory) => decodeTimeline(memory.by_line));

/** Where no tensors are known, PyTorch's segments count as in use. */
export const ownerTimelineOf = memoized((memory) => {
  const timeline = decodeTimeline(memory.by_owner);
  const { live, used, parts } = timeline;
  if (!memory.tensors && live.some((bytes, i) => bytes > used[i])) {
    const torch = run.owners.indexOf("torch");
    parts[torch] = live.map((bytes, i) => bytes - used[i] + (parts[torch]?.[i] ?? 0));
    timeline.used = live;
  }
  return timeline;
});

/** In the order in which to paint them: held, then segments, then what is in use. */
export const blocksOf = memoized(({ map, tensors }) => {
  const keys = ["addr", "size", "from_ns", "length_ns", "role", "name"];
  const [addr, size, from, length, role, name] = keys.map((key) => decodeColumn(map[key]));
  return Array.from(addr, (_, i) => ({
    addr: addr[i],
    size: size[i],
    from: from[i],
    to: from[i] + length[i],
    role: role[i] === ROLE_SEGMENT && !tensors ? ROLE_IN_USE : role[i],
    name: name[i],
  }));
});

/** From an index in `run.names` to a colour, for the lines that have one of their own. */
export const lineColoursOf = memoized(
  (memory) =>
    new Map(memory.lines.slice(0, CHARTED_LINES).map((line, i) => [line.name, `series-${i}`])),
);

/** The failure that reached the program, if it was in this memory. */
export function failureIn(process, memory) {
  const { failure } = process.detail;
  return failure?.request.mem === memory.mem && failure.request.dev === memory.dev ? failure : null;
}

/** The index of the last value that is at most `wanted`, or -1. */
export function lastAtMost(sorted, wanted) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] <= wanted) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

export const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
export const sumOf = (values) => values.reduce((sum, value) => sum + value, 0);
export const clamp = (value, low, high) => Math.max(Math.min(value, high), low);
