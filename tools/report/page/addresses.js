// Blocks by address over time, and beside them the exact layout at the peak or the failure.
import { Chart, DIMMED, STRIP } from "./chart.js";
import {
  blocksOf,
  failureIn,
  lineColoursOf,
  memoized,
  ROLE_HELD,
  ROLE_IN_USE,
  ROLE_SEGMENT,
  run,
} from "./data.js";
import { byId, showLegend, showTip } from "./dom.js";
import { formatSize, formatTime } from "./format.js";
import { CACHE_LAYERS, markRefusals, markSteps, markSummaries, stretchAt } from "./layers.js";
import { matches, view, watchMemory } from "./state.js";
import { makeZoomable } from "./zoom.js";

const GAP_FROM = 6; // pixels: a block this large gets a gap above it
const CACHE_OF_ROLE = { [ROLE_HELD]: CACHE_LAYERS.pool, [ROLE_SEGMENT]: CACHE_LAYERS.framework };

const addressChart = new Chart("addresses", STRIP.gap + STRIP.width);

/** Gives each block an `offset` on an axis that leaves out addresses which were never used. */
const layoutOf = memoized((memory) => {
  const blocks = blocksOf(memory);
  let [end, bytes] = [0, 0];
  for (const block of blocks.toSorted((a, b) => a.addr - b.addr)) {
    end = Math.max(end, block.addr);
    block.offset = bytes - (end - block.addr);
    bytes += Math.max(block.addr + block.size - end, 0);
    end = Math.max(end, block.addr + block.size);
  }
  return { blocks, bytes: Math.max(bytes, 1) };
});

/** A failure always comes with a snapshot, but the layout at a peak in summary isn't known. */
function stripOf(memory) {
  const failure = failureIn(view.process, memory);
  if (failure) return { title: "at failure", t: failure.t_ns };
  return stretchAt(memory.peak_ns) ? { title: "", t: -1 } : { title: "at peak", t: memory.peak_ns };
}

const isLiveAt = (block, t) => block.from <= t && t < block.to;

/** In a thinned map, each instant's layout is drawn until the next instant. */
function spanOf(block, memory) {
  const instant = memory.map.instant_ns;
  const snap = (t) => (instant ? Math.ceil(t / instant) * instant : t);
  return [snap(block.from), snap(block.to)];
}

const colourOfBlock = (block, memory) =>
  CACHE_OF_ROLE[block.role]?.colour ?? lineColoursOf(memory).get(block.name) ?? "others";

function paintBlock(block, left, right, total) {
  const chart = addressChart;
  const top = Math.max(chart.y((block.offset + block.size) / total), chart.top);
  const bottom = Math.min(chart.y(block.offset / total), chart.bottom);
  if (bottom <= top || right <= left) return;
  const rows = Math.round(bottom) - Math.round(top);
  if (rows) {
    chart.context.fillRect(left, Math.round(top), right - left, rows >= GAP_FROM ? rows - 1 : rows);
  } else if (block.role === ROLE_IN_USE) {
    chart.context.fillRect(left, top, right - left, bottom - top); // a faint line, so that it shows
  }
}

function drawAddresses(memory) {
  const chart = addressChart;
  const { blocks, bytes } = layoutOf(memory);
  chart.begin(view.times, view.addresses, `Blocks of ${memory.title} by address over time`);
  chart.yRange = view.addresses.map((fraction) => fraction * bytes);
  chart.sizeAxis();
  chart.yRange = view.addresses;
  chart.timeAxis();

  const strip = stripOf(memory);
  const stripLeft = chart.right + STRIP.gap;
  const found = run.names.map(matches);
  for (const block of blocks) {
    const isDimmed = block.role === ROLE_IN_USE && !found[block.name];
    chart.useColour(colourOfBlock(block, memory), isDimmed ? DIMMED : 1);
    const [left, right] = spanOf(block, memory).map((t) => chart.x(t));
    paintBlock(block, Math.max(left, chart.left), Math.min(right, chart.right), bytes);
    if (isLiveAt(block, strip.t)) paintBlock(block, stripLeft, stripLeft + STRIP.width, bytes);
  }
  chart.label(strip.title, stripLeft + STRIP.width / 2, chart.top - 11);
  markSteps(chart);
  markSummaries(chart);
  markRefusals(chart, memory);
}

function describeBlock(event, place) {
  const { memory } = view;
  const { blocks, bytes } = layoutOf(memory);
  const inStrip = place.x >= addressChart.right + STRIP.gap;
  const offset = place.yValue * bytes;
  const block = blocks.findLast((other) => {
    if (offset < other.offset || offset >= other.offset + other.size) return false;
    const [from, to] = spanOf(other, memory);
    return inStrip ? isLiveAt(other, stripOf(memory).t) : isLiveAt({ from, to }, place.xValue);
  });
  if (!block || !(place.inside || inStrip)) return;
  const cache = CACHE_OF_ROLE[block.role];
  const lasts = block.to > view.process.length_ns;
  showTip(event, cache ? `Free here: ${cache.title}` : run.names[block.name], [
    [cache ? "in a block of" : "size", formatSize(block.size), colourOfBlock(block, memory)],
    ["address", `0x${block.addr.toString(16)}`],
    ["allocated after", formatTime(block.from)],
    ["lived", lasts ? "to the end" : formatTime(block.to - block.from)],
  ]);
}

function showAddressKey(memory) {
  const blocks = blocksOf(memory);
  const colours = new Set(blocks.map((block) => colourOfBlock(block, memory)));
  const entries = [
    ...[...lineColoursOf(memory)].map(([name, colour]) => ({ title: run.names[name], colour })),
    { title: "other lines", colour: "others" },
    CACHE_LAYERS.framework,
    CACHE_LAYERS.pool,
  ];
  showLegend(
    "addresses-legend",
    entries.filter(({ colour }) => colours.has(colour)),
  );
  const { instant_ns: instant, left_out_bytes: leftOut } = memory.map;
  const notes = [
    !blocks.length && "No block in this memory has an address.",
    instant && `Downsampled: it shows the layout once every ${formatTime(instant)}.`,
    leftOut && `The smallest blocks, of up to ${formatSize(leftOut)}, are left out and look free.`,
  ];
  byId("addresses-note").textContent = notes.filter(Boolean).join(" ");
}

export function startAddresses() {
  makeZoomable(addressChart, true);
  addressChart.onHover(describeBlock);
  watchMemory(["times", "addresses", "query", "redraws"], drawAddresses);
  watchMemory([], showAddressKey);
}
