// Sends dropped files, and lets long tables be sorted and filtered. Every page reads without it.
"use strict";

function sendFiles(form) {
  const input = form.querySelector("input[type=file]");
  const status = form.querySelector("[role=status]");

  async function sendOne(file) {
    const most = Number(form.dataset.mostBytes);
    if (file.size > most) return `It is over ${most / 2 ** 20} MB; export a shorter period.`;
    const address = new URL(form.dataset.upload, location.href);
    address.searchParams.set("file", file.name);
    if (form.elements.class) address.searchParams.set("class", form.elements.class.value);
    try {
      const reply = await fetch(address, { method: "POST", body: file });
      return reply.ok ? "" : (await reply.json()).detail;
    } catch {
      return "It could not be sent. Is it a file and not a folder, and is fedtutor still running?";
    }
  }

  async function send(files) {
    const faults = [];
    for (const [place, file] of files.entries()) {
      status.textContent = `Reading ${file.name} (${place + 1} of ${files.length})…`;
      const fault = await sendOne(file);
      if (fault) faults.push(`${file.name}: ${fault}`);
    }
    sessionStorage.setItem("faults", faults.join("\n"));
    if (form.elements.class) sessionStorage.setItem("class", form.elements.class.value);
    location.reload();
  }

  status.textContent = sessionStorage.getItem("faults") ?? "";
  sessionStorage.removeItem("faults");
  if (form.elements.class?.type === "text") form.elements.class.value ||= sessionStorage.getItem("class") ?? "";
  form.addEventListener("submit", (event) => event.preventDefault());
  input.addEventListener("change", () => send([...input.files]));
  // A file that is dropped beside the box would otherwise open in place of the page.
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    form.classList.add("over");
  });
  document.addEventListener("dragleave", () => form.classList.remove("over"));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    if (event.dataTransfer.files.length) send([...event.dataTransfer.files]);
  });
}

const collator = new Intl.Collator("en", { numeric: true });

// A cell sorts by its data-value, or else by the number that it begins with, or else by its text.
function sortKey(cell) {
  const text = cell.dataset.value ?? cell.textContent.trim();
  const number = /^\W{0,2}?(-?\d[\d,]*(?:\.\d+)?)/.exec(text);
  return number && cell.tagName === "TD" ? Number(number[1].replaceAll(",", "")) : text;
}

function compare(one, other) {
  if (typeof one !== typeof other) return typeof one === "number" ? -1 : 1;
  return typeof one === "number" ? one - other : collator.compare(one, other);
}

function makeSortable(table) {
  const headers = [...table.tHead.rows[0].cells];
  const choice = Object.assign(document.createElement("select"), { className: "phone-only" });
  choice.setAttribute("aria-label", "Sort by");
  choice.add(new Option("Sort by…", ""));

  function sort(column) {
    const direction = headers[column].ariaSort === "ascending" ? -1 : 1;
    for (const header of headers) header.ariaSort = null;
    headers[column].ariaSort = direction > 0 ? "ascending" : "descending";
    const rows = [...table.tBodies[0].rows].map((row) => [sortKey(row.cells[column]), row]);
    rows.sort((one, other) => direction * compare(one[0], other[0]));
    table.tBodies[0].append(...rows.map((pair) => pair[1]));
  }

  for (const [column, header] of headers.entries()) {
    if ("unsorted" in header.dataset) continue;
    choice.add(new Option(header.textContent.trim(), column));
    const button = Object.assign(document.createElement("button"), { type: "button", className: "sort" });
    button.append(...header.childNodes);
    button.addEventListener("click", () => sort(column));
    header.append(button);
  }
  choice.addEventListener("change", () => choice.value && sort(Number(choice.value)));
  if (!table.classList.contains("grid")) toolsOf(table).append(choice);
}

function makeFilterable(list) {
  const rows = () => [...(list.tBodies ? list.tBodies[0].rows : list.children)];
  const box = Object.assign(document.createElement("input"), { type: "search", placeholder: list.dataset.filter });
  const count = Object.assign(document.createElement("span"), { className: "quiet small", role: "status" });
  box.setAttribute("aria-label", list.dataset.filter);
  box.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  box.addEventListener("input", () => {
    const wanted = box.value.toLowerCase().replace(/\s+/g, " ").trim();
    for (const row of rows()) row.hidden = !row.textContent.toLowerCase().replace(/\s+/g, " ").includes(wanted);
    count.textContent = wanted && `${rows().filter((row) => !row.hidden).length} of ${rows().length}`;
  });
  toolsOf(list).prepend(box, count);
}

function toolsOf(list) {
  if (!list.previousElementSibling?.classList.contains("list-tools")) {
    list.before(Object.assign(document.createElement("div"), { className: "list-tools" }));
  }
  return list.previousElementSibling;
}

const FEWEST_TO_SORT = 4;
const FEWEST_TO_FILTER = 10;
const length = (list) => (list.tBodies ? list.tBodies[0].rows : list.children).length;

for (const form of document.querySelectorAll("form[data-upload]")) sendFiles(form);
for (const table of document.querySelectorAll("table[data-sort]")) {
  if (length(table) >= FEWEST_TO_SORT) makeSortable(table);
}
for (const list of document.querySelectorAll("[data-filter]")) {
  if (length(list) >= FEWEST_TO_FILTER) makeFilterable(list);
}
for (const button of document.querySelectorAll("button[data-tick-shown]")) {
  button.addEventListener("click", () => {
    const boxes = [...button.form.querySelectorAll("tbody input[type=checkbox]")];
    const shown = boxes.filter((box) => !box.closest("tr").hidden);
    const tick = shown.some((box) => !box.checked);
    for (const box of boxes) box.checked = tick && shown.includes(box);
  });
}
// "Add all" adds the files as they were previewed, and would miss what has been typed since.
document.addEventListener("input", (event) => {
  const all = document.querySelector("button[value='add all']");
  if (all && event.target.closest(".preview")) {
    all.disabled = true;
    all.textContent = "Update the changed preview first";
  }
});
document.querySelector("[data-focus]")?.focus();
