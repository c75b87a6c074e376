// The server's live figures, from /metrics.
import { byId, element, updateChildren } from "./dom.js";

/** @typedef {Record<string, number>} Samples by name and labels, without "heron_" */

const TREND_POINTS = 60, TREND_HEIGHT = 20; // as the svg's viewBox has them

/** @type {number[]} */
const trend = Array(TREND_POINTS).fill(0);
/** @type {{ samples: Samples, seconds: number } | undefined} */
let last;

/** @param {number} value */
export const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });

/** @param {number} value */
export const rate = (value) => `${count(value)} tok/s`;

/** @param {number} bytes */
const size = (bytes) => bytes < 2 ** 30 ? `${count(bytes / 2 ** 20)} MiB` : `${count(bytes / 2 ** 30)} GiB`;

/** @param {string} name @param {string} value */
const row = (name, value) => element("div", {}, [element("dt", {}, [name]), element("dd", {}, [value])]);

/** @param {string} name @param {number} part @param {number} whole @param {string} text */
function share(name, part, whole, text = whole ? `${Math.round(100 * part / whole)}%` : "–") {
  const node = row(name, text);
  node.className = "share";
  node.style.setProperty("--share", `${whole ? 100 * part / whole : 0}%`);
  return node;
}

/** @param {string} text */
function parseMetrics(text) {
  const lines = [...text.matchAll(/^heron_(\S+) (\S+)$/gm)];
  return Object.fromEntries(lines.map(([, name, value]) => [name, Number(value)]));
}

/** @param {Samples} samples */
function memoryRows(samples) {
  return Object.entries(samples).flatMap(([name, planned]) => {
    const [, memory] = /^memory_planned_bytes\{memory="(\w+)"\}$/.exec(name) ?? [];
    if (!memory) return [];
    const budget = samples[name.replace("planned", "budget")];
    const label = memory === "host" ? "Host plan" : `${memory.replace("gpu", "GPU ")} plan`;
    return [share(label, planned, budget, `${size(planned)} of ${size(budget)}`)];
  });
}

/** @param {number} speed */
function extendTrend(speed) {
  trend.shift();
  trend.push(speed);
  const top = Math.max(1, ...trend);
  const points = trend.map((value, i) => `${i},${TREND_HEIGHT * (1 - value / top)}`);
  byId("trend", SVGPolylineElement).setAttribute("points", points.join(" "));
}

/** @param {string} metrics in Prometheus's text format */
export function showFigures(metrics) {
  const samples = parseMetrics(metrics), seconds = performance.now() / 1000;
  /** @param {string} counter which a restart of the server sets back */
  const speedOf = (counter) =>
    last ? Math.max(0, samples[counter] - last.samples[counter]) / (seconds - last.seconds) : 0;
  const held = samples.cache_active_tokens + samples.cache_idle_tokens, pool = samples.cache_pool_tokens;
  const lists = {
    speed: [
      row("Writing", rate(speedOf("reply_tokens_total"))),
      row("Reading", rate(speedOf("computed_tokens_total"))),
      row("Requests", `${samples.requests_running} running, ${samples.requests_waiting} waiting`),
    ],
    cache: [
      share("Prompts reused", samples.cached_tokens_total, samples.cached_tokens_total + samples.computed_tokens_total),
      share("Tokens held", held, pool, `${count(held)} of ${count(pool)}`),
    ],
    drafts: [
      share("Accepted", samples.draft_tokens_accepted_total, samples.draft_tokens_total),
      row("Tokens drafted", count(samples.draft_tokens_total)),
    ],
    memory: [
      ...memoryRows(samples),
      row("Cache on host", size(samples.cache_host_bytes)),
      row("Cache on disk", size(samples.cache_disk_bytes)),
    ],
  };
  for (const [id, rows] of Object.entries(lists)) updateChildren(byId(id, HTMLElement), rows);
  extendTrend(speedOf("reply_tokens_total"));
  last = { samples, seconds };
}
