
// The controls.

const chat = new Chat();

function report(fault) {
  const needsKey = fault?.status === 401;
  if (needsKey || !fault) byId("unlock").hidden = !needsKey;
  if (needsKey) byId("key").focus();
  const keyMessage = apiKey ? "The server refused that API key." : "This server needs an API key.";
  byId("notice").textContent = needsKey ? keyMessage : fault?.message ?? "";
}

async function connect() {
  try {
    const { data } = await (await call("v1/models")).json();
    byId("model").replaceChildren(...data.map(({ id }) => new Option(id, id)));
    byId("model").hidden = false;
    const { paths } = await (await call("openapi.json")).json();
    const chats = "/v1/chat/completions" in paths;
    byId("send").disabled = byId("prompt").disabled = !chats;
    report(chats ? null : new Error("This model gives vectors, so there is no chat."));
  } catch (fault) {
    report(fault);
    if (!fault.status) setTimeout(connect, 2000);
  }
}

function showBusy(isBusy) {
  byId("send").hidden = isBusy;
  byId("stop").hidden = !isBusy;
}

async function send() {
  const prompt = byId("prompt");
  const question = prompt.value;
  if (chat.isBusy || !question.trim() || !byId("sampling").reportValidity()) return;
  prompt.value = "";
  report(null);
  showBusy(true);
  try {
    await chat.ask(question);
  } catch (fault) {
    prompt.value ||= question;
    report(fault);
  }
  showBusy(false);
}

function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit("composer", send);
onSubmit("sampling", () => {});
onSubmit("unlock", () => {
  apiKey = byId("key").value.trim();
  connect();
});
byId("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
});
byId("stop").addEventListener("click", () => chat.stop());
byId("clear").addEventListener("click", () => chat.clear());

connect();
watchMetrics();
