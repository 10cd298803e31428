// Building blocks of the page. Names from the traced program only ever become text nodes.

const TIP_MARGIN = 14;

export const byId = (id) => document.getElementById(id);

/** `on…` entries are listeners and `style` is an object; false children are left out. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      node.addEventListener(name.slice(2), value);
    } else if (name === "style") {
      for (const property of Object.keys(value)) node.style.setProperty(property, value[property]);
    } else if (value !== undefined) {
      node.setAttribute(name, value);
    }
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const button = (attributes, ...children) =>
  element("button", { type: "button", ...attributes }, ...children);

/** A colour is the name of a variable in style.css. */
export const swatch = (colour) =>
  element("span", { class: "swatch", style: { background: `var(--${colour})` } });

export function showLegend(id, entries) {
  const items = entries.map(({ colour, title }) => element("span", {}, swatch(colour), title));
  byId(id).replaceChildren(...items);
}

/** One of several, as a row of buttons. `choices` are [value, title] pairs. */
export function showChoices(id, choices, chosen, choose) {
  const buttons = choices.map(([value, title]) =>
    button({ "aria-pressed": value === chosen, onclick: () => choose(value) }, title),
  );
  replaceKeepingFocus(byId(id), buttons);
}

/** For controls that are made anew when used: the keyboard stays on the same button. */
export function replaceKeepingFocus(host, children) {
  const focused = [...host.querySelectorAll("button")].indexOf(document.activeElement);
  host.replaceChildren(...children);
  host.querySelectorAll("button")[focused]?.focus({ preventScroll: true });
}

/** `rows` are [label, value, colour]; the last two may be left out. */
export function showTip(event, heading, rows) {
  const tip = byId("tip");
  const lines = rows
    .filter(Boolean)
    .map(([label, value, colour]) =>
      element(
        "p",
        {},
        element("span", {}, colour && swatch(colour), label),
        element("b", {}, value),
      ),
    );
  tip.replaceChildren(element("strong", {}, heading), ...lines);
  tip.hidden = false;
  const place = (at, size, room) =>
    `${at + TIP_MARGIN + size < room ? at + TIP_MARGIN : Math.max(at - TIP_MARGIN - size, 0)}px`;
  tip.style.left = place(event.clientX, tip.offsetWidth, document.documentElement.clientWidth);
  tip.style.top = place(event.clientY, tip.offsetHeight, window.innerHeight);
}

export function hideTip() {
  byId("tip").hidden = true;
}
