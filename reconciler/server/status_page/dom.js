// Everything on the page is made here, and strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");

// `what` is a tag and its classes, as in "span.pill.good".
export function make(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

// A long camelCase name, in parts that let a line break between its words.
export const breakable = (name) => name.split(/(?<=[a-z])(?=[A-Z])/).flatMap((word) => [word, make("wbr")]);

// Leaves equal content alone, so that a selection outlives the next update.
export function fill(id, ...children) {
  const target = byId(id);
  const draft = target.cloneNode(false);
  draft.append(...children.filter(Boolean));
  if (!draft.isEqualNode(target)) target.replaceChildren(...draft.childNodes);
}

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return make("p.empty", whenEmpty);
  const line = (tag, cells) => make("tr", ...cells.map((cell) => make(tag, ...[cell].flat())));
  return make("table", make("thead", line("th", headings)), make("tbody", ...rows.map((row) => line("td", row))));
}
