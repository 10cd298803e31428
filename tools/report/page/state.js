// What the reader has chosen to see. Panels watch the parts that they draw from.
import { failureIn } from "./data.js";
import { button, byId } from "./dom.js";

export const view = {
  process: null,
  memory: null, // undefined if the process has none
  times: [0, 1],
  addresses: [0, 1], // as fractions of all addresses
  query: "",
  stackBy: "owner",
  hiddenLayers: new Set(["driver"]),
  redraws: 0, // counts changes of theme and width
};

const watchers = [];

export function watch(keys, render) {
  watchers.push({ keys, render });
}

/** The same for a panel about one memory, which is left alone if there is none. */
export function watchMemory(keys, render) {
  watch(["memory", ...keys], () => view.memory && render(view.memory));
}

export function update(changes) {
  Object.assign(view, changes);
  for (const { keys, render } of watchers) {
    if (keys.some((key) => key in changes)) render();
  }
}

export const wholeTime = (process = view.process) => [0, Math.max(process.length_ns, 1)];

export function showProcess(process) {
  const { memories } = process.detail;
  const memory =
    (process.ran_out && memories.find((other) => failureIn(process, other))) ||
    memories.find((other) => other.title === process.memory) ||
    memories[0];
  update({ process, memory, times: wholeTime(process), addresses: [0, 1] });
}

export const matches = (name) => name.toLowerCase().includes(view.query.toLowerCase());

export function search(query) {
  byId("search").value = query;
  update({ query });
}

/** A line's name, which searches for the line when clicked. */
export function lineButton(name) {
  const onclick = () => search(view.query === name ? "" : name);
  return button({ class: "name", title: name, onclick }, name);
}
