// A canvas with a plot area and axes. Lengths are CSS pixels.
import { byId, element, hideTip } from "./dom.js";
import { formatInstant, formatRoundSize, timeUnitOf } from "./format.js";

const MARGIN = { left: 62, right: 8, top: 22, bottom: 22 };
const TICK_SPACING = { x: 110, y: 52 };
const HATCH_SPACING = 9;
export const STRIP = { gap: 12, width: 44 }; // beside both charts over time, so that they line up
export const DIMMED = 0.18; // the opacity of what a search leaves out

/** The smallest of 1, 2, 5, 10, 20… that is at least `least`. */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
}

export class Chart {
  /** `right` is extra room beside the plot. */
  constructor(id, right = 0) {
    this.host = byId(id);
    this.canvas = element("canvas", { role: "img", onpointerleave: hideTip });
    this.context = this.canvas.getContext("2d");
    this.extraRight = right;
    this.host.append(this.canvas);
  }

  /** Clears it, and sets the ranges of both axes. */
  begin(xRange, yRange, description) {
    const { clientWidth: width, clientHeight: height } = this.host;
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    this.canvas.setAttribute("aria-label", description);
    this.left = MARGIN.left;
    this.top = MARGIN.top;
    this.width = Math.max(width - MARGIN.left - MARGIN.right - this.extraRight, 1);
    this.height = Math.max(height - MARGIN.top - MARGIN.bottom, 1);
    this.right = this.left + this.width;
    this.bottom = this.top + this.height;
    this.xRange = xRange;
    this.yRange = yRange;
    this.style = getComputedStyle(this.host);
    this.colours = new Map();
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.font = `11px ${this.style.fontFamily}`;
    this.context.textBaseline = "middle";
  }

  x(value) {
    const [from, to] = this.xRange;
    return this.left + ((value - from) / (to - from)) * this.width;
  }

  y(value) {
    const [from, to] = this.yRange;
    return this.bottom - ((value - from) / (to - from)) * this.height;
  }

  /** Where a pointer is, in pixels and in the axes' units. */
  locate(event) {
    const box = this.canvas.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    const along = ([from, to], fraction) => from + (to - from) * fraction;
    return {
      x,
      y,
      xValue: along(this.xRange, (x - this.left) / this.width),
      yValue: along(this.yRange, (this.bottom - y) / this.height),
      inside: x >= this.left && x < this.right && y >= this.top && y <= this.bottom,
    };
  }

  /** Calls `describe` with the event and its place, unless a button is down. */
  onHover(describe) {
    this.canvas.addEventListener("pointermove", (event) => {
      hideTip();
      if (!event.buttons) describe(event, this.locate(event));
    });
  }

  useColour(colour, opacity = 1) {
    if (!this.colours.has(colour)) {
      this.colours.set(colour, this.style.getPropertyValue(`--${colour}`));
    }
    this.context.fillStyle = this.colours.get(colour);
    this.context.strokeStyle = this.colours.get(colour);
    this.context.globalAlpha = opacity;
    return this.context;
  }

  label(text, x, y, align = "center", colour = "quiet") {
    const half = this.context.measureText(text).width / 2;
    const overhang = align === "center" ? Math.max(x + half - this.host.clientWidth, 0) : 0;
    this.context.textAlign = align;
    this.useColour(colour).fillText(text, x - overhang, y);
  }

  /** Through a list of [x, y]. */
  trace(points) {
    this.context.beginPath();
    for (const [x, y] of points) this.context.lineTo(x, y);
  }

  stroke(points, colour, { opacity = 1, width = 1, dash = [] } = {}) {
    this.trace(points);
    this.context.lineWidth = width;
    this.context.lineJoin = "round";
    this.context.setLineDash(dash);
    this.useColour(colour, opacity).stroke();
  }

  verticalLine(value, colour, options) {
    const x = Math.floor(this.x(value)) + 0.5;
    const ends = [this.top, this.bottom].map((y) => [x, y]);
    this.stroke(ends, colour, options);
  }

  hatch(fromX, toX) {
    this.context.save();
    this.context.beginPath();
    this.context.rect(fromX, this.top, Math.max(toX - fromX, 1), this.height);
    this.context.clip();
    const first = Math.floor((fromX - this.height) / HATCH_SPACING) * HATCH_SPACING;
    for (let x = first; x < toX; x += HATCH_SPACING) {
      const ends = [this.bottom, this.top].map((y) => [x + this.bottom - y, y]);
      this.stroke(ends, "quiet", { opacity: 0.35 });
    }
    this.context.restore();
  }

  /** `stepOf` rounds the least distance between ticks up to one that reads well. */
  yAxis(stepOf, format) {
    const [from, to] = this.yRange;
    const step = Math.max(stepOf(((to - from) * TICK_SPACING.y) / this.height), 1);
    for (let value = Math.ceil(from / step) * step; value <= to; value += step) {
      const y = Math.floor(this.y(value));
      this.useColour(value ? "grid" : "border").fillRect(this.left, y, this.width, 1);
      this.label(format(value), this.left - 8, y, "right");
    }
  }

  sizeAxis() {
    this.yAxis((least) => 2 ** Math.round(Math.log2(least)), formatRoundSize);
  }

  timeAxis() {
    const [from, to] = this.xRange;
    const unit = timeUnitOf(to / 2);
    const least = ((to - from) * TICK_SPACING.x) / this.width;
    const step = Math.max(roundStep(least / unit.ns) * unit.ns, 1);
    for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
      const x = Math.floor(this.x(tick * step));
      this.useColour("border").fillRect(x, this.bottom, 1, 5);
      this.label(formatInstant(tick * step, step, unit), x, this.bottom + 14);
    }
  }
}
