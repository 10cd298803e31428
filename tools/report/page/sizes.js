// Allocations by size class, and how many of each were served from a cache.
import { Chart, roundStep } from "./chart.js";
import { largest, sumOf } from "./data.js";
import { byId, showChoices, showLegend, showTip } from "./dom.js";
import { formatCount, formatPercent, formatRoundSize, formatSize } from "./format.js";
import { view, watchMemory } from "./state.js";

const WIDEST_BAR = 44;
const LABEL_WIDTH = 58;
const [HIT_COLOUR, MISS_COLOUR] = ["good", "warn"];
const SIZE_LEVELS = {
  tensor_classes: { title: "Tensors", hit: "from the cache", miss: "needed a new segment" },
  block_classes: { title: "Blocks", hit: "from the pool", miss: "went to the driver" },
};

const sizeChart = new Chart("sizes");
let sizeLevel = "tensor_classes";

const levelsIn = (memory) => Object.keys(SIZE_LEVELS).filter((key) => memory[key].length);
const shownLevel = (memory) => (memory[sizeLevel].length ? sizeLevel : "block_classes");

function drawClass(sizeClass, index, labelEvery) {
  const chart = sizeChart;
  const x = chart.x(index + 0.5);
  const width = Math.min((chart.x(1) - chart.x(0)) * 0.75, WIDEST_BAR);
  const heightOf = (count) => (count ? Math.max(chart.bottom - chart.y(count), 1.5) : 0);
  const [hits, misses] = [sizeClass.hits, sizeClass.allocs - sizeClass.hits].map(heightOf);
  chart.useColour(HIT_COLOUR).fillRect(x - width / 2, chart.bottom - hits, width, hits);
  chart.useColour(MISS_COLOUR).fillRect(x - width / 2, chart.bottom - hits - misses, width, misses);
  if (index % labelEvery) return;
  chart.label(formatRoundSize(sizeClass.top_bytes), x, chart.bottom + 14);
  if (labelEvery > 1 || !view.memory.has_held) return;
  chart.label(formatPercent(sizeClass.hits, sizeClass.allocs), x, chart.bottom - hits - misses - 9);
}

function drawSizes(memory) {
  const level = shownLevel(memory);
  const classes = memory[level];
  const most = Math.max(largest(classes.map(({ allocs }) => allocs)), 1);
  const [allocs, hits] = ["allocs", "hits"].map((key) => sumOf(classes.map((one) => one[key])));
  const rate = `, with their hit rate: ${formatPercent(hits, allocs)} in all`;
  const note = `Allocations up to each size${memory.has_held ? rate : ""}`;
  sizeChart.begin([0, Math.max(classes.length, 1)], [0, most], note);
  sizeChart.yAxis(roundStep, (count) => count.toLocaleString("en-US", { notation: "compact" }));
  const labelEvery = Math.ceil((LABEL_WIDTH * classes.length) / sizeChart.width);
  for (const [index, sizeClass] of classes.entries()) drawClass(sizeClass, index, labelEvery);

  byId("sizes-note").textContent = note;
  const legend = [
    { title: `hit: ${SIZE_LEVELS[level].hit}`, colour: HIT_COLOUR },
    { title: `miss: ${SIZE_LEVELS[level].miss}`, colour: MISS_COLOUR },
  ];
  showLegend("sizes-legend", memory.has_held ? legend : []);
  const choices = levelsIn(memory).map((key) => [key, SIZE_LEVELS[key].title]);
  showChoices("size-level", choices.length > 1 ? choices : [], level, (key) => {
    sizeLevel = key;
    drawSizes(memory);
  });
}

function describeClass(event, place) {
  const sizeClass = view.memory[shownLevel(view.memory)][Math.floor(place.xValue)];
  if (!place.inside || !sizeClass) return;
  showTip(event, `Up to ${formatSize(sizeClass.top_bytes)}`, [
    ["allocations", formatCount(sizeClass.allocs)],
    view.memory.has_held && [
      "hit rate",
      formatPercent(sizeClass.hits, sizeClass.allocs),
      HIT_COLOUR,
    ],
    view.memory.has_held && ["misses", formatCount(sizeClass.allocs - sizeClass.hits), MISS_COLOUR],
    ["allocated in all", formatSize(sizeClass.bytes)],
  ]);
}

export function startSizes() {
  sizeChart.onHover(describeClass);
  watchMemory(["redraws"], drawSizes);
}
