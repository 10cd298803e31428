// Memory over time: what is in use, stacked, beneath what is cached and held.
import { Chart, DIMMED, STRIP } from "./chart.js";
import { largest, ownerTimelineOf, run } from "./data.js";
import { button, byId, element, replaceKeepingFocus, showChoices, showTip, swatch } from "./dom.js";
import { formatInstant, formatSize, formatTime } from "./format.js";
import {
  CACHE_LAYERS,
  chosenStacking,
  extremesByPixel,
  isInView,
  markRefusals,
  markSteps,
  markSummaries,
  stackingsOf,
  stackOf,
  stretchAt,
} from "./layers.js";
import { matches, update, view, watchMemory, wholeTime } from "./state.js";
import { makeZoomable, resetZoom, zoomTo } from "./zoom.js";

const HEADROOM = 1.1;
const NEAR_CAPACITY = 0.7; // from this share of the device on, its size is drawn
const RANGE_OPACITY = 0.25; // of the band between the lowest and highest use in a pixel
const PEAK_ZOOM = 1 / 50; // of the trace, where there are no steps
const NEAR_MARK = 4; // pixels
const LABEL_HEIGHT = 12;

const timelineChart = new Chart("timeline", STRIP.gap + STRIP.width);
let timelineColumns; // what was drawn at each pixel, for the tip

/** Bytes at each pixel. The parts are those of the moment at which use was highest there. */
function measureColumns(memory) {
  const { timeline, layers } = stackOf(memory);
  const totals = ownerTimelineOf(memory);
  const pick = (values, samples) => Float64Array.from(samples, (index) => values[index] ?? 0);
  const highest = (values) => pick(values, extremesByPixel(timelineChart, totals.t, values).high);
  const { high, low } = extremesByPixel(timelineChart, timeline.t, timeline.used);
  const used = pick(timeline.used, high);
  const live = highest(totals.live).map((bytes, i) => Math.max(bytes, used[i]));
  const held = highest(totals.held).map((bytes, i) => Math.max(bytes, live[i]));
  const caches = [
    { ...CACHE_LAYERS.framework, bytes: live.map((bytes, i) => bytes - used[i]) },
    { ...CACHE_LAYERS.pool, bytes: held.map((bytes, i) => bytes - live[i]) },
    { ...CACHE_LAYERS.driver, bytes: highest(totals.driver) },
  ];
  const parts = layers.map((layer) => ({ ...layer, bytes: pick(layer.values, high) }));
  const all = [...parts, ...caches.filter(({ bytes }) => bytes.some(Boolean))];
  const isWhole = (some) => some.every((layer) => !view.hiddenLayers.has(layer.key));
  return {
    used,
    held,
    lowest: pick(timeline.used, low),
    layers: all,
    showsUse: isWhole(parts),
    showsHeld: memory.has_held && isWhole([...parts, CACHE_LAYERS.framework, CACHE_LAYERS.pool]),
  };
}

/** A flat piece for each pixel. */
function outlineOf(values) {
  return Array.from(values).flatMap((bytes, pixel) =>
    [pixel, pixel + 1].map((x) => [timelineChart.left + x, timelineChart.y(bytes)]),
  );
}

function fillBand(floor, ceiling, colour, opacity) {
  timelineChart.trace([...outlineOf(ceiling), ...outlineOf(floor).reverse()]);
  timelineChart.useColour(colour, opacity).fill();
}

function bandsOf({ layers, used }) {
  let floor = used.map(() => 0);
  return layers
    .filter((layer) => !view.hiddenLayers.has(layer.key))
    .map((layer) => {
      const band = { layer, floor, ceiling: floor.map((bytes, i) => bytes + layer.bytes[i]) };
      floor = band.ceiling;
      return band;
    });
}

function markPeak(memory) {
  const chart = timelineChart;
  if (!isInView(memory.peak_ns) || !memory.used_bytes) return;
  const [x, y] = [chart.x(memory.peak_ns), chart.y(memory.used_bytes)];
  chart.context.beginPath();
  chart.context.arc(x, y, 3.5, 0, 2 * Math.PI);
  chart.useColour("text").fill();
  const onLeft = x > chart.left + chart.width / 2;
  const text = `peak ${formatSize(memory.used_bytes)}`;
  chart.label(text, x + (onLeft ? -7 : 7), y - 9, onLeft ? "right" : "left", "text");
}

function markCapacity(bytes, name) {
  const chart = timelineChart;
  const ends = [chart.left, chart.right].map((x) => [x, chart.y(bytes)]);
  chart.stroke(ends, "bad", { dash: [5, 4] });
  chart.label(`${name} ${formatSize(bytes)}`, chart.left + 6, chart.y(bytes) + 10, "left", "bad");
}

/** Names the two edges where they end, unless they are too close to tell apart. */
function labelEdges({ used, held, showsUse, showsHeld }) {
  const chart = timelineChart;
  const [usedY, heldY] = [used, held].map((bytes) => chart.y(bytes.at(-1)));
  if (showsUse) chart.label("in use", chart.right + STRIP.gap, usedY, "left");
  if (showsHeld && usedY - heldY > LABEL_HEIGHT) {
    chart.label("held", chart.right + STRIP.gap, heldY, "left");
  }
}

