// The findings in words, the most serious first. Each is {tone, title, text, advice, lines}.
import { failureIn, run, sumOf } from "./data.js";
import { byId, element } from "./dom.js";
import { capitalised, counted, formatPercent, formatSize, formatTime } from "./format.js";
import { lineButton, view, watch } from "./state.js";

const TONES = ["bad", "warn", "info", "good"];
const MOST_EVIDENCE = 3;
const LARGE_CACHE = 0.25; // of what is held
const MOSTLY = 0.5;
const NOTABLE_TIME = 0.05; // of the run
const SUMMARY_REASONS = {
  limit: "the trace had reached MEMPOOL_TRACE_LIMIT",
  stall: "storage had stalled",
  pause: "recording was paused",
};
const COMMAND_FINDINGS = {
  leak: { tone: "bad", title: "Leak" },
  sawtooth: { tone: "warn", title: "Freed in bursts" },
  mechanism: { tone: "warn", title: "Known cause" },
  unknown: { tone: "info", title: "Can't tell" },
  steady: { tone: "good", title: "No leaks" },
  spike: { tone: "info", title: "Spike" },
};

const sizedLine = ({ line, bytes }) => ({ line, figure: formatSize(bytes) });
const asSentence = (text) => capitalised(text).replace(/\.?$/, ".");

function failureFinding(process) {
  const { failure, memories } = process.detail;
  if (!failure) return null;
  const { request } = failure;
  const where = memories.find((memory) => failureIn(process, memory)).title;
  const asker = (request.library_line ?? request).line;
  const blamed = failure.blamed_lines.length ? failure.blamed_lines : failure.parts;
  const outcome = process.ran_out ? "was refused" : "was refused; the program went on";
  const causes = [failure.explanation, failure.also_explanation].filter(Boolean).map(asSentence);
  return {
    tone: process.ran_out ? "bad" : "warn",
    title: process.ran_out ? "Out of memory" : "Failed request",
    text:
      `After ${formatTime(failure.t_ns)}, ${asker} asked for ${formatSize(request.bytes)} ` +
      `of ${where} and ${outcome}. ${causes.join(" Also: ")}`,
    advice: `Try: ${failure.advice}`,
    lines: blamed.map(sizedLine),
  };
}

function peakFinding(memory) {
  const lines = memory.lines
    .filter((line) => line.peak_bytes)
    .sort((a, b) => b.peak_bytes - a.peak_bytes)
    .map((line) => ({ line: run.names[line.name], bytes: line.peak_bytes }));
  if (!lines.length) return { tone: "info", title: "Peak", text: "Nothing was allocated here." };
  const text =
    `Use of ${memory.title} peaks at ${formatSize(memory.used_bytes)} after ` +
    `${formatTime(memory.peak_ns)}. ${lines[0].line} has the most, ` +
    `${formatPercent(lines[0].bytes, memory.used_bytes)} of it.`;
  const advice =
    memory.opaque_bytes &&
    `Only blocks are known: the trace doesn't show how much of the framework's ` +
      `${formatSize(memory.opaque_bytes)} is in tensors, and how much is its cache.`;
  return { tone: "info", title: "Peak", text, advice, lines: lines.map(sizedLine) };
}

function processFinding({ process_peak: peak, used_bytes: used }) {
  if (!peak?.finding) return null;
  const lines = peak.lines
    .filter(({ what }) => what !== "context" && what !== "remainder")
    .map(({ line, what, bytes }) => ({ line, figure: `${formatSize(bytes)} of ${what}` }));
  const tone = used < MOSTLY * (peak.bytes - peak.ledger.shares.context) ? "warn" : "info";
  return { tone, title: "Whole process", text: peak.finding, lines };
}

function cacheFindings(memory) {
  const spare = memory.held_bytes - memory.used_bytes;
  const held =
    `Up to ${formatSize(memory.held_bytes)} is held, ${formatSize(spare)} more than is ever in ` +
    "use. The blocks by address show where the rest lies.";
  const flushed =
    `${counted(memory.flushes, "flush-and-retry cycle")}: the framework was refused memory, ` +
    "waited for the device and emptied its cache.";
  return [
    spare > LARGE_CACHE * memory.held_bytes && { tone: "info", title: "Cache", text: held },
    memory.flushes && { tone: "warn", title: "Cache flushes", text: flushed },
  ];
}

function swapFinding(memory) {
  const { swap_out_bytes: out, swap_in_bytes: back, swap_demand_bytes: waited } = memory;
  if (!out) return null;
  const text =
    `${formatSize(out)} was moved to the host and ${formatSize(back)} back, so that ` +
    `${formatSize(memory.used_bytes)} fits in ${formatSize(memory.held_bytes)}. ` +
    `${formatPercent(waited, out + back)} of it moved on demand, with the program waiting.`;
  const advice =
    waited > MOSTLY * (out + back) &&
    "Eviction and prefetch overlap with kernels only once a step has repeated exactly.";
  return { tone: advice ? "warn" : "info", title: "Swap", text, advice };
}

