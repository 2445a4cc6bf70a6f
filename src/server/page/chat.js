
// The conversation.

// Code between fences gets a block of its own. All else stays as the model wrote it.
function textNodes(text) {
  const parts = text.split(/^```.*\n?/m);
  return parts.map((part, i) => (i % 2 ? element("pre", "", part) : part));
}

class AnswerView {
  content = "";
  reasoning = "";
  #thought = element("div", "reasoning");
  #details = element("details", "", element("summary", "", "Reasoning"), this.#thought);
  #text = element("div", "text");
  #footer = element("footer", "");
  node = element("article", "assistant", this.#details, this.#text, this.#footer);

  constructor() {
    this.#details.hidden = true;
    this.#details.open = true;
  }

  add(delta) {
    if (delta.content && !this.content) this.#details.open = false;
    this.content += delta.content ?? "";
    this.reasoning += delta.reasoning ?? "";
  }

  draw() {
    this.#details.hidden = !this.reasoning;
    this.#thought.textContent = this.reasoning;
    this.#text.replaceChildren(...textNodes(this.content));
  }

  finish(remarks) {
    this.draw();
    this.#footer.textContent = remarks.join(" · ");
  }
}

// An empty control leaves the choice to the server.
function samplingFields() {
  const fields = {};
  for (const control of byId("sampling").elements) {
    if (!control.name || control.value === "") continue;
    fields[control.name] = control.type === "number" ? control.valueAsNumber : control.value;
  }
  return fields;
}

class Chat {
  #messages = [];
  #running = null;
  #log = byId("log");

  stop() {
    this.#running?.abort();
  }

  clear() {
    this.stop();
    this.#messages = [];
    this.#log.replaceChildren();
  }

  get isBusy() {
    return this.#running !== null;
  }

  // Throws if it fails. A question that got nothing at all is then taken back.
  async ask(question) {
    const history = this.#messages;
    const asked = element("article", "user", element("div", "text", question));
    const view = new AnswerView();
    this.#log.append(asked, view.node);
    this.#log.scrollTop = this.#log.scrollHeight;
    history.push({ role: "user", content: question });
    this.#running = new AbortController();
    let remarks = ["cut off"];
    try {
      remarks = await this.#receive(view);
    } catch (fault) {
      if (!this.#running.signal.aborted) throw fault;
      remarks = ["stopped"];
    } finally {
      this.#running = null;
      this.#follow(() => view.finish(remarks));
      if (view.content || view.reasoning || remarks.length > 1) {
        history.push({ role: "assistant", content: view.content });
      } else {
        history.pop();
        asked.remove();
        view.node.remove();
      }
    }
  }

  // Keeps the end in sight, unless the reader has scrolled away from it.
  #follow(change) {
    const log = this.#log;
    const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    change();
    if (follows) log.scrollTop = log.scrollHeight;
  }

  async #receive(view) {
    const system = byId("system").value;
    const body = {
      model: byId("model").value,
      messages: [...(system ? [{ role: "system", content: system }] : []), ...this.#messages],
      stream: true,
      stream_options: { include_usage: true },
      ...samplingFields(),
    };
    const start = performance.now();
    let first, ending, tokens, frame;
    const reply = await call("v1/chat/completions", { body, signal: this.#running.signal });
    for await (const { choices, usage } of events(reply)) {
      tokens = usage?.completion_tokens ?? tokens;
      if (!choices.length) continue;
      view.add(choices[0].delta);
      ending = choices[0].finish_reason;
      if (view.content || view.reasoning) first ??= performance.now();
      frame ??= requestAnimationFrame(() => {
        frame = undefined;
        this.#follow(() => view.draw());
      });
    }
    const end = performance.now();
    first ??= end;
    const remarks = [`${tokens} tokens`, `first after ${Math.round(first - start)} ms`];
    if (tokens > 1 && end > first) remarks.push(`${Math.round((tokens - 1) * 1000 / (end - first))} a second`);
    if (ending === "length") remarks.push("at the limit of tokens");
    if (ending === "abort") remarks.push("aborted by the server");
    return remarks;
  }
}
