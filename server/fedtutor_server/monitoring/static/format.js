export const NONE = "–";

export const count = (value) => value.toLocaleString("en");

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export const score = (value) => (value == null ? NONE : value.toFixed(3));

/** One measure of a set of scores, with the margin of its 95% interval. */
export function scoreWithMargin(scores, measure) {
  const [value, margin] = [scores?.[measure], scores?.[`${measure}_margin`]];
  return value != null && margin ? `${score(value)} ± ${score(margin)}` : score(value);
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  return roughly(seconds);
}

export function roughly(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 90) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${Math.round(minutes / 1440)} days`;
}

export function bytes(value) {
  if (!value) return NONE;
  const power = Math.min(4, Math.floor(Math.log10(value / 0.9995) / 3));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const moment = (timestamp) => dates.format(timestamp * 1000);

const days = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", timeZone: "UTC" });

/** `date` is like "2027-01-04". */
export const day = (date) => days.format(new Date(date));

export const nameOf = (run) => `Run ${run.name}`;

export const titleOf = (run) => `${nameOf(run)} · ${run.model} · ${run.strategy}`;

export const sum = (values) => values.reduce((total, value) => total + value, 0);
