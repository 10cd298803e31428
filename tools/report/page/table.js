// A table that sorts by any column, and shows its rows a page at a time.
import { largest } from "./data.js";
import { button, byId, element, replaceKeepingFocus } from "./dom.js";
import { formatCount } from "./format.js";

const MORE_ROWS = 200;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * A column has a `title` and a `value(row)`. Numbers have a `format`, and with `meter` a bar too;
 * words may have a `show(row)` that makes the cell.
 */
export class Table {
  constructor(id, sortTitle, firstRows) {
    this.host = byId(id);
    this.sortTitle = sortTitle;
    this.reversed = false;
    this.shown = firstRows;
  }

  show(columns, rows) {
    const by = columns.find(({ title }) => title === this.sortTitle) ?? columns[0];
    const order = by.format ? (a, b) => b - a : collator.compare;
    const sign = this.reversed ? -1 : 1;
    const sorted = rows.toSorted((a, b) => sign * order(by.value(a), by.value(b)));
    const again = (changes) => Object.assign(this, changes).show(columns, rows);

    const head = columns.map((column) => this.heading(column, column === by, again));
    const cellMakers = columns.map((column) => cellMaker(column, rows));
    const body = sorted.slice(0, this.shown).map((row) =>
      element(
        "tr",
        {},
        cellMakers.map((make) => make(row)),
      ),
    );
    const table = element(
      "table",
      {},
      element("thead", {}, element("tr", {}, head)),
      element("tbody", {}, body),
    );
    const children = [element("div", { class: "scroller" }, table)];
    if (rows.length > this.shown) {
      const onclick = () => again({ shown: this.shown + MORE_ROWS });
      const title = `Show more (${formatCount(rows.length - this.shown)} left)`;
      children.push(button({ class: "more", onclick }, title));
    }
    replaceKeepingFocus(this.host, children);
  }

  heading(column, isSorted, again) {
    const direction = Boolean(column.format) === this.reversed ? "ascending" : "descending";
    const onclick = () => again({ sortTitle: column.title, reversed: isSorted && !this.reversed });
    return element(
      "th",
      { class: column.format ? undefined : "words", "aria-sort": isSorted ? direction : undefined },
      button({ class: "sort", title: column.hint, onclick }, column.title),
    );
  }
}

function cellMaker({ value, format, meter, show = value }, rows) {
  if (!format) return (row) => element("td", { class: "words" }, show(row));
  const most = meter && Math.max(largest(rows.map(value)), 1);
  return (row) => {
    const style = { "--filled": `${(100 * value(row)) / most}%` };
    const bar = meter && element("span", { class: "meter", style });
    return element("td", {}, value(row) ? format(value(row)) : "–", bar);
  };
}
