// Everything on the page is built here from text nodes, so typed text can never become markup.

import { NONE } from "./format.js";

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("td.number", {title: "..."}, "text")`. The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Change only what differs, so that focus, selection and scrolling survive each refresh. */
export function render(id, ...children) {
  patchChildren(byId(id), h("div", children));
}

function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (!old.isEqualNode(fresh)) patch(old, fresh);
  });
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  if (old.type === "checkbox") old.checked = fresh.checked;
  patchChildren(old, fresh);
}

/** A message of ours, with its `commands` set as code. */
export const prose = (text) => text.split("`").map((part, i) => (i % 2 ? h("code", part) : part));

export const status = (tone, label) => h(`span.status.${tone}`, label);

export const empty = (title, advice) => h("div.empty", h("strong", title), h("p", prose(advice)));

/** Each column is `[title, cell of a row, class]`. One that would be empty is left out.
 * On a phone, a row becomes a small card. */
export function table(allColumns, rows) {
  const columns = allColumns.filter(([, value]) => rows.some((row) => present([value(row)]).some((part) => part !== NONE)));
  const cell = (tag, kind) => (kind ? `${tag}.${kind}` : tag);
  return h("table.stacking",
    h("thead", h("tr", columns.map(([title, , kind]) => h(cell("th", kind), { scope: "col" }, title)))),
    h("tbody", rows.map((row) => h("tr", columns.map(([title, value, kind]) =>
      h(cell("td", kind), { "data-title": title }, value(row)))))));
}

/** The button under a list that is cut short. `main.js` keeps the lists that are open. */
export function more(list, open, label) {
  return h("button.more", { "data-list": list, "aria-expanded": String(open) }, open ? "Show fewer" : label);
}