function drawTimeline(memory) {
  const chart = timelineChart;
  const [from, to] = view.times.map((t) => formatInstant(t, (view.times[1] - view.times[0]) / 100));
  chart.begin(view.times, [0, 1], `Memory of ${memory.title} from ${from} to ${to}`);
  timelineColumns = measureColumns(memory);
  const { used, lowest, held, showsUse, showsHeld } = timelineColumns;
  const bands = bandsOf(timelineColumns);
  const top = Math.max(largest(bands.at(-1)?.ceiling ?? []), 1);
  const capacity = top > NEAR_CAPACITY * memory.capacity_bytes ? memory.capacity_bytes : 0;
  chart.yRange = [0, Math.max(top, capacity) * HEADROOM];
  chart.sizeAxis();
  chart.timeAxis();
  const searches = bands.some(({ layer }) => layer.isLine && matches(layer.title));
  for (const { layer, floor, ceiling } of bands) {
    fillBand(floor, ceiling, layer.colour, searches && !matches(layer.title) ? DIMMED : 1);
  }
  if (showsUse) fillBand(lowest, used, "card", RANGE_OPACITY);
  if (showsHeld) chart.stroke(outlineOf(held), "quiet");
  labelEdges(timelineColumns);
  markSteps(chart);
  markSummaries(chart);
  markRefusals(chart, memory);
  if (capacity) markCapacity(capacity, memory.is_limited ? "limit" : "device size");
  if (showsUse) markPeak(memory);
}

function describeMoment(event, place) {
  if (!place.inside) return;
  const pixel = Math.floor(place.x - timelineChart.left);
  const { used, lowest, held, layers } = timelineColumns;
  const step = view.process.detail.step_marks.findLast((mark) => mark.t_ns <= place.xValue);
  const refusal = view.memory.refusals.findLast(
    ({ t_ns: t }) => Math.abs(timelineChart.x(t) - place.x) <= NEAR_MARK,
  );
  const when = formatInstant(place.xValue, (view.times[1] - view.times[0]) / timelineChart.width);
  const notes = [step && `step ${step.number + 1}`, stretchAt(place.xValue) && "in summary"];
  showTip(event, [when, ...notes].filter(Boolean).join(" · "), [
    refusal && [
      `${refusal.is_final ? "failed" : "refused, and tried again"}: ${run.names[refusal.name]}`,
      formatSize(refusal.bytes),
      refusal.is_final ? "bad" : "warn",
    ],
    view.memory.has_held && ["held", formatSize(held[pixel])],
    ["in use", formatSize(used[pixel])],
    lowest[pixel] < used[pixel] && ["in use, at the least", formatSize(lowest[pixel])],
    ...layers
      .filter((layer) => layer.bytes[pixel])
      .map((layer) => [layer.title, formatSize(layer.bytes[pixel]), layer.colour])
      .reverse(),
  ]);
}

function toggleLayer(key) {
  const hiddenLayers = new Set(view.hiddenLayers);
  if (!hiddenLayers.delete(key)) hiddenLayers.add(key);
  update({ hiddenLayers });
}

function showTimelineKey(memory) {
  const toggles = timelineColumns.layers.map(({ key, title, colour }) => {
    const attributes = { "aria-pressed": !view.hiddenLayers.has(key), title };
    return button({ ...attributes, onclick: () => toggleLayer(key) }, swatch(colour), title);
  });
  const has = (isFinal) => memory.refusals.some((refusal) => refusal.is_final === isFinal);
  const marks = [
    has(true) && element("span", {}, swatch("bad"), "failed request"),
    has(false) && element("span", {}, swatch("warn"), "refused, and tried again"),
  ];
  replaceKeepingFocus(byId("timeline-legend"), [...toggles, ...marks.filter(Boolean)]);
  const { stretchNs } = stackOf(memory).timeline;
  byId("timeline-note").textContent = stretchNs
    ? `Downsampled: of every ${formatTime(stretchNs)}, the highs, the lows and the last state are kept.`
    : "";
  const choices = stackingsOf(memory).map((by) => [by, `By ${by}`]);
  showChoices("stack-by", choices, chosenStacking(memory), (stackBy) => update({ stackBy }));
  const span = ([from, to]) => to - from;
  byId("zoom-reset").disabled = span(view.times) >= span(wholeTime()) && span(view.addresses) >= 1;
}

function zoomToPeak() {
  const reach = view.process.detail.step_ns * 1.25 || view.process.length_ns * PEAK_ZOOM;
  zoomTo([view.memory.peak_ns - reach, view.memory.peak_ns + reach]);
}

export function startTimeline() {
  makeZoomable(timelineChart);
  timelineChart.onHover(describeMoment);
  byId("zoom-peak").addEventListener("click", zoomToPeak);
  byId("zoom-reset").addEventListener("click", resetZoom);
  watchMemory(["times", "addresses", "query", "stackBy", "hiddenLayers", "redraws"], (memory) => {
    drawTimeline(memory);
    showTimelineKey(memory);
  });
}
