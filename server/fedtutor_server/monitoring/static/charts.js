// The charts of the gain, of quality and of time, on Chart.js.

import { byId, h, render } from "./dom.js";
import { count, day, duration, nameOf, percent, score, scoreWithMargin, sum, titleOf } from "./format.js";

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
const PARTLY_REPORTED = {
  training: "Reported training",
  transport: "Network, coordinator and unreported training",
};
const MOST_BARS = 60;
const LEAST_SPAN = 0.05; // Of a quality axis, or it would make noise look like news.

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const drawn = {};

/** Whether the charts of this `name` need drawing, as `state` or the colours have changed. */
function isStale(name, state) {
  const before = drawn[name];
  drawn[name] = JSON.stringify([colour("text"), state]);
  Object.assign(Chart.defaults, { animation: false, color: colour("quiet"), borderColor: colour("line") });
  Object.assign(Chart.defaults.font, { family: getComputedStyle(document.body).fontFamily, size: 11 });
  return drawn[name] !== before;
}

export function drawGain(weeks) {
  if (!isStale("gain", weeks)) return;
  const inWords = (week) => `${percent(week.share)} ± ${percent(week.margin)}, on ${count(week.answers)} answers`;
  const datasets = [
    { data: weeks.map(({ share, margin }) => [share - margin, share + margin]), backgroundColor: colour("text"), barThickness: 2 },
    { data: weeks.map(({ share }) => share), backgroundColor: weeks.map(({ outcome }) => colour(outcome === "better" ? "series-0" : "transport")), maxBarThickness: 40 },
  ].map((dataset) => ({ ...dataset, grouped: false }));
  plot("weeks", "bar", { labels: weeks.map(({ week }) => day(week)), datasets }, {
    description: weeks.length && `Less error by week. ${weeks.map((week) => `${day(week.week)}: ${inWords(week)}.`).join(" ")}`,
    x: { ticks: { maxTicksLimit: 8, maxRotation: 0 } },
    y: { ticks: { maxTicksLimit: 6, callback: (share) => `${Number((100 * share).toPrecision(3))}%` } },
    tooltip: {
      title: ([{ label }]) => `Week of ${label}`,
      label: ({ datasetIndex, dataIndex }) => (datasetIndex ? ` ${inWords(weeks[dataIndex])}` : []),
    },
    options: { interaction: { mode: "index", intersect: false } },
  });
}

/** `shown` is the main run, then those laid over it. */
export function drawCharts(shown) {
  if (!isStale("runs", shown.map(({ id, phase, history }) => [id, phase, history.scores.length, history.timings.length]))) return;
  render("legend",
    shown.map((run, index) => h(`li.key.series-${index}`, shown.length > 1 ? titleOf(run) : "Model")),
    h("li.key.constant", "Constant guess"));
  for (const measure of Object.keys(MEASURES)) drawQuality(measure, shown);
  drawTime(shown[0]);
}

