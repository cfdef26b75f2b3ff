// Polls the coordinator, keeps the page's state, and redraws.

import { credentials, drawActs, follow, openDialog, takeToken } from "./acts.js";
import { drawCharts } from "./charts.js";
import { byId, h, render } from "./dom.js";
import { drawModel } from "./model.js";
import { drawOverview, drawNotices, notice } from "./overview.js";
import { drawRuns, drawSettings } from "./runs.js";
import { drawSites } from "./sites.js";
import { drawSyncs } from "./syncs.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 30_000;

let overview = null;
const histories = new Map();
const openLists = new Set();

// What is shown lives in the address, so Back works and a comparison can be shared.
const chosen = () => new URLSearchParams(location.hash.slice(1));

function choose(change) {
  const address = chosen();
  change(address);
  location.hash = `${address}` || "run="; // An empty one would scroll to the top.
}

/** The shown run, then those laid over it. */
function runsOnShow({ run, runs }) {
  const others = chosen().getAll("with").map((id) => runs.find((other) => other.id === id));
  return run ? [run, ...others.filter((other) => other && other.id !== run.id)] : [];
}

async function get(path) {
  const response = await fetch(path, { headers: credentials(), signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(response.statusText, { cause: response.status });
  return response.json();
}

/** Fetch only the rows that are new. */
async function extendHistory(run) {
  const held = histories.get(run.id) ?? { timings: [], scores: [] };
  const [timings, scores] = [held.timings.length, held.scores.length];
  if (held.settings && timings >= run.timings && scores >= run.scores) return;
  const added = await get(`api/runs/${run.id}/history?timings=${timings}&scores=${scores}`);
  histories.set(run.id, {
    settings: added.settings,
    timings: held.timings.concat(added.timings),
    scores: held.scores.concat(added.scores),
  });
}

/** The gain leads once it has been measured. Until then, the run does. */
function arrange(hasGain) {
  const order = hasGain ? ["gain", "notices", "members", "overview", "model", "quality"] : ["overview", "notices", "model", "quality", "members", "gain"];
  if (byId("lost").nextElementSibling.id !== order[0]) byId("lost").after(...order.map(byId));
}

function draw() {
  const { run, sites, links, notices } = overview;
  const shown = runsOnShow(overview)
    .filter(({ id }) => histories.has(id))
    .map((summary) => ({ ...summary, history: histories.get(summary.id) }));
  arrange(Boolean(overview.syncs.gain));
  for (const id of ["overview", "members"]) byId(id).hidden = false;
  byId("gain").hidden = !sites.some((site) => site.admitted);
  for (const id of ["details", "history"]) byId(id).hidden = !run;
  byId("quality").hidden = !shown.some(({ history }) => history.scores.length);
  document.title = run ? `${run.headline.title} · ${run.round}/${run.planned} · fedtutor` : "fedtutor";
  render("links", links.map(([label, href]) => h("a", { href, rel: "noreferrer" }, label)));
  drawActs(overview.acts, openLists.has("acts"));
  drawSyncs(overview, openLists.has("syncs"));
  drawOverview(overview, shown[0]?.history);
  drawNotices(notices);
  drawModel(overview);
  drawSites(sites, overview.now, openLists.has("sites"));
  if (!run) return;
  drawCharts(shown);
  drawSettings(shown, openLists.has("settings"));
  drawRuns(overview.runs, shown, openLists.has("runs"));
}

function showConnection(error) {
  byId("connection").className = `status ${error ? "bad" : "good"}`;
  render("connection", error ? "Disconnected" : "Live");
  document.body.classList.toggle("stale", Boolean(error));
  const asOf = overview ? ` This is how things stood at ${new Date(overview.now * 1000).toLocaleTimeString()}.` : "";
  const [title, advice] =
    error?.cause === 401 ? ["The token has changed", "Open the link that the coordinator printed."]
    : error?.cause ? ["The coordinator cannot read its records", "Its log has the cause."]
    : ["The coordinator does not answer", "The page reconnects by itself once `fedtutor server start` runs."];
  render("lost", error && notice({ tone: "bad", title, detail: advice + asOf }));
}

async function refresh() {
  try {
    const fresh = await get(`api/overview?run=${encodeURIComponent(chosen().get("run") ?? "")}`);
    await Promise.all(runsOnShow(fresh).map(extendHistory));
    overview = follow(fresh);
  } catch (error) {
    showConnection(error);
    return;
  }
  showConnection(null);
  draw();
}

// One refresh at a time, or two could append the same rows.
let queue = Promise.resolve();
const refreshInTurn = () => (queue = queue.then(refresh).catch(reportError));

async function poll() {
  if (!document.hidden) await refreshInTurn();
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", () => {
  takeToken();
  refreshInTurn();
});
document.addEventListener("visibilitychange", refreshInTurn);
byId("site-filter").addEventListener("input", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => overview && draw());

document.addEventListener("click", ({ target }) => {
  const list = target.closest("[data-list]")?.dataset.list;
  const button = target.closest("[data-act]");
  if (!target.closest("#done, dialog")) render("done");
  if (button) {
    openDialog(button.dataset, refreshInTurn);
  } else if (list) {
    if (!openLists.delete(list)) openLists.add(list);
    draw();
  } else if (target.closest("[data-clear]")) {
    choose((address) => address.delete("with"));
  } else if (target.closest("a[href^='#run=']")) {
    scrollTo(0, 0);
  }
});

byId("runs").addEventListener("change", ({ target }) => {
  choose((address) => address[target.checked ? "append" : "delete"]("with", target.value));
});

byId("compare").addEventListener("change", ({ target }) => {
  choose((address) => address.append("with", target.value));
  target.value = "";
});

// A cookie now holds the watching token, so neither token need stay in the address bar.
takeToken();
poll();
