// The conversations and the message box. The page shows what the server has stored, and reads it again after each turn.
import { measureOf, point, showDetails, valuesOf, written } from "./details.js";
import { askPage, Fault, replyTo } from "./requests.js";

const EMPTY = { count: 0, messages: [], turn: null };
const SPEAKERS = { user: "You", assistant: "Agent", system: "Instructions" };
const AT_END_PIXELS = 80; // A reply scrolls the messages only if the reader is this near to their end.

const byId = (id) => document.getElementById(id);
const box = byId("text");
const scroller = byId("scroller");

let settings = null;
let user = "";
let conversation = "";
let stored = EMPTY;
let listed = [];
let pending = null; // This is the message that waits for its reply, with the reply so far.
let unanswered = null; // This is the last message that went back into the box. The server may have stored it even so.

function newName() {
  return `page-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
}

function setDraft(text) {
  if (box.value !== text) box.value = text;
  sessionStorage.draft = text;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight + 2}px`;
}

// What a user has not sent waits under this key while the page is another user's.
const draftKey = (name) => `draft of ${name}`;

function report(error) {
  if (!(error instanceof Fault)) throw error;
  byId("fault").textContent = error.message;
  byId("unlock").hidden = error.status !== 401;
  showView("chat");
  if (error.status === 401) byId("key").focus();
}

// Wrap an event's handler so that a fault is shown, and an earlier one is cleared.
const reporting = (handler) => (event) => {
  byId("fault").textContent = "";
  return handler(event).catch(report);
};

function messageItem(number, role, text, value) {
  const label = element("div", "label", "", element("span", "number", `#${number}`), SPEAKERS[role] ?? role);
  if (value !== undefined) {
    label.append(` · ${measureOf(settings.scale)}`, element("span", "value", written(value, settings.scale)));
  }
  const item = element("li", role, "", label, element("p", "text", text));
  item.dataset.number = number;
  item.onpointerenter = () => point(number);
  item.onpointerleave = () => point(null);
  return item;
}

