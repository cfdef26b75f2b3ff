// The list of runs, and the settings of those on show.

import { actButton, mayAct } from "./acts.js";
import { h, more, render, table } from "./dom.js";
import { NONE, count, moment, nameOf, scoreWithMargin, titleOf } from "./format.js";
import { verdictOf } from "./model.js";
import { cardLink, modelLink, phaseOf, stopButton } from "./overview.js";

const SHORT_LIST = 6;
const MOST_ON_SHOW = 6; // As many as the stylesheet has series colours.
const MAIN_SETTINGS = ["model", "strategy", "rounds", "learning_rate", "personalize", "secure_aggregation"];

export function drawRuns(runs, shown, open) {
  const place = (run) => shown.findIndex(({ id }) => id === run.id);
  const lead = (run) => h("div.pick",
    h(`input.series-${place(run)}`, {
      type: "checkbox",
      value: run.id,
      checked: place(run) >= 0,
      disabled: place(run) === 0 || (place(run) < 0 && shown.length >= MOST_ON_SHOW),
      "aria-label": `Compare ${nameOf(run)}`,
    }),
    h("div",
      h("a", { href: `#run=${run.id}`, "aria-current": place(run) === 0 && "true" }, nameOf(run)),
      ` ${run.model} · ${run.strategy}`,
      run.note && h("small", run.note)));
  const columns = [
    ["Run", lead, "lead"],
    ["State", phaseOf, "state"],
    ["Queued", (run) => moment(run.created_at), "wide"],
    ["Rounds", (run) => count(run.round), "number"],
    ["Best AUC", (run) => scoreWithMargin(run.best, "auc"), "number"],
    ["Test AUC", (run) => scoreWithMargin(run.test, "auc"), "number"],
    ["Verdict", (run) => (run.outcome ? verdictOf(run) : NONE)],
    ["Taken by", (run) => (run.delivered ? `${run.taken_by} of ${run.delivered}` : NONE), "number"],
    ["Model", (run) => [run.outcome && cardLink("a.link", run, "Card"), run.has_model ? modelLink("a.link", run, "Download") : !run.outcome && NONE], "number"],
  ];
  if (mayAct()) columns.push(["Act", (run) => stopButton("button.link", run) || withdrawButton(run) || NONE, "number"]);
  const others = runs.filter((run) => place(run) < 0);
  render("compare",
    shown.length > 1 && h("button", { "data-clear": true }, "Clear"),
    others.length > 0 && shown.length < MOST_ON_SHOW && h("select", { "aria-label": "Lay another run over the charts" },
      h("option", { value: "" }, "Compare with…"),
      others.map((run) => h("option", { value: run.id }, titleOf(run)))));
  render("runs",
    table(columns, runs.filter((run, index) => open || index < SHORT_LIST || place(run) >= 0)),
    runs.length > SHORT_LIST && more("runs", open, `Show all ${count(runs.length)} runs`));
}

const withdrawButton = (run) => run.outcome && !run.withdrawn
  && actButton("button.link", "withdraw", "Withdraw", { subject: run.id, title: `run ${run.name}` });

/** Settings in which the runs differ come first. */
export function drawSettings(shown, open) {
  const tables = shown.map((run) => run.history.settings);
  const keys = [...new Set([...MAIN_SETTINGS, ...tables.flatMap(Object.keys)])];
  const differs = (key) => new Set(tables.filter((one) => key in one).map((one) => text(one[key]))).size > 1;
  const ordered = [...keys.filter(differs), ...keys.filter((key) => !differs(key))];
  const listed = open ? ordered : ordered.slice(0, Math.max(MAIN_SETTINGS.length, keys.filter(differs).length));
  render("settings",
    h("div.scroll", { tabindex: 0, role: "group", "aria-label": "Table of settings" }, h("table.settings",
      h("thead", h("tr", h("th", { scope: "col" }, "Setting"), shown.map((run, index) =>
        h("th.number", { scope: "col" }, h(`span.key.series-${index}`, nameOf(run)))))),
      h("tbody", listed.map((key) => h(differs(key) ? "tr.differs" : "tr",
        h("th", { scope: "row" }, key),
        tables.map((one) => h("td.number", text(one[key])))))))),
    more("settings", open, `Show all ${keys.length} settings`));
}

const text = (value) => (value == null ? NONE : String(value));
