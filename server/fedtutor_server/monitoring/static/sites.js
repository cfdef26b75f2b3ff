import { actButton, mayAct } from "./acts.js";
import { byId, empty, h, more, prose, render, status, table } from "./dom.js";
import { NONE, bytes, count, duration, moment, roughly, scoreWithMargin } from "./format.js";

const SHORT_LIST = 8;

// In the order of the table: what needs attention comes first.
const STATES = {
  sits_out: ["bad", "Sits out"],
  left_out: ["bad", "Left out"],
  pending: ["neutral", "Awaiting approval"],
  offline: ["warning", "Offline"],
  training: ["active", "Training"],
  has_model: ["good", "Up to date"],
  online: ["good", "Online"],
  no_answers: ["neutral", "No answers yet"],
  invited: ["neutral", "Invited"],
  revoked: ["neutral", "Revoked"],
};
const rank = (site) => Object.keys(STATES).indexOf(site.state);
const alphabet = new Intl.Collator(undefined, { numeric: true });

export function drawSites(sites, now, open) {
  const filter = byId("site-filter");
  filter.hidden = sites.length <= SHORT_LIST;
  const sought = filter.hidden ? "" : filter.value.trim().toLowerCase();
  const found = sites
    .filter((site) => site.name.toLowerCase().includes(sought))
    .sort((a, b) => rank(a) - rank(b) || alphabet.compare(a.name, b.name));
  render("site-count", sites.length > SHORT_LIST && tally(sites));
  if (!sites.length) return render("sites", empty("No school has been invited", "Each school appears here with its invitation."));
  if (!found.length) return render("sites", empty("No site has that name", "Try a part of it."));

  const columns = [
    ["Site", (site) => [h("strong", site.name), remarks(site).map((text) => h("small", prose(text)))], "lead"],
    ["State", (site) => status(...STATES[site.state]), "state"],
    ["Last seen", (site) => lastSeen(site, now)],
    ["Rounds", (site) => (site.rounds ? count(site.rounds) : NONE), "number"],
    ["Per round", (site) => (site.rounds && !site.seconds && sites.some(({ seconds }) => seconds) ? withheld() : duration(site.seconds)), "number"],
    ["Sent", (site) => bytes(site.bytes_up), "number"],
    ["Received", (site) => bytes(site.bytes_down), "number"],
    [sites.some((site) => site.tested) ? "Test AUC" : "Own AUC", quality(sites), "number"],
    ["Privacy spent", (site) => (sites.some((other) => other.epsilon_spent != null) ? privacy(site) : NONE), "number"],
  ];
  if (mayAct()) columns.push(["Act", buttons, "number"]);
  render("sites",
    table(columns, open ? found : found.slice(0, SHORT_LIST)),
    found.length > SHORT_LIST && more("sites", open, `Show all ${found.length} sites`));
}

function buttons({ name, state }) {
  const button = (act, label) => actButton("button.link", act, label, { subject: name, title: name });
  return state === "revoked" ? NONE : [state === "pending" && button("approve", "Approve"), button("revoke", "Revoke")];
}

function tally(sites) {
  return Object.entries(STATES)
    .map(([state, [, label]]) => [sites.filter((site) => site.state === state).length, label])
    .filter(([number]) => number)
    .map(([number, label]) => `${number} ${label.toLowerCase()}`)
    .join(" · ");
}

function remarks({ fault, missed, uptake }) {
  const lines = missed.map(([cause, rounds]) => `Missed ${count(rounds)} round${rounds > 1 ? "s" : ""}: ${cause}.`);
  if (fault && !missed.some(([cause]) => cause === fault)) lines.unshift(`It ${fault}.`);
  return uptake ? [...lines, uptake] : lines;
}

function lastSeen({ online, last_seen }, now) {
  if (online) return "Now";
  return last_seen ? h("span", { title: moment(last_seen) }, `${roughly(now - last_seen)} ago`) : "Never";
}

const withheld = () => h("span.quiet", { title: "The site does not release this figure" }, "Withheld");

function quality(sites) {
  const split = sites.some((site) => site.tested) ? "test" : "validation";
  return (site) => {
    const figure = site[split];
    if (figure) return h("span", { title: `Loss ${scoreWithMargin(figure, "loss")}, F1 ${scoreWithMargin(figure, "f1")}` }, scoreWithMargin(figure, "auc"));
    const asked = split === "test" ? site.tested : site.rounds;
    return asked && sites.some((other) => other[split]) ? withheld() : NONE;
  };
}

function privacy({ rounds, epsilon_spent: spent, epsilon_limit: limit }) {
  if (spent == null) return rounds ? h("span.quiet", { title: "The site does not use differential privacy" }, "DP off") : NONE;
  if (!limit) return `ε ${spent.toFixed(2)}`;
  return [
    `ε ${spent.toFixed(2)} of ${limit}`,
    h(spent >= 0.9 * limit ? "progress.budget.waiting" : "progress.budget", { value: spent, max: limit, "aria-label": "Privacy budget spent" }),
  ];
}