function pauseFinding({ pauses, pause_bytes: bytes, paused_ns: ns, ends_paused: open }) {
  if (!pauses) return null;
  const text =
    `The trace has ${counted(pauses, "pause")}, sleeps included, which moved up to ` +
    `${formatSize(bytes)} to the host, which the charts count as held.` +
    (ns ? ` The process ran again after ${formatTime(ns)} in all.` : "") +
    (open ? " It is paused or asleep where the trace ends." : "");
  return { tone: "info", title: "Paused", text };
}

function timeFinding({ detail, length_ns: length }) {
  const lost = sumOf(detail.lines_by_time.map((time) => time.dur_ns));
  if (lost <= NOTABLE_TIME * length) return null;
  return {
    tone: "warn",
    title: "Time lost",
    text: `Allocating, freeing and waiting take ${formatTime(lost)} of a run of ${formatTime(length)}.`,
    lines: detail.lines_by_time.map(({ line, dur_ns: ns }) => ({ line, figure: formatTime(ns) })),
  };
}

function summaryFinding({ summary_stretches: stretches }) {
  if (!stretches.length) return null;
  const [{ from_ns: from, to_ns: to, reason }] = stretches;
  return {
    tone: "warn",
    title: "In summary",
    text:
      `From ${formatTime(from)} to ${formatTime(to)} the trace has totals instead of events: ` +
      `${SUMMARY_REASONS[reason]}.${stretches.length > 1 ? " There are more such stretches." : ""}`,
    advice: "The charts hatch these stretches. Peaks and totals cover them; size classes don't.",
  };
}

function outlierFinding({ outlier, typical, differing_lines: lines }) {
  if (!outlier) return null;
  const signed = (bytes) => `${bytes < 0 ? "−" : "+"}${formatSize(Math.abs(bytes))}`;
  return {
    tone: "warn",
    title: "Outlier",
    text:
      `The outlier is ${outlier.label}, with a peak of ${formatSize(outlier.peak_used_bytes)}; ` +
      `the median, ${typical.label}, has ${formatSize(typical.peak_used_bytes)}.`,
    lines: lines.map((one) => ({
      line: one.line,
      figure: signed(one.outlier_bytes - one.typical_bytes),
    })),
  };
}

function rankFindings({
  groups,
  shared_gpus: gpus,
  stray_contexts: strays,
  first_to_fail: failed,
}) {
  const [gpu, stray] = [gpus[0], strays[0]];
  const more = ({ length }, noun) =>
    length > 1 ? ` There are ${counted(length, noun)} in all.` : "";
  const isElsewhere = failed && failed !== view.process.label;
  return [
    isElsewhere && {
      tone: "bad",
      title: "Out of memory",
      text: `The first to run out was ${failed}.`,
    },
    ...groups.map(outlierFinding),
    stray && {
      tone: "warn",
      title: "Stray context",
      text: `On the GPU of ${stray.on_gpu_of}, ${stray.label} has a context too.${more(strays, "stray context")}`,
      advice: "Choose the device before the line that made it.",
      lines: [sizedLine(stray)],
    },
    gpu && {
      tone: "info",
      title: "Shared GPU",
      text:
        `${gpu.processes.length} processes share a GPU on ${gpu.host}, and together take up to ` +
        `${formatSize(gpu.peak_bytes)} of it.${more(gpus, "shared GPU")}`,
    },
  ];
}

/** Growth in any memory is listed; spikes only for the memory that is shown. */
function commandFindings({ findings }) {
  return findings
    .filter(({ kind, memory }) => kind !== "spike" || memory === view.memory?.title)
    .map((finding) => ({ ...finding, ...COMMAND_FINDINGS[finding.kind] }));
}

function findingItem({ tone, title, text, advice, lines = [] }) {
  const evidence = lines
    .slice(0, MOST_EVIDENCE)
    .map(({ line, figure }) =>
      element("span", {}, lineButton(line), element("span", { class: "quiet" }, figure)),
    );
  return element(
    "li",
    { class: "finding" },
    element("span", { class: "badge", "data-tone": tone }, title),
    element(
      "div",
      {},
      element("p", {}, text),
      advice && element("p", { class: "quiet" }, advice),
      element("div", { class: "evidence" }, evidence),
    ),
  );
}

function showFindings() {
  const { process, memory } = view;
  const { detail } = process;
  const findings = [
    failureFinding(process),
    memory ? peakFinding(memory) : { tone: "info", title: "Peak", text: "Nothing was allocated." },
    memory && processFinding(memory),
    ...commandFindings(detail),
    ...rankFindings(run.ranks),
    ...(memory ? cacheFindings(memory) : []),
    memory && swapFinding(memory),
    memory && pauseFinding(memory),
    timeFinding(process),
    summaryFinding(detail),
    ...run.notices.map((text) => ({ tone: "warn", title: "Not traced", text: `${text}.` })),
  ];
  const severity = ({ tone }) => TONES.indexOf(tone);
  const ranked = findings.filter(Boolean).sort((a, b) => severity(a) - severity(b));
  byId("findings").replaceChildren(...ranked.map(findingItem));
}

export function startFindings() {
  watch(["memory"], showFindings);
}
