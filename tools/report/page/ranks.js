// The processes of a run side by side.
import { Chart } from "./chart.js";
import { largest, run } from "./data.js";
import { button, byId, element, showLegend, showTip } from "./dom.js";
import { formatSize, formatTime } from "./format.js";
import { matches, showProcess, view, watch } from "./state.js";
import { Table } from "./table.js";

const FIRST_RANKS = 8;
const NEAR_CURVE = 24; // pixels
const ranksChart = new Chart("ranks-chart");
const ranksTable = new Table("ranks-table", "Peak in use", FIRST_RANKS);
const outlierLabels = new Set(run.ranks.groups.map((group) => group.outlier?.label));

const isFlagged = (process) => process.ran_out || outlierLabels.has(process.label);
const curveBytes = (process, index) => (process.curve.percents[index] * process.used_bytes) / 100;

function drawCurve(process, colour, options) {
  const { percents, stretch_ns: stretch } = process.curve;
  const points = percents.map((_, index) => [
    ranksChart.x(Math.min((index + 0.5) * stretch, run.length_ns)),
    ranksChart.y(curveBytes(process, index)),
  ]);
  ranksChart.stroke(points, colour, options);
}

function drawRanks() {
  const top = Math.max(largest(run.processes.map((process) => process.used_bytes)), 1);
  ranksChart.begin([0, Math.max(run.length_ns, 1)], [0, top], "Memory in use by each process");
  ranksChart.sizeAxis();
  ranksChart.timeAxis();
  const opacity = Math.max(1 / Math.sqrt(run.processes.length), 0.15);
  const flagged = run.processes.filter(isFlagged);
  for (const process of run.processes) drawCurve(process, "quiet", { opacity });
  for (const process of flagged) drawCurve(process, "bad", { width: 1.5 });
  drawCurve(view.process, isFlagged(view.process) ? "bad" : "accent", { width: 2.5 });
  const entries = [
    {
      title: `${view.process.label}, shown below`,
      colour: isFlagged(view.process) ? "bad" : "accent",
    },
    flagged.some((process) => process !== view.process) && {
      title: "outlier or out of memory",
      colour: "bad",
    },
    { title: "other processes", colour: "quiet" },
  ];
  showLegend("ranks-legend", entries.filter(Boolean));
}

function nearestCurve(place) {
  let nearest = { distance: NEAR_CURVE };
  for (const process of run.processes) {
    const bytes = curveBytes(process, Math.floor(place.xValue / process.curve.stretch_ns));
    const distance = Math.abs(ranksChart.y(bytes) - place.y);
    if (distance < nearest.distance) nearest = { distance, process };
  }
  return nearest.process;
}

function describeCurve(event, place) {
  const process = nearestCurve(place);
  if (!process) return;
  showTip(event, process.label, [
    ["host", process.host],
    [`peak of ${process.memory}`, formatSize(process.used_bytes)],
    [
      process.detail
        ? "Click to show it in full"
        : "To see it in full, report on it with --rank or --pid",
    ],
  ]);
}

export function endingOf({ ran_out: ranOut, is_snapshot: isSnapshot, status }) {
  if (ranOut) return "out of memory";
  if (isSnapshot) return "up to PyTorch's snapshot";
  return status === null ? "still running, or killed" : `exit status ${status}`;
}

function processCell(process) {
  const name = process.detail
    ? button({ class: "name", onclick: () => showProcess(process) }, `${process.label} →`)
    : element("span", { class: "name" }, process.label);
  const badge = element("span", { class: "badge", "data-tone": "bad" }, "outlier");
  return outlierLabels.has(process.label) ? [name, " ", badge] : name;
}

const RANK_COLUMNS = [
  { title: "Process", value: (process) => process.label, show: processCell },
  { title: "Host", value: (process) => process.host },
  { title: "Pid", value: (process) => process.pid, format: String },
  { title: "Memory", value: (process) => process.memory },
  { title: "Peak in use", value: (process) => process.used_bytes, format: formatSize, meter: true },
  { title: "Peak held", value: (process) => process.held_bytes, format: formatSize },
  {
    title: "Peak after",
    value: (process) => process.offset_ns + process.peak_ns,
    format: formatTime,
  },
  { title: "End", value: endingOf },
];

/** A search that names no process is for a line, and leaves this table whole. */
function showRankTable() {
  const found = run.processes.filter((process) => matches(`${process.label} ${process.host}`));
  ranksTable.show(RANK_COLUMNS, found.length ? found : run.processes);
}

export function startRanks() {
  byId("ranks").hidden = run.processes.length === 1;
  if (byId("ranks").hidden) return;
  ranksChart.onHover(describeCurve);
  ranksChart.canvas.addEventListener("click", (event) => {
    const process = nearestCurve(ranksChart.locate(event));
    if (process?.detail) showProcess(process);
  });
  watch(["process", "redraws"], drawRanks);
  watch(["query"], showRankTable);
}
