// The three quality charts and the chart of time, on Chart.js.

import { byId, h, render } from "./dom.js";
import { count, duration, score, sum } from "./format.js";
import { nameOf } from "./runs.js";

const MEASURES = {
  auc: ["AUC", "Higher is better"],
  loss: ["Log loss", "Lower is better"],
  f1: ["F1", "Higher is better"],
};
const STAGES = {
  training: "Slowest site's training",
  masking: "Secure aggregation",
  transport: "Network and coordinator",
};
const MOST_BARS = 60;

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
let drawn = "";

/** `shown` is the main run, then those laid over it. */
export function drawCharts(shown) {
  const state = JSON.stringify([
    colour("text"),
    shown.map(({ id, phase, history }) => [id, phase, history.scores.length, history.timings.length]),
  ]);
  if (state === drawn) return;
  drawn = state;
  Object.assign(Chart.defaults, { animation: false, color: colour("quiet"), borderColor: colour("line") });
  Object.assign(Chart.defaults.font, { family: getComputedStyle(document.body).fontFamily, size: 11 });
  render("legend",
    shown.map((run, index) => h(`li.key.series-${index}`, shown.length > 1 ? `${nameOf(run)}: ${run.model} · ${run.strategy}` : "Model")),
    h("li.key.constant", "Constant guess"));
  for (const measure of Object.keys(MEASURES)) drawQuality(measure, shown);
  drawTime(shown[0]);
}

function drawQuality(measure, shown) {
  const [title, hint] = MEASURES[measure];
  const [main] = shown;
  const { scores } = main.history;
  const latest = scores.at(-1);
  const points = (rows, predictor) => rows.map((row) => ({ x: row.round, y: row[predictor][measure] }));
  const datasets = shown.map((run, index) => ({
    label: nameOf(run),
    data: points(run.history.scores, "model"),
    borderColor: colour(`series-${index}`),
    backgroundColor: colour(`series-${index}`),
    borderWidth: index ? 1.5 : 2,
    pointRadius: run.history.scores.length === 1 ? 3 : 0,
  }));
  datasets.push({
    label: "Constant guess",
    data: points(scores, "constant"),
    borderColor: colour("quiet"),
    backgroundColor: colour("quiet"),
    borderDash: [4, 4],
    borderWidth: 1.25,
    pointRadius: 0,
  });
  const lastRound = Math.max(...shown.map((run) => (ended(run) ? run.round : ahead(run))), 1);
  render(`${measure}-caption`,
    h("span.measure", title, h("small", hint)),
    h("span.value", h("strong", score(latest?.model[measure])), latest && h("small", `Round ${count(latest.round)}`)));
  plot(measure, "line", { datasets }, {
    description: latest && `${title} by round: ${score(scores[0].model[measure])} at first, ${score(latest.model[measure])} at round ${latest.round}. A constant guess has ${score(latest.constant[measure])}.`,
    absent: datasets.some(({ data }) => data.length) ? null : ended(main) ? "No scores" : "Scores appear after the first round",
    x: { type: "linear", min: 0, max: lastRound, ticks: { precision: 0, maxTicksLimit: 6, maxRotation: 0 } },
    y: { grace: "4%", ticks: { maxTicksLimit: 6 } },
    tooltip: {
      title: ([item]) => `Round ${count(item.parsed.x)}`,
      label: (item) => ` ${item.dataset.label}: ${score(item.parsed.y)}`,
    },
    options: { parsing: false, normalized: true, interaction: { mode: "nearest", axis: "x", intersect: false } },
  });
}

const ended = (run) => ["finished", "stopped", "failed"].includes(run.phase);

// The axis shows the rounds to come, unless they would squeeze the curve into a corner.
const ahead = (run) => Math.min(run.planned, 10 * 2 ** Math.ceil(Math.log2(Math.max(1, run.round / 8))));

function drawTime(run) {
  const { timings } = run.history;
  const width = Math.ceil(timings.length / MOST_BARS) || 1;
  const bars = Array.from({ length: Math.ceil(timings.length / width) }, (_, i) => timings.slice(i * width, (i + 1) * width));
  const mean = (rows, stage) => sum(rows.map((row) => row[stage])) / rows.length;
  const stages = Object.entries(STAGES).map(([stage, label]) => [stage, label, timings.length ? mean(timings, stage) : null]);
  render("time-caption", h("dl.stages", stages.map(([stage, label, seconds]) =>
    h("div", h(`dt.key.${stage}`, label), h("dd", duration(seconds))))));
  const datasets = stages.map(([stage, label]) => ({
    label,
    data: bars.map((rows) => mean(rows, stage)),
    backgroundColor: colour(stage),
    maxBarThickness: 28,
    categoryPercentage: 0.9,
  }));
  plot("time", "bar", { labels: bars.map(([first]) => count(first.round)), datasets }, {
    description: `Mean time per round. ${stages.map(([, label, seconds]) => `${label}: ${duration(seconds)}.`).join(" ")}`,
    absent: timings.length ? null : "No round has finished",
    x: { stacked: true, ticks: { maxTicksLimit: 8, maxRotation: 0 } },
    y: { stacked: true, ticks: { maxTicksLimit: 5, callback: (seconds) => `${Number(seconds.toPrecision(3))} s` } },
    tooltip: {
      title: ([{ dataIndex, label }]) => (width > 1 ? `Mean of rounds ${label} to ${count(bars[dataIndex].at(-1).round)}` : `Round ${label}`),
      label: (item) => ` ${item.dataset.label}: ${duration(item.parsed.y)}`,
    },
    options: { interaction: { mode: "index", intersect: false } },
  });
}

function plot(id, type, data, { description, absent, x, y, tooltip, options }) {
  const canvas = byId(id);
  canvas.setAttribute("aria-label", absent ?? description ?? "Other runs' scores");
  canvas.parentElement.dataset.absent = absent ?? "";
  const chart = Chart.getChart(canvas) ?? new Chart(canvas, { type, options: { maintainAspectRatio: false } });
  chart.data = data;
  chart.options = {
    maintainAspectRatio: false,
    scales: {
      x: { ...x, grid: { display: false } },
      y: { ...y, grid: { drawBorder: false, drawTicks: false }, ticks: { ...y.ticks, padding: 6 } },
    },
    plugins: {
      legend: { display: false },
      decimation: { enabled: true, algorithm: "min-max" },
      tooltip: { callbacks: tooltip, boxWidth: 8, boxHeight: 8, padding: 10 },
    },
    ...options,
  };
  chart.update();
}
