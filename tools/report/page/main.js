// Starts the panels, and shows the process that the command picked.
import { startAddresses } from "./addresses.js";
import { ownerTimelineOf, run } from "./data.js";
import { byId } from "./dom.js";
import { startFindings } from "./findings.js";
import { startFlame } from "./flame.js";
import { startLines } from "./lines.js";
import { startHolders } from "./model/holders.js";
import { startModules } from "./model/modules.js";
import { startOverview } from "./overview.js";
import { startRanks } from "./ranks.js";
import { startSizes } from "./sizes.js";
import { search, showProcess, update, view } from "./state.js";
import { startTimeline } from "./timeline.js";

function redraw() {
  if (view.process) update({ redraws: view.redraws + 1 });
}

function setDark(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light" : "Dark";
  redraw();
}

function startTheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
  byId("theme").addEventListener("click", () =>
    setDark(document.documentElement.dataset.theme !== "dark"),
  );
  setDark(prefersDark.matches);
  addEventListener("resize", redraw);
}

function startSearch() {
  const box = byId("search");
  box.addEventListener("input", () => update({ query: box.value.trim() }));
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") search("");
    if (event.key !== "/" || event.target === box) return;
    event.preventDefault();
    box.focus();
  });
}

/** By category if there is a model. A stack of one owner says nothing, so then by line. */
function firstStacking({ detail, memory: title, used_bytes: peak }) {
  const ONE_OWNER = 0.9; // of the peak
  const memory = detail.memories.find((other) => other.title === title);
  const isMost = (part) => part?.some((bytes) => bytes >= ONE_OWNER * peak);
  if (memory?.by_category) return "category";
  return memory && ownerTimelineOf(memory).parts.some(isMost) ? "line" : "owner";
}

startTheme();
startSearch();
startOverview();
startFindings();
startHolders();
startRanks();
startTimeline();
startAddresses();
startFlame();
startModules();
startSizes();
startLines();
update({ query: "", stackBy: firstStacking(run.processes[run.focus]) });
showProcess(run.processes[run.focus]);
