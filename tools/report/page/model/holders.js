// What kept the tensors alive at the latest search for holders, if the trace has one.
import { byId, element } from "../dom.js";
import { formatCount, formatSize, formatTime } from "../format.js";
import { view, watch } from "../state.js";
import { Table } from "../table.js";

const FIRST_HOLDERS = 10;
const HOLDER_COLUMNS = [
  {
    title: "Kept by",
    value: (row) => row.path,
    show: (row) => [
      element("span", { class: "path" }, row.path),
      row.note && element("div", { class: "quiet" }, row.note),
    ],
  },
  { title: "Live", value: (row) => row.bytes, format: formatSize, meter: true },
  { title: "Tensors", value: (row) => row.tensors, format: formatCount },
];

export function startHolders() {
  const table = new Table("holders", "Live", FIRST_HOLDERS);
  watch(["process"], () => {
    const { holders } = view.process.detail;
    byId("holders-section").hidden = !holders;
    if (!holders) return;
    const occasion = holders.at_failure ? "as the program exited" : "when mempool holders ran";
    byId("holders-when").textContent =
      `What kept the tensors alive ${occasion}, at ${formatTime(holders.t_ns)}`;
    byId("holders-note").textContent = holders.caveat;
    table.show(HOLDER_COLUMNS, holders.rows);
  });
}
