// The tree of nn.Modules at the peak. The command has folded the layers that are alike.
import { sumOf } from "../data.js";
import { button, byId, element, replaceKeepingFocus } from "../dom.js";
import { formatPercent, formatSize } from "../format.js";
import { watchMemory } from "../state.js";

const MODULE_INDENT = 18;
const MODULE_HEADINGS = ["Module", "Class", "At peak", "Share", "Each", "Own", "Largest own shape"];
const WORD_COLUMNS = [0, 1, 6];
const closedModules = new WeakSet();

function visibleModules(rows) {
  let closedDepth = Infinity;
  return rows.filter((row) => {
    if (row.depth > closedDepth) return false;
    closedDepth = closedModules.has(row) ? row.depth : Infinity;
    return true;
  });
}

function moduleName(memory, row) {
  const hasChildren = memory.modules[memory.modules.indexOf(row) + 1]?.depth > row.depth;
  const isOpen = !closedModules.has(row);
  const onclick = () => {
    if (!closedModules.delete(row)) closedModules.add(row);
    showModules(memory);
  };
  const ratio = row.usual_bytes && (row.bytes / row.copies / row.usual_bytes).toPrecision(3);
  return element(
    "span",
    { title: row.path, style: { "padding-left": `${MODULE_INDENT * row.depth}px` } },
    hasChildren
      ? button({ class: "branch", "aria-expanded": isOpen, onclick }, row.name)
      : element("span", { class: "leaf" }, row.name),
    ratio && element("b", { class: "differs" }, `${Number(ratio)}× the rest`),
  );
}

function moduleCells(memory, row, total) {
  const meter = { class: "meter", style: { "--filled": `${(100 * row.bytes) / total}%` } };
  return [
    moduleName(memory, row),
    row.class,
    [formatSize(row.bytes), element("span", meter)],
    formatPercent(row.bytes, total),
    row.copies > 1 && formatSize(row.bytes / row.copies),
    row.own_bytes > 0 && row.own_bytes < row.bytes && formatSize(row.own_bytes),
    row.shape,
  ];
}

function moduleRow(tag, cells) {
  const kind = (index) => ({ class: WORD_COLUMNS.includes(index) ? "words" : undefined });
  return element(
    "tr",
    {},
    cells.map((cell, index) => element(tag, kind(index), cell)),
  );
}

function showModules(memory) {
  byId("modules-section").hidden = !memory.modules.length;
  const total = sumOf(memory.modules.filter((row) => !row.depth).map((row) => row.bytes));
  const body = visibleModules(memory.modules).map((row) =>
    moduleRow("td", moduleCells(memory, row, total)),
  );
  const head = element("thead", {}, moduleRow("th", MODULE_HEADINGS));
  const table = element("table", {}, head, element("tbody", {}, body));
  replaceKeepingFocus(byId("modules"), [element("div", { class: "scroller" }, table)]);
}

export function startModules() {
  watchMemory([], showModules);
}