function showPending() {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < AT_END_PIXELS;
  const items = [];
  if (pending?.user === user && pending.conversation === conversation && pending.position === stored.count) {
    const reply = messageItem(stored.count + 2, "assistant", pending.reply || "Thinking");
    reply.classList.toggle("waiting", !pending.reply);
    items.push(messageItem(stored.count + 1, "user", pending.content), reply);
  }
  byId("pending").replaceChildren(...items);
  byId("welcome").hidden = stored.count > 0 || items.length > 0;
  byId("send").setAttribute("aria-disabled", Boolean(pending)); // A disabled button would lose the focus.
  if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

const firstShown = () => stored.count - stored.messages.length + 1;

function goToMessage(number) {
  showView("chat");
  point(number);
  scroller.querySelector(`[data-number="${number}"]`).scrollIntoView({ block: "center" });
}

function drawDetails() {
  if (settings) showDetails(stored.turn, firstShown(), settings, goToMessage);
}

function showConversation() {
  const values = valuesOf(stored.turn);
  const first = firstShown();
  const item = ({ role, content }, index) => messageItem(first + index, role, content, values[first + index - 1]);
  byId("messages").replaceChildren(...stored.messages.map(item));
  byId("earlier").hidden = first === 1;
  byId("earlier").textContent = `${(first - 1).toLocaleString("en")} earlier messages are stored, and not shown.`;
  drawDetails();
  showPending();
  scroller.scrollTop = scroller.scrollHeight;
}

function showList() {
  const row = ({ name, title, messages }) => {
    const link = element("a", "", "", element("span", "", title || name), element("small", "", `${messages} messages`));
    link.href = `#${encodeURIComponent(name)}`;
    link.onclick = () => showView("chat");
    if (name === conversation) link.setAttribute("aria-current", "true");
    const remove = element("button", "delete", "×");
    remove.title = "Delete";
    remove.setAttribute("aria-label", `Delete “${title || name}”`);
    remove.onclick = reporting(() => deleteConversation(name, title || name));
    return element("li", "", "", link, remove);
  };
  byId("conversations").replaceChildren(...listed.map(row));
}

// On a narrow screen, only one of the page's three parts is shown.
function showView(view) {
  if (document.body.dataset.view === view) return;
  document.body.dataset.view = view;
  for (const button of byId("views").children) button.setAttribute("aria-pressed", button.dataset.view === view);
  drawDetails();
  setDraft(box.value);
}

const isStored = (sent, read) => read.messages[sent.position - read.count + read.messages.length]?.content === sent.content;

// Read the open conversation and the list from the server.
async function refresh() {
  const asked = { user, conversation };
  const read = await askPage("conversation", asked);
  const { conversations } = await askPage("conversations", asked);
  if (asked.user !== user || asked.conversation !== conversation) return;
  stored = read;
  listed = conversations;
  if (unanswered?.user === user && unanswered.conversation === conversation && isStored(unanswered, read)) {
    if (box.value.startsWith(unanswered.content)) setDraft(box.value.slice(unanswered.content.length).trimStart());
    unanswered = null;
  }
  showList();
  showConversation();
}

// Open the conversation that the address names, or else the latest one.
async function openConversation() {
  if (!location.hash) {
    const { conversations } = await askPage("conversations", { user });
    history.replaceState(null, "", `#${encodeURIComponent(conversations[0]?.name ?? newName())}`);
  }
  conversation = decodeURIComponent(location.hash.slice(1));
  stored = EMPTY;
  showConversation();
  byId("welcome").hidden = true;
  box.focus();
  await refresh();
}

async function openLatest() {
  history.replaceState(null, "", location.pathname);
  await openConversation();
}

async function deleteConversation(name, title) {
  if (!confirm(`Delete “${title}”? This cannot be undone.`)) return;
  await askPage("conversation", { user, conversation: name }, "DELETE");
  await (name === conversation ? openLatest() : refresh());
  byId("new").focus();
}

// Put a message back into the box, ahead of whatever has been typed since, and say what became of it.
async function takeBack(sent, fault) {
  const ahead = (draft) => [sent.content, draft].filter(Boolean).join("\n");
  unanswered = unanswered?.position === sent.position && sent.content.startsWith(unanswered.content) ? unanswered : sent;
  if (sent.user !== user) {
    sessionStorage[draftKey(sent.user)] = ahead(sessionStorage[draftKey(sent.user)]);
    throw new Fault(`The message from ${sent.user} got no reply. It is in the box when you talk as ${sent.user} again.`, fault.status);
  }
  setDraft(ahead(box.value));
  await refresh().catch(() => {});
  if (!unanswered && isStored(sent, stored)) return; // Only the response was lost.
  let cause = fault.message;
  if (fault.status === 409 && stored.count) cause = "The conversation had changed, and is now shown as the agent knows it.";
  if (fault.status === 409 && !stored.count) cause = "The server no longer has this conversation: it has restarted, or the conversation was deleted.";
  throw new Fault(`${cause} Your message is still in the box.`, fault.status);
}

async function send() {
  const content = box.value.trim();
  box.focus();
  if (!content || pending) return;
  if (!settings) await start();
  if (content.length > settings.most_characters) {
    throw new Fault(`A message may have ${settings.most_characters.toLocaleString("en")} characters.`);
  }
  const sent = { user, conversation, position: stored.count, content, reply: "" };
  pending = sent;
  setDraft("");
  scroller.scrollTop = scroller.scrollHeight;
  showPending();
  byId("announcement").textContent = "The agent is thinking.";
  try {
    for await (const piece of replyTo(sent)) {
      sent.reply += piece;
      showPending();
    }
    byId("announcement").textContent = sent.user === user ? sent.reply : "";
    await refresh();
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    await takeBack(sent, error);
  } finally {
    pending = null;
    showPending();
  }
}

async function start() {
  settings = await askPage("settings");
  user = (!settings.user_is_fixed && localStorage.user) || settings.user;
  byId("unlock").hidden = true;
  byId("user").value = user;
  byId("user").readOnly = settings.user_is_fixed;
  byId("goal").textContent = settings.goal ? `The agent's goal: ${settings.goal}` : "";
  byId("storage").textContent = settings.is_on_disk
    ? "Conversations are saved in the server's memory file."
    : "Conversations last until the server stops. Start it with --memory to save them.";
  await openConversation();
}

byId("composer").onsubmit = reporting(async (event) => {
  event.preventDefault();
  await send();
});
box.onkeydown = (event) => {
  // While an input method composes a word, Enter chooses that word.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
box.oninput = () => setDraft(box.value);
byId("unlock").onsubmit = reporting(async (event) => {
  event.preventDefault();
  sessionStorage.key = byId("key").value.trim();
  await start();
});
byId("new").onclick = () => {
  showView("chat");
  location.hash = newName();
};
byId("user").onchange = reporting(async () => {
  sessionStorage[draftKey(user)] = box.value;
  user = byId("user").value.trim() || settings.user;
  setDraft(sessionStorage[draftKey(user)] ?? "");
  byId("user").value = user;
  localStorage.user = user;
  // The last user's words go at once, since the server may be slow to answer, or down.
  listed = [];
  stored = EMPTY;
  byId("announcement").textContent = "";
  showList();
  showConversation();
  await openLatest();
});
for (const button of byId("views").children) button.onclick = () => showView(button.dataset.view);
addEventListener("hashchange", reporting(openConversation));
addEventListener("resize", drawDetails);

setDraft(sessionStorage.draft ?? "");
reporting(start)();
