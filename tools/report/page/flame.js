// The peak: who had the memory, and a flame graph of what was in use, outermost frame on top.
import { lineColoursOf, memoized, run, sumOf } from "./data.js";
import { button, byId, element, hideTip, showLegend, showTip } from "./dom.js";
import { formatCount, formatPercent, formatSize } from "./format.js";
import { shareColour } from "./layers.js";
import { matches, watchMemory } from "./state.js";

const ROW_HEIGHT = 22;
const NARROWEST = 0.002; // of the width; a click on a parent shows what is narrower
const LABEL_FROM = 0.025; // of the width
const FOLDER_FROM = 0.3; // of the width; a narrower label starts at the file's own name
const MOST_FRAMES = 3000; // drawn at once, from the top

const zoomedFrames = new WeakMap(); // by memory

/** The user's own lines have the colours of the other charts; what they call has a tint of it. */
function childOf(parent, id, name, colour) {
  if (!parent.children.has(id)) {
    const depth = parent.depth + 1;
    const look = { colour: colour ?? parent.colour, isOwn: Boolean(colour) };
    parent.children.set(id, {
      name,
      parent,
      depth,
      ...look,
      bytes: 0,
      count: 0,
      children: new Map(),
    });
  }
  return parent.children.get(id);
}

const treeOf = memoized((memory) => {
  const name = `in use: ${formatSize(memory.used_bytes)}`;
  const root = { name, depth: 0, bytes: memory.used_bytes, count: 0, children: new Map() };
  const lines = new Set(memory.lines.map((line) => line.name));
  for (const { frames, bytes, count } of memory.stacks) {
    const own = frames.findLastIndex((id) => lines.has(id));
    let node = root;
    root.count += count;
    frames.forEach((id, depth) => {
      const colour = depth === own ? (lineColoursOf(memory).get(id) ?? "others") : undefined;
      node = childOf(node, id, run.names[id], colour);
      node.bytes += bytes;
      node.count += count;
    });
  }
  const rest = root.bytes - sumOf(memory.stacks.map((stack) => stack.bytes));
  if (rest > 0) childOf(root, "rest", "(smaller stacks)").bytes = rest;
  return root;
});

/** The zoomed frame and its callers take the whole width. */
function placeFrames(zoomed) {
  const placed = [{ node: zoomed, left: 0, width: 1 }];
  for (const { node, left } of placed) {
    let at = left;
    for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      const width = child.bytes / zoomed.bytes;
      if (width < NARROWEST || placed.length >= MOST_FRAMES) break;
      placed.push({ node: child, left: at, width });
      at += width;
    }
  }
  for (let node = zoomed.parent; node; node = node.parent) placed.push({ node, left: 0, width: 1 });
  return placed;
}

function labelOf(name, width) {
  if (width < LABEL_FROM) return "";
  return width < FOLDER_FROM ? name.replace(/^[^:]*\//, "") : name;
}

function frameButton({ node, left, width }, memory) {
  const tint = `var(--${node.colour}) ${node.isOwn ? 55 : 22}%`;
  const style = {
    top: `${node.depth * ROW_HEIGHT}px`,
    left: `${100 * left}%`,
    width: `${100 * width}%`,
    background: node.colour ? `color-mix(in srgb, ${tint}, var(--card))` : "var(--raised)",
  };
  const onpointermove = (event) =>
    showTip(event, node.name, [
      ["in use", formatSize(node.bytes)],
      ["of the peak", formatPercent(node.bytes, memory.used_bytes)],
      node.count && ["blocks", formatCount(node.count)],
    ]);
  const onclick = () => {
    hideTip();
    zoomedFrames.set(memory, node);
    drawFlame(memory);
  };
  const attributes = { class: "frame", "aria-label": node.name, "data-match": matches(node.name) };
  return button({ ...attributes, style, onpointermove, onclick }, labelOf(node.name, width));
}

function drawFlame(memory) {
  const placed = placeFrames(zoomedFrames.get(memory) ?? treeOf(memory));
  const rows = Math.max(...placed.map(({ node }) => node.depth)) + 1;
  byId("flame").style.height = `${rows * ROW_HEIGHT}px`;
  byId("flame").replaceChildren(...placed.map((frame) => frameButton(frame, memory)));
}

function showShares({ ledger }) {
  const shares = [...Object.entries(ledger.shares), ["remainder", ledger.remainder_bytes]]
    .filter(([, bytes]) => bytes > 0)
    .map(([key, bytes]) => ({
      bytes,
      colour: key === "remainder" ? "border" : shareColour(key),
      title: `${run.share_titles[key] ?? "unexplained"} ${formatSize(bytes)}`,
    }));
  const bars = shares.map(({ bytes, colour, title }) =>
    element("span", { title, style: { flex: bytes, background: `var(--${colour})` } }),
  );
  byId("shares").replaceChildren(...bars);
  showLegend("shares-legend", shares);
}

export function startFlame() {
  byId("flame").addEventListener("pointerleave", hideTip);
  watchMemory(["query"], drawFlame);
  watchMemory([], showShares);
}
