
// Plots of the server's metrics.

const kSeconds = 60;

function svgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

class Plot {
  #samples = [];

  // Each series has a label for its value, and a way to read that from two sets of metrics.
  constructor(title, series, leastTop) {
    this.series = series;
    this.leastTop = leastTop;
    this.labels = series.map((_, i) => element("span", `series-${i}`));
    this.lines = series.map((_, i) => svgElement("polyline", { class: `series-${i}` }));
    const svg = svgElement("svg", {
      viewBox: `${-kSeconds} -1.1 ${kSeconds} 1.15`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": title,
    });
    svg.append(...this.lines);
    const caption = element("figcaption", "", element("span", "", title), ...this.labels);
    byId("plots").append(element("figure", "", caption, svg));
  }

  add(now, before) {
    const values = this.series.map(({ read }) => read(now, before));
    this.#samples = this.#samples.filter(({ time }) => now.time - time <= kSeconds);
    this.#samples.push({ time: now.time, values });
    const top = Math.max(this.leastTop, ...this.#samples.flatMap((sample) => sample.values));
    this.series.forEach(({ label }, i) => {
      this.labels[i].textContent = label(values[i]);
      const points = this.#samples.map((one) => `${one.time - now.time},${-one.values[i] / top}`);
      this.lines[i].setAttribute("points", points.join(" "));
    });
  }
}

// A counter falls when the server has started again.
const rate = (name) => (now, before) => Math.max(0, now[name] - before[name]) / (now.time - before.time);
const counted = (noun) => (value) => `${Math.round(value).toLocaleString("en")} ${noun}`;

async function watchMetrics() {
  const plots = [
    new Plot("Tokens a second", [
      { label: counted("out"), read: rate("generation_tokens_total") },
      { label: counted("in"), read: rate("prompt_tokens_total") },
    ], 10),
    new Plot("Queue", [
      { label: counted("running"), read: (now) => now.num_requests_running },
      { label: counted("waiting"), read: (now) => now.num_requests_waiting },
    ], 2),
    new Plot("Cache in use", [
      { label: (share) => `${(100 * share).toFixed(1)}%`, read: (now) => now.kv_cache_usage_perc },
    ], 0.01),
  ];
  for (let before; ; await new Promise((resume) => setTimeout(resume, 1000))) {
    if (document.hidden) continue;
    const now = await readMetrics().catch(() => null);
    const isOn = now !== null && "generation_tokens_total" in now;
    byId("metrics-notice").textContent = isOn ? "" : now ? "The server's metrics are off." : "The server does not answer.";
    if (!isOn) continue;
    now.time = performance.now() / 1000;
    if (before) for (const plot of plots) plot.add(now, before);
    before = now;
  }
}
