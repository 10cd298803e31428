// The table of source lines.
import { lineColoursOf, run } from "./data.js";
import { byId, swatch } from "./dom.js";
import { counted, formatCount, formatSize, formatTime } from "./format.js";
import { lineButton, matches, view, watchMemory } from "./state.js";
import { Table } from "./table.js";

const FIRST_LINES = 20;
const linesTable = new Table("lines", "At peak", FIRST_LINES);

function lineColumns(memory) {
  const nameOf = (line) => run.names[line.name];
  const times = new Map(view.process.detail.lines_by_time.map((time) => [time.line, time.dur_ns]));
  const size = (title, value, hint) => ({ title, value, hint, format: formatSize });
  return [
    {
      title: "Line",
      value: nameOf,
      show: (line) => [
        swatch(lineColoursOf(memory).get(line.name) ?? "others"),
        lineButton(nameOf(line)),
      ],
    },
    { title: "Owner", value: (line) => line.owner },
    { ...size("At peak", (line) => line.peak_bytes), meter: true },
    {
      title: "Blocks",
      hint: "Live at the peak",
      value: (line) => line.peak_count,
      format: formatCount,
    },
    size("Own peak", (line) => line.most_bytes, "The most that the line had live at one time"),
    size("At end", (line) => line.end_bytes),
    { title: "Allocations", value: (line) => line.allocs, format: formatCount },
    size("Mean", (line) => line.sum_bytes / line.allocs),
    size("Largest", (line) => line.max_bytes),
    {
      title: "Time lost",
      hint: "In allocating, freeing and waiting, for all kinds of memory",
      value: (line) => times.get(nameOf(line)) ?? 0,
      format: formatTime,
    },
  ];
}

function showLines(memory) {
  const found = memory.lines.filter((line) => matches(run.names[line.name]));
  const all = counted(memory.lines.length, "line");
  const isCut = memory.line_count > memory.lines.length;
  byId("lines-note").textContent =
    (view.query ? `${formatCount(found.length)} of ${all} match` : all) +
    (isCut ? `; the largest of ${formatCount(memory.line_count)}` : "");
  linesTable.show(lineColumns(memory), found);
}

export function startLines() {
  watchMemory(["query"], showLines);
}
