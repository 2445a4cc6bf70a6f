
// Talking to the server. The scripts of this folder are joined into one module.

// The page may stand under a prefix, with or without a slash after it.
const root = location.origin + location.pathname.replace(/\/*$/, "/");

// It is kept nowhere else, so it goes with the page.
let apiKey = "";

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(path, { body, signal } = {}) {
  const headers = {};
  if (apiKey) headers.Authorization = `Bearer ${apiKey}`;
  if (body) headers["Content-Type"] = "application/json";
  const reply = await fetch(root + path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    signal,
  });
  if (reply.ok) return reply;
  const error = (await reply.json().catch(() => ({}))).error;
  throw new Refusal(reply.status, error?.message ?? `The server answered ${reply.status}.`);
}

// The JSON of each server-sent event.
async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection ended before the answer did.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

// The sum of each metric of Prometheus's text format, over its labels.
async function readMetrics() {
  const text = await (await call("metrics", { signal: AbortSignal.timeout(5000) })).text();
  const sums = {};
  for (const [, name, value] of text.matchAll(/^vllm:(\w+).* (\S+)$/gm)) {
    sums[name] = (sums[name] ?? 0) + Number(value);
  }
  return sums;
}

const byId = (id) => document.getElementById(id);

// Strings among the children become text, and never markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}
