// What the federation gains its schools, week by week, and the syncs that bring it.

import { actButton, mayAct } from "./acts.js";
import { drawGain } from "./charts.js";
import { byId, h, more, render, status, table } from "./dom.js";
import { NONE, count, moment, percent, roughly, scoreWithMargin } from "./format.js";

const SHORT_LIST = 3;
const HEADLINES = {
  better: (size) => ["good", `${size} less error with the federation`],
  same: () => ["neutral", "No clear gain from the federation so far"],
  worse: (size) => ["warning", `${size} more error with the federation`],
};

export function drawSyncs({ syncs: state, now }, open) {
  const { gain, syncs } = state;
  const last = syncs.find((sync) => sync.ended_at);
  const [tone, title] = gain ? HEADLINES[gain.outcome](percent(Math.abs(gain.share))) : ["neutral", "The gain is not measured yet"];
  byId("gain").classList.toggle("measured", Boolean(gain));
  render("gain-story",
    h(`h2.${tone}`, { id: "gain-title" }, title),
    h("p.detail", state.in_words),
    gain && h("p.quiet", "Each school predicts every new answer before it sees it, once with the federation and once from its own answers alone."),
    h("p.quiet",
      last && `The last sync was ${roughly(now - last.ended_at)} ago. `,
      state.timetable ? `Schools sync ${state.timetable}.` : "Schools sync only when asked."),
    gain && h("dl.facts", [
      ["AUC with the federation", scoreWithMargin(gain.federated, "auc")],
      ["AUC alone", scoreWithMargin(gain.alone, "auc")],
      ["Questions in common", count(state.questions)],
    ].map(([name, value]) => h("div", h("dt", name), h("dd", h("strong", value))))),
    h("div.buttons", actButton("button.plain", "sync", "Sync now")));
  drawGain(gain?.weeks ?? []);

  byId("sync-history").hidden = !syncs.length;
  const columns = [
    ["Sync", (sync) => [h("strong", `Sync ${sync.number}`), h("small", sync.status)], "lead"],
    ["State", stateOf, "state"],
    ["Asked", (sync) => moment(sync.asked_at), "half"],
    ["Schools", (sync) => sync.schools || NONE, "number"],
  ];
  if (mayAct()) columns.push(["Act", withdrawButton, "number"]);
  render("syncs",
    table(columns, open ? syncs : syncs.slice(0, SHORT_LIST)),
    syncs.length > SHORT_LIST && more("syncs", open, `Show the latest ${syncs.length}`));
}

function stateOf({ ended_at, failed, withdrawn }) {
  if (withdrawn) return status("warning", "Withdrawn");
  if (!ended_at) return status("active", "Under way");
  return failed ? status("bad", "Failed") : status("good", "Done");
}

const withdrawButton = ({ number, schools, withdrawn }) => (schools && !withdrawn
  ? actButton("button.link", "withdraw-sync", "Withdraw", { subject: number, title: `sync ${number}` })
  : NONE);
