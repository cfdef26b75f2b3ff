// The current model: what it was found to be, which schools use it, and when it is retrained.

import { actButton, mayAct } from "./acts.js";
import { byId, h, prose, render, status } from "./dom.js";
import { moment, nameOf, roughly } from "./format.js";

const OUTCOMES = {
  better: ["good", "Better"],
  same: ["neutral", "The same"],
  worse: ["warning", "Worse"],
  untested: ["neutral", "Untested"],
};

export const verdictOf = (run) => (run.withdrawn ? status("warning", "Withdrawn") : status(...OUTCOMES[run.outcome]));

export function drawModel({ model, schedule, sites, now }) {
  byId("model").hidden = !model && !schedule;
  const admitted = sites.filter((site) => site.admitted).length;
  render("model",
    model
      ? [
          h("h2", "Current model: ", h("a", { href: `#run=${model.id}` }, nameOf(model)), " ", verdictOf(model)),
          h("p", h("strong", `${model.taken_by} of ${admitted} schools use it.`), ` Trained ${roughly(now - model.trained_at)} ago. ${model.reason}`),
        ]
      : h("h2", "No current model"),
    h("p.quiet", schedule
      ? `Retrained ${schedule.timetable}. The next turn is on ${moment(schedule.next_turn)}. ${schedule.status}`
      : prose(mayAct() ? "Set a timetable to have it retrained by itself." : "To retrain it by itself: `fedtutor run schedule --every sunday`")),
    h("div.buttons",
      model && actButton("button.plain", "withdraw", "Withdraw", { subject: model.id, title: `run ${model.name}` }),
      schedule && actButton("button.plain", "unschedule", "End the timetable")));
}
