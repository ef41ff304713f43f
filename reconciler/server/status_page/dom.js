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

export const pill = (tone, text) => make(`span.pill.${tone}`, text);

// A long camelCase name, in parts that let a line break between its words.
export const breakable = (name) => name.split(/(?<=[a-z])(?=[A-Z])/).flatMap((word) => [word, make("wbr")]);

// Leaves equal content alone, so that a selection outlives the next update.
export function fill(idOrElement, ...children) {
  const target = typeof idOrElement === "string" ? byId(idOrElement) : idOrElement;
  const draft = target.cloneNode(false);
  draft.append(...children.filter(Boolean));
  if (!draft.isEqualNode(target)) target.replaceChildren(...draft.childNodes);
}

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return make("p.empty", whenEmpty);
  // A narrow window shows each cell under its heading, which the style sheet takes from `data-heading`.
  const cell = (tag, content, column) => {
    const element = make(tag, ...[content].flat());
    element.dataset.heading = headings[column];
    return element;
  };
  const line = (tag, cells) => make("tr", ...cells.map((content, column) => cell(tag, content, column)));
  return make("table", make("thead", line("th", headings)), make("tbody", ...rows.map((row) => line("td", row))));
}