function drawQuality(measure, shown) {
  const [title, hint] = MEASURES[measure];
  const [main] = shown;
  const { scores } = main.history;
  const latest = scores.at(-1);
  const lastRound = Math.max(...shown.map((run) => (ended(run) ? run.round : ahead(run))), 1);
  const points = (rows, predictor) => rows.map((row) => ({ x: row.round, y: row[predictor][measure], scores: row[predictor] }));
  const marks = shown.map(featured);
  const datasets = shown.map((run, index) => ({
    label: nameOf(run),
    data: points(run.history.scores, "model"),
    borderColor: colour(`series-${index}`),
    backgroundColor: colour(`series-${index}`),
    borderWidth: index || run.scores > 200 ? 1.5 : 2,
    borderJoinStyle: "round",
    pointRadius: ({ raw }) => (raw?.x === marks[index]?.round ? 3 : 0),
  }));
  datasets.push({
    label: "Constant guess",
    data: points(latest && latest.round < lastRound ? [...scores, { ...latest, round: lastRound }] : scores, "constant"),
    borderColor: colour("quiet"),
    backgroundColor: colour("quiet"),
    borderDash: [4, 4],
    borderWidth: 1.25,
    pointRadius: 0,
  });
  const [mark] = marks;
  const values = datasets.flatMap(({ data }) => data.map(({ y }) => y)).filter((y) => y != null);
  const middle = sum(values) / values.length;
  render(`${measure}-caption`,
    h("span.measure", title, h("small", hint)),
    h("span.value",
      h("strong", scoreWithMargin(mark?.model, measure)),
      mark && h("small", `Round ${count(mark.round)}${mark.round === main.kept_round ? ", kept" : ""}`)));
  plot(measure, "line", { datasets }, {
    description: values.length && (!latest ? "Other runs' scores" : [
      `${title} by round: ${score(scores[0].model[measure])} at first,`,
      `${score(latest.model[measure])} at round ${latest.round}.`,
      `A constant guess has ${score(latest.constant[measure])}.`,
    ].join(" ")),
    x: { type: "linear", min: 0, max: lastRound, ticks: { precision: 0, maxTicksLimit: 6, maxRotation: 0 } },
    y: {
      suggestedMin: Math.max(0, middle - LEAST_SPAN / 2),
      suggestedMax: middle + LEAST_SPAN / 2,
      ticks: { maxTicksLimit: 9, autoSkip: false },
    },
    tooltip: {
      title: ([item]) => `Round ${count(item.parsed.x)}`,
      label: (item) => ` ${item.dataset.label}: ${scoreWithMargin(item.raw.scores, measure)}`,
    },
    options: { parsing: false, normalized: true, interaction: { mode: "nearest", axis: "x", intersect: false } },
  });
}

/** The scores to point out: of the model that was kept, or else the latest. */
const featured = ({ history: { scores }, kept_round }) =>
  (kept_round != null && scores.find(({ round }) => round === kept_round)) || scores.at(-1);

const ended = (run) => ["finished", "stopped", "failed"].includes(run.phase);

// The axis shows the rounds to come, unless they would squeeze the curve into a corner.
const ahead = (run) => Math.min(run.planned, roundUp(Math.max(10, run.round * 1.1)));

/** To the next of 1, 2, 5, 10, 20, 50... */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}

function drawTime(run) {
  const { timings } = run.history;
  byId("timing").hidden = !timings.length;
  const width = roundUp(Math.max(1, timings.length / MOST_BARS));
  const bars = Array.from({ length: Math.ceil(timings.length / width) }, (_, i) => timings.slice(i * width, (i + 1) * width));
  const mean = (rows, stage) => sum(rows.map((row) => row[stage])) / rows.length;
  const labels = run.times_withheld ? { ...STAGES, ...PARTLY_REPORTED } : STAGES;
  const stages = Object.entries(labels).map(([stage, label]) => [stage, label, timings.length ? mean(timings, stage) : null]);
  render("time-caption", h("dl.stages", stages.map(([stage, label, seconds]) =>
    h("div", h(`dt.key.${stage}`, label), h("dd", duration(seconds))))));
  const datasets = stages.map(([stage, label]) => ({
    label,
    data: bars.map((rows) => mean(rows, stage)),
    backgroundColor: colour(stage),
    maxBarThickness: 28,
    categoryPercentage: 0.9,
  }));
  plot("time", "bar", { labels: bars.map((rows) => count(rows.at(-1).round)), datasets }, {
    description: timings.length && `Mean time per round. ${stages.map(([, label, seconds]) => `${label}: ${duration(seconds)}.`).join(" ")}`,
    x: { stacked: true, ticks: { maxTicksLimit: 8, maxRotation: 0 } },
    y: { stacked: true, ticks: { maxTicksLimit: 6, callback: (seconds) => `${Number(seconds.toPrecision(3))} s` } },
    tooltip: {
      title: ([{ dataIndex, label }]) => (width > 1 ? `Mean of rounds ${count(bars[dataIndex][0].round)} to ${label}` : `Round ${label}`),
      label: (item) => ` ${item.dataset.label}: ${duration(item.parsed.y)}`,
    },
    options: { interaction: { mode: "index", intersect: false } },
  });
}

/** A chart without a `description` has nothing to show, and is hidden. */
function plot(id, type, data, { description, x, y, tooltip, options }) {
  const canvas = byId(id);
  canvas.closest("figure").hidden = !description;
  if (!description) return;
  canvas.setAttribute("aria-label", description);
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
