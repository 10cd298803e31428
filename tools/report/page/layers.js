// What the chart of memory over time stacks, and the marks that both charts over time carry.
import {
  CHARTED_LINES,
  categoryTimelineOf,
  clamp,
  lastAtMost,
  lineTimelineOf,
  ownerTimelineOf,
  run,
} from "./data.js";
import { view } from "./state.js";

const STEP_SPACING = { line: 14, label: 80 }; // the fewest pixels between two

// Source lines have the bright "series" colours in every chart, so owners have others: darker on
// a light page, and paler on a dark one.
const SHARE_COLOURS = {
  tensors: "owner-0",
  torch: "owner-0",
  program: "owner-1",
  cupy: "owner-2",
  jax: "owner-2",
  tensorflow: "owner-2",
  rmm: "owner-6",
  onnxruntime: "owner-2",
  ggml: "owner-2",
  dnn: "owner-3",
  blas: "owner-4",
  nccl: "owner-5",
  fft: "owner-6",
  onednn: "owner-3",
  framework_cache: "framework-cache",
  mempool_cache: "pool-cache",
  graph_pools: "border",
  driver_pools: "border",
};
export const shareColour = (key) => SHARE_COLOURS[key] ?? "driver";

export const CACHE_LAYERS = {
  framework: { key: "framework", title: "cached by the framework", colour: "framework-cache" },
  pool: { key: "pool", title: "cached by the pool", colour: "pool-cache" },
  driver: { key: "driver", title: "the driver's own memory", colour: "driver" },
};

function ownerLayer(memory, index) {
  const owner = run.owners[index];
  let title = run.share_titles[owner === "torch" && memory.tensors ? "tensors" : owner];
  if (memory.tensors && ["cupy", "jax", "tensorflow"].includes(owner)) {
    title = title.replace("blocks", "arrays");
  }
  return { title, colour: shareColour(owner) };
}

function lineLayer(memory, index) {
  if (index === CHARTED_LINES || !memory.lines[index]) {
    return { title: "other lines", colour: "others" };
  }
  return { title: run.names[memory.lines[index].name], colour: `series-${index}`, isLine: true };
}

function categoryLayer(_, index) {
  const title = run.categories[index];
  const isSteady = ["parameters", "optimizer state", "workspace"].includes(title);
  return { title, colour: title === "other" ? "others" : `category-${index}`, isSteady };
}

const STACKINGS = {
  category: [categoryTimelineOf, categoryLayer],
  owner: [ownerTimelineOf, ownerLayer],
  line: [lineTimelineOf, lineLayer],
};

/** The ways in which this memory can be stacked. */
export const stackingsOf = (memory) => Object.keys(STACKINGS).filter((by) => memory[`by_${by}`]);

export const chosenStacking = (memory) => (memory[`by_${view.stackBy}`] ? view.stackBy : "owner");

/** The timeline that is chosen, and its parts from the bottom up. */
export function stackOf(memory) {
  const [timelineOf, layerOf] = STACKINGS[chosenStacking(memory)];
  const timeline = timelineOf(memory);
  const layers = timeline.parts.flatMap((values, index) => {
    if (!values) return [];
    const layer = layerOf(memory, index);
    return { ...layer, key: `part ${layer.title}`, values };
  });
  // What hardly changes goes at the bottom, so that the rest has a level base.
  layers.sort((a, b) => Boolean(b.isSteady) - Boolean(a.isSteady));
  return { timeline, layers };
}

/**
 * For each pixel, the samples in which `values` were highest and lowest there; -1 before the first.
 * The state that a pixel starts in counts, so the picture is right at any zoom.
 */
export function extremesByPixel(chart, times, values) {
  const [from, to] = chart.xRange;
  const [high, low] = [new Int32Array(chart.width), new Int32Array(chart.width)];
  const valueAt = (index) => values[index] ?? 0;
  let at = lastAtMost(times, from - 0.5);
  for (let pixel = 0; pixel < chart.width; pixel++) {
    const end = pixel + 1 === chart.width ? to : from + ((to - from) * (pixel + 1)) / chart.width;
    high[pixel] = at;
    low[pixel] = at;
    while (times[at + 1] <= end) {
      at++;
      if (values[at] > valueAt(high[pixel])) high[pixel] = at;
      if (values[at] < valueAt(low[pixel])) low[pixel] = at;
    }
  }
  return { high, low };
}

export const isInView = (t) => t >= view.times[0] && t <= view.times[1];

export function markSteps(chart) {
  const marks = view.process.detail.step_marks.filter((mark) => isInView(mark.t_ns));
  const last = { line: -Infinity, label: -Infinity };
  for (const { t_ns: t, number } of marks) {
    const x = Math.floor(chart.x(t));
    if (x - last.line < STEP_SPACING.line) continue;
    last.line = x;
    chart.verticalLine(t, "text", { opacity: 0.1 });
    chart.useColour("quiet").fillRect(x, chart.top - 3, 1, 3);
    if (x - last.label < STEP_SPACING.label || x > chart.right - STEP_SPACING.label / 2) continue;
    last.label = x;
    chart.label(`step ${number + 1}`, x, chart.top - 11, "left");
  }
}

export function markSummaries(chart) {
  for (const stretch of view.process.detail.summary_stretches) {
    if (stretch.to_ns < view.times[0] || stretch.from_ns > view.times[1]) continue;
    const [left, right] = [stretch.from_ns, stretch.to_ns].map((t) =>
      clamp(chart.x(t), chart.left, chart.right),
    );
    chart.hatch(left, right);
    if (right - left > 2 * STEP_SPACING.label) {
      chart.label("in summary", left + 6, chart.top + 9, "left", "text");
    }
  }
}

export function markRefusals(chart, memory) {
  for (const refusal of memory.refusals.filter(({ t_ns: t }) => isInView(t))) {
    const [colour, dash] = refusal.is_final ? ["bad", []] : ["warn", [3, 3]];
    chart.verticalLine(refusal.t_ns, colour, { dash, width: 1.5 });
  }
}

export const stretchAt = (t) =>
  view.process.detail.summary_stretches.find(
    ({ from_ns: from, to_ns: to }) => t >= from && t <= to,
  );
