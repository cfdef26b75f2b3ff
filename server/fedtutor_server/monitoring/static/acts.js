// Acting on the federation: the acting token, the dialogs, and the record of acts.

import { byId, h, more, prose, render, table } from "./dom.js";
import { moment } from "./format.js";

const TOKEN = "fedtutor-acting";
const SHORT_LIST = 5;

// A cookie goes to every port of a host, and with requests that other pages cause. So this token
// comes after the link's "#", stays in this tab's own storage, and is only ever sent as a header.
export function takeToken() {
  const address = new URLSearchParams(location.hash.slice(1));
  if (address.has("act")) sessionStorage.setItem(TOKEN, address.get("act"));
  address.delete("act");
  history.replaceState(null, "", location.pathname + (`${address}` && `#${address}`));
}

export function credentials() {
  const token = sessionStorage.getItem(TOKEN);
  return token ? { Authorization: `Bearer ${encodeURIComponent(token)}` } : {};
}

let overview = null;
export const follow = (fresh) => (overview = fresh);
export const mayAct = () => overview.may_act;

/** A button that opens the dialog of `act`. Whoever only watches gets none. */
export const actButton = (selector, act, label, { subject, title } = {}) =>
  mayAct() && h(selector, { "data-act": act, "data-subject": subject, "data-title": title, "aria-label": title && `${label} ${title}` }, label);

const field = (label, input, hint) => h("label.field", h("span", label), input, hint && h("small", hint));
const hidden = (name, value) => h("input", { type: "hidden", name, value });

const trainingFields = () => [
  field("Groups to compare", h("input", { name: "groups", value: overview.groups.join(", ") }),
    "For figures of fairness: values of the schools' group column, with commas between them. It may be empty."),
  h("details", h("summary", "More settings"),
    field("Model", h("select", { name: "model" },
      h("option", { value: "" }, "As it is"), overview.models.map((name) => h("option", name)))),
    field("Most rounds", h("input", { name: "rounds", type: "number", min: 1 })),
    field("Curriculum", h("input", { name: "curriculum", type: "file", accept: ".toml" }))),
];

// For each act, from its subject and that subject's title: a heading, a button and the fields.
const DIALOGS = {
  invite: () => ["Invite a school", "Make the invitation",
    field("The school's name", h("input", { name: "name", required: true, maxlength: 63 }),
      "You get a file to send to the school. It replaces any earlier invitation under this name.")],
  approve: (name) => [`Approve ${name}`, "Approve", hidden("name", name),
    field("Fingerprint", h("input", { name: "fingerprint", required: true, spellcheck: "false" }),
      "Ask the school for the one that it was shown when it joined. It proves that nobody else used the invitation.")],
  revoke: (name) => [`Revoke ${name}?`, "Revoke", hidden("name", name),
    h("p", "It is shut out at once. To come back, it needs a new invitation.")],
  start: () => ["Start a run", "Start",
    overview.model && h("label", h("input", { type: "checkbox", name: "start_from", value: overview.model.id, checked: true }),
      ` Go on from the current model, run ${overview.model.name}`),
    trainingFields()],
  stop: (run, title) => [`Stop ${title}?`, "Stop", hidden("run", run),
    h("p", "It ends after the step at hand. Its best model so far is judged like any other.")],
  schedule: () => ["Retrain on a timetable", "Set the timetable",
    field("Every", h("input", { name: "every", required: true, value: "sunday" }), "A weekday, or a period such as day, 2 weeks or 12h."),
    field("At", h("input", { name: "at", type: "time", value: "02:00" }), "By the coordinator's clock."),
    trainingFields()],
  unschedule: () => ["End the timetable?", "End it", h("p", "A run that it has queued already goes on.")],
  sync: () => ["Sync now?", "Sync", h("p", "Schools add their new answers to a masked sum, and each gets the others' evidence.")],
  "withdraw-sync": (number, title) => [`Withdraw ${title}?`, "Withdraw", hidden("number", number),
    h("p", "Its evidence leaves every school's predictions. Those answers are never sent again, so this cannot be undone.")],
  withdraw: (run, title) => [`Withdraw ${title}?`, "Withdraw", hidden("run", run),
    h("p", "Each school that uses this model returns to the one that it had before. If it had none, its teachers see none. This cannot be undone.")],
};

async function valuesOf(form) {
  const values = {};
  for (const [name, value] of new FormData(form)) {
    if (name === "groups") values.groups = value.split(",").map((group) => group.trim()).filter(Boolean);
    else if (value instanceof File ? value.name : value) values[name] = value instanceof File ? await value.text() : value;
  }
  return values;
}

async function send(act, form) {
  const response = await fetch(`api/acts/${act}`, {
    method: "POST",
    headers: { ...credentials(), "Content-Type": "application/json" },
    body: JSON.stringify(await valuesOf(form)),
  }).catch(() => {
    throw new Error("The coordinator did not answer. The record of acts shows whether this was done.");
  });
  const answer = await response.json().catch(() => ({ detail: "The coordinator's log has the cause." }));
  if (!response.ok) throw new Error(answer.detail);
  if (answer.file) h("a", { href: URL.createObjectURL(new Blob([answer.content], { type: "application/octet-stream" })), download: answer.file }).click();
  return answer.done;
}

export function openDialog({ act, subject, title }, afterwards) {
  const [heading, label, ...fields] = DIALOGS[act](subject, title);
  const dialog = byId("dialog");
  const [refusal, confirm, cancel] = [h("p.refusal", { role: "alert" }), h("button.button", label), h("button.plain", { type: "button" }, "Cancel")];
  const form = h("form", { autocomplete: "off" }, h("h2", { id: "dialog-title" }, heading), fields, refusal, h("div.buttons", cancel, confirm));
  cancel.addEventListener("click", () => dialog.close());
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      render("done", prose(await send(act, form)));
      dialog.close();
      afterwards();
    } catch (error) {
      refusal.replaceChildren(...prose(error.message));
      confirm.disabled = false;
    }
  });
  render("done");
  dialog.replaceChildren(form);
  dialog.showModal();
}

export function drawActs(acts, open) {
  render("actions", mayAct()
    ? [actButton("button.plain", "invite", "Invite a school"), actButton("button.plain", "schedule", "Timetable"), actButton("button.button", "start", "Start a run")]
    : h("span.quiet", { title: "To act, open the second link that the coordinator printed" }, "Watching only"));
  byId("record").hidden = !acts.length;
  const columns = [["What", (act) => prose(act.what), "lead"], ["When", (act) => moment(act.time), "half"], ["By", (act) => act.by, "half"]];
  render("acts",
    table(columns, open ? acts : acts.slice(0, SHORT_LIST)),
    acts.length > SHORT_LIST && more("acts", open, `Show the latest ${acts.length}`));
}
