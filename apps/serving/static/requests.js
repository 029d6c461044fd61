// Talking to the server. Every failure becomes a `Fault`, whose message is written for the person at the page.
const UNREACHABLE = "The server cannot be reached. Check that it is still running.";
const BROKEN_OFF = "The connection to the server broke off.";

export class Fault extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

function faultOf({ code, message }) {
  const plain = {
    401: "This server needs its key.",
    429: "The server is busy. Try again in a moment.",
    502: `The model gave no reply: ${message.replace(/\.?$/, ".")}`,
  };
  return new Fault(plain[code] ?? message, code);
}

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.key ?? ""}` };
  const response = await fetch(path, { headers, ...options }).catch(() => {
    throw new Fault(UNREACHABLE);
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw faultOf(body.error ?? { code: response.status, message: `The server answered with status ${response.status}.` });
}

export async function askPage(route, parameters = {}, method = "GET") {
  const response = await request(`page/${route}?${new URLSearchParams(parameters)}`, { method });
  return response.json().catch(() => {
    throw new Fault(BROKEN_OFF);
  });
}

// Yield the data of each server-sent event.
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const finished = (unfinished + value).split("\n\n");
    unfinished = finished.pop();
    yield* finished.map((event) => event.slice("data: ".length));
  }
}

// Send a message, and yield the reply piece by piece. With its `position`, the server stores it only once.
export async function* replyTo({ user, conversation, position, content }) {
  const body = JSON.stringify({ user, conversation, position, stream: true, messages: [{ role: "user", content }] });
  for await (const data of events(await request("v1/chat/completions", { method: "POST", body }))) {
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw faultOf(chunk.error);
    yield chunk.choices[0].delta.content ?? "";
  }
  throw new Fault(BROKEN_OFF);
}
