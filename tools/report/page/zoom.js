// Zooming and panning by pointer, wheel and keyboard. The charts over time share one range.
import { clamp } from "./data.js";
import { element } from "./dom.js";
import { update, view, wholeTime } from "./state.js";

const LEAST_DRAG = 6; // pixels; anything shorter is a click
const LEAST_SPAN = { times: 100, addresses: 1e-9 };
const WHEEL_RATE = 0.004; // doublings for each pixel that the wheel turns
const KEY_PAN = 0.2; // of the range

/** Moves and cuts a range so that it lies within all that there is. */
function fitted(key, [from, to]) {
  const end = key === "times" ? wholeTime()[1] : 1;
  const span = Math.min(Math.max(to - from, LEAST_SPAN[key]), end);
  const start = clamp(from, 0, end - span);
  return [start, start + span];
}

export const zoomTo = (times) => update({ times: fitted("times", times) });
export const resetZoom = () => update({ times: wholeTime(), addresses: [0, 1] });

function scaleTimes(factor, centre = (view.times[0] + view.times[1]) / 2) {
  zoomTo(view.times.map((t) => centre + (t - centre) * factor));
}

function panTimes(fraction) {
  zoomTo(view.times.map((t) => t + (view.times[1] - view.times[0]) * fraction));
}

const KEY_ACTIONS = {
  "+": () => scaleTimes(0.5),
  "=": () => scaleTimes(0.5),
  "-": () => scaleTimes(2),
  0: resetZoom,
  ArrowLeft: () => panTimes(-KEY_PAN),
  ArrowRight: () => panTimes(KEY_PAN),
};

function zoomByKey(event) {
  if (!Object.hasOwn(KEY_ACTIONS, event.key) || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  KEY_ACTIONS[event.key]();
}

/** A pinch arrives as the wheel with Ctrl. The plain wheel is left to scroll the page. */
function zoomByWheel(chart, event) {
  if (event.ctrlKey || event.metaKey) {
    scaleTimes(2 ** (event.deltaY * WHEEL_RATE), chart.locate(event).xValue);
  } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    panTimes(event.deltaX / chart.width);
  } else {
    return;
  }
  event.preventDefault();
}

/** Each gesture returns what to do as the pointer moves, and when it is let go. */
function panGesture(chart, start, withAddresses) {
  return {
    move(now) {
      const changes = {
        times: fitted(
          "times",
          view.times.map((t) => t + start.xValue - now.xValue),
        ),
      };
      if (withAddresses) {
        const shift = start.yValue - now.yValue;
        changes.addresses = fitted(
          "addresses",
          chart.yRange.map((at) => at + shift),
        );
      }
      update(changes);
    },
  };
}

function selectGesture(chart, start, withAddresses) {
  const box = element("div", { class: "selection" });
  const between = (now, key) => [start[key], now[key]].sort((a, b) => a - b);
  const isWide = (now) => Math.abs(now.x - start.x) >= LEAST_DRAG;
  const isTall = (now) => withAddresses && Math.abs(now.y - start.y) >= 3 * LEAST_DRAG;
  return {
    move(now) {
      if (!isWide(now) && !isTall(now)) return box.remove();
      const [left, right] = isWide(now) ? between(now, "x") : [chart.left, chart.right];
      const [top, bottom] = isTall(now) ? between(now, "y") : [chart.top, chart.bottom];
      box.style.inset = `${top}px calc(100% - ${right}px) calc(100% - ${bottom}px) ${left}px`;
      chart.host.append(box);
    },
    end(now) {
      if (isTall(now)) update({ addresses: fitted("addresses", between(now, "yValue")) });
      if (isWide(now)) zoomTo(between(now, "xValue"));
    },
    clear: () => box.remove(),
  };
}

function drag(chart, event, withAddresses) {
  const start = chart.locate(event);
  if (event.button !== 0 || !start.inside) return;
  const gesture = (event.shiftKey ? panGesture : selectGesture)(chart, start, withAddresses);
  const over = new AbortController();
  const listen = (type, listener) =>
    chart.canvas.addEventListener(type, listener, { signal: over.signal });
  chart.canvas.setPointerCapture(event.pointerId);
  listen("pointermove", (moved) => gesture.move(chart.locate(moved)));
  listen("pointerup", (lifted) => gesture.end?.(chart.locate(lifted)));
  listen("lostpointercapture", () => {
    gesture.clear?.();
    over.abort();
  });
}

export function makeZoomable(chart, withAddresses = false) {
  const { canvas } = chart;
  canvas.tabIndex = 0;
  canvas.addEventListener("pointerdown", (event) => drag(chart, event, withAddresses));
  canvas.addEventListener("wheel", (event) => zoomByWheel(chart, event), { passive: false });
  canvas.addEventListener("dblclick", resetZoom);
  canvas.addEventListener("keydown", zoomByKey);
}
