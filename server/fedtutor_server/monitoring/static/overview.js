// The top of the page: is it learning, how far along is it, and what is wrong.

import { actButton, mayAct } from "./acts.js";
import { h, prose, render, status } from "./dom.js";
import { NONE, bytes, count, duration, moment, roughly, score, scoreWithMargin, sum, titleOf } from "./format.js";

const PHASES = {
  queued: ["neutral", "Queued"],
  running: ["active", "Running"],
  waiting: ["warning", "Waiting"],
  finished: ["good", "Finished"],
  stopped: ["neutral", "Stopped"],
  failed: ["bad", "Failed"],
};

export const phaseOf = (run) => status(...PHASES[run.phase]);

export const modelLink = (selector, run, label) =>
  h(selector, { href: `api/runs/${run.id}/model`, download: true }, label);

export const cardLink = (selector, run, label) => h(selector, { href: `api/runs/${run.id}/card` }, label);

export const stopButton = (selector, run) =>
  ["queued", "running", "waiting"].includes(run.phase) && !run.stopping
  && actButton(selector, "stop", "Stop", { subject: run.id, title: `run ${run.name}` });

export const notice = ({ tone, title, detail }) =>
  h(`p.notice.${tone}`, h("strong", title), " ", h("span", prose(detail)));

export const drawNotices = (notices) => render("notices", notices.map(notice));

export function drawOverview({ run, at_hand, sites, now }, history) {
  if (!run) return render("overview", firstSteps(sites));
  const { headline } = run;
  render("overview",
    h("div.story",
      h("p.eyebrow",
        phaseOf(run),
        h("span", titleOf(run)),
        run.note && h("span.note", run.note),
        run.id !== at_hand && h("a", { href: "#run=" }, "Back to the latest run")),
      h(`h1.${headline.tone}`, headline.title),
      h("p.detail", prose(headline.detail)),
      h("div.progress",
        h("p", h("strong", { id: "round" }, `Round ${count(run.round)} of ${run.may_stop_early ? "at most " : ""}${count(run.planned)}`), h("span", timeOf(run, now))),
        h(`progress.${run.phase}`, {
          max: run.planned,
          value: run.phase === "finished" ? run.planned : run.round,
          "aria-label": "Rounds finished",
        })),
      h("div.buttons",
        run.outcome && cardLink("a.plain", run, "Model card"),
        run.has_model && modelLink("a.plain", run, "Download the model"),
        stopButton("button.plain", run))),
    h("dl.facts", facts(run, sites, history).map(([name, value, remark]) =>
      h("div", h("dt", name), h("dd", h("strong", value), h("small", remark))))));
}

function timeOf(run, now) {
  if (run.seconds_left === 0) return "Scoring the model";
  if (run.seconds_left) return `${run.may_stop_early ? "Up to" : "About"} ${roughly(run.seconds_left)} left`;
  if (!run.started_at) return `Queued ${moment(run.created_at)}`;
  if (!run.ended_at) return `Started ${roughly(now - run.started_at)} ago`;
  return `${run.round < run.planned ? "Ended after" : "Took"} ${roughly(run.ended_at - run.started_at)}`;
}

function facts(run, sites, history) {
  const admitted = sites.filter((site) => site.admitted);
  const online = admitted.filter((site) => site.online).length;
  const offline = admitted.length - online;
  const latest = history.scores.at(-1);
  return [
    run.test
      ? ["Test AUC", scoreWithMargin(run.test, "auc"), `Constant guess ${score(run.constant?.auc)}`]
      : ["Best validation AUC", scoreWithMargin(run.best, "auc"), latest ? `Constant guess ${score(latest.constant.auc)}` : "No score yet"],
    ["Sites online", admitted.length ? `${online} of ${admitted.length}` : NONE, offline ? `${offline} offline` : "None offline"],
    ["Time per round", duration(run.seconds_per_round), "Median of recent rounds"],
    ["Sent by sites", bytes(sum(sites.map((site) => site.bytes_up))), run.masked ? "Secure aggregation on" : "Not masked"],
  ];
}

function firstSteps(sites) {
  const admitted = sites.some((site) => site.admitted);
  const step = (done, title, command, advice) =>
    h(done ? "li.done" : "li", h("strong", title), mayAct() ? h("span.quiet", advice) : h("code", command));
  return [
    h("div.story",
      h("p.eyebrow", status("good", "The coordinator is ready")),
      h("h1", "No run yet"),
      h("p.detail", "Training appears here as soon as it starts. There is no need to reload.")),
    h("ol.steps",
      step(sites.length, "Invite each school", "fedtutor server invite NAME", "Send it the file that “Invite a school” makes."),
      step(admitted, "Approve it once it has joined", "fedtutor server approve NAME", "It then has a button in the list below."),
      step(false, "Start training", "fedtutor run start", "Choose “Start a run” at the top.")),
  ];
}
