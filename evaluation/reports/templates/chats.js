// The list of chats, and the one that is chosen. All that the reader has chosen is kept in the address, and the page is
// drawn from that alone. So after Back or a reload, the controls, the list and the transcript agree.
const content = JSON.parse(document.getElementById("content").textContent);
const { scale, columns, chats } = content;
const byId = (id) => document.getElementById(id);
const SPEAKERS = { user: "User", assistant: "Agent", system: "System", tool: "Tool use" };
const OPEN_COLUMNS = 6;
const TYPING_MILLISECONDS = 150;

const numbers = (options) => new Intl.NumberFormat("en", { signDisplay: "negative", ...options }).format;
const style = scale.percent ? "percent" : "decimal";
const inUnits = numbers({ style, minimumFractionDigits: scale.decimals, maximumFractionDigits: scale.decimals });
const asTick = numbers({ style, notation: "compact", maximumSignificantDigits: 4 });
const asShare = numbers({ style: "percent" });
const asCount = numbers({});

const latest = (chat) => chat.values.at(-1);
const isAlerting = (chat) => chat.alerts?.at(-1) === chat.values.length - 1;
const hasOutcome = (chat) => typeof chat.outcome === "number";
const ending = (chat) => `outcome ${scale.percent ? (chat.outcome ? "yes" : "no") : inUnits(chat.outcome)}`;
const everyValue = (chat) => [...chat.values, ...(chat.interval?.flat() ?? [])];
// Every chat is drawn on the same scale, so that a small move looks small.
const RANGE = scale.percent ? [0, 1] : rangeOf([scale.usual, scale.threshold ?? scale.usual, ...chats.flatMap(everyValue)]);

// Each order lists the chats by a key, lowest first. They come from the riskiest to the safest.
const ORDERS = {
  risk: ["Riskiest first", (chat) => chat.rank],
  best: ["Safest first", (chat) => -chat.rank],
  fall: ["Largest fall", (chat) => latest(chat) - Math.max(...chat.values)],
  ...(chats.some(hasOutcome) && {
    outcome: ["Worst outcome", (chat) => chat.outcome ?? Number.MAX_VALUE],
    miss: ["Largest miss", (chat) => (hasOutcome(chat) ? -Math.abs(chat.outcome - latest(chat)) : 1)],
  }),
};

const choices = () => new URLSearchParams(location.hash.slice(1));
let listedFor = null; // The choices, apart from the chat, for which the list was last drawn.
let listed = [];
let chosen = null;

// Change some choices. An empty value removes one. Typing replaces the history's entry, so that Back skips the letters.
function choose(changes, method = "pushState") {
  const next = choices();
  for (const [name, value] of Object.entries(changes)) value === "" ? next.delete(name) : next.set(name, value);
  history[method](null, "", `#${next}`);
  show();
}

function badges(chat) {
  const badge = (kind, text) => element("span", `badge ${kind}`, text);
  return [
    isAlerting(chat) ? badge("bad", "alert") : chat.alerts?.length && badge("", "alerted earlier"),
    chat.unfamiliar && badge("odd", "unfamiliar"),
    hasOutcome(chat) && badge("", ending(chat)),
  ].filter(Boolean);
}

function listRow(chat) {
  const value = element("b", isAlerting(chat) ? "bad" : "", inUnits(latest(chat)));
  const title = element("span", "title", "", element("span", "id", chat.id), ...badges(chat));
  const length = `${chat.messages.length} message${chat.messages.length === 1 ? "" : "s"}`;
  const details = [...chat.columns.slice(0, 3).flat(), length].join(" · ");
  const row = element("button", "", "", value, title, element("small", "", details));
  row.value = chat.rank;
  return row;
}

function matches(chat, words) {
  chat.searched ??= [chat.id, ...chat.columns.flat(), ...chat.messages.map(([, text]) => text)].join("\n").toLowerCase();
  return words.every((word) => chat.searched.includes(word));
}

const searchedWords = (state) => (state.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);

function showList(state) {
  const words = searchedWords(state);
  const order = Object.hasOwn(ORDERS, state.get("sort")) ? state.get("sort") : "risk";
  const filters = columns.map((_, index) => [index, state.get(`column${index}`)]).filter(([, value]) => value !== null);
  byId("search").value = state.get("search") ?? "";
  byId("sort").value = order;
  byId("only-alerts").checked = state.has("alerts");
  byId("filters").replaceChildren(...filters.map(filterChip));
  for (const button of document.querySelectorAll("button.group")) {
    button.setAttribute("aria-pressed", state.get(button.name) === button.value);
  }

  const key = ORDERS[order][1];
  listed = chats
    .filter((chat) => !state.has("alerts") || isAlerting(chat))
    .filter((chat) => filters.every(([index, value]) => chat.columns[index].includes(value)))
    .filter((chat) => !words.length || matches(chat, words))
    .sort((first, second) => key(first) - key(second));
  byId("list").replaceChildren(...listed.map((chat) => (chat.row ??= listRow(chat))));
  byId("list").scrollTop = 0;
  byId("count").textContent = `${asCount(listed.length)} of ${asCount(chats.length)} chats`;
}

function filterChip([index, value]) {
  const chip = element("button", "badge", `${columns[index].name}: ${value} ×`);
  chip.onclick = () => choose({ [`column${index}`]: "", chat: "" });
  return chip;
}

function columnCard(column, index) {
  const cells = (tag, ...contents) => element("tr", "", "", ...contents.map((inner) => element(tag, "", "", inner)));
  const rows = column.groups.map((group) => {
    const button = Object.assign(element("button", "group", group.value), { name: `column${index}`, value: group.value });
    const row = cells("td", button, asCount(group.chats), inUnits(group.mean), asShare(group.alerts / group.chats));
    row.lastChild.style.setProperty("--share", asShare(group.alerts / group.chats));
    row.onclick = () => {
      choose({ [button.name]: choices().get(button.name) === group.value ? "" : group.value, chat: "" });
      byId("count").scrollIntoView({ block: "nearest" });
    };
    return row;
  });
  const header = cells("th", column.name, "chats", scale.name, "alerting");
  return element("div", `groups ${scale.name}`, "", element("table", "", "", header, ...rows));
}

function drawCurve() {
  if (!chosen) return;
  const { values, interval, moves, alerts = [] } = chosen;
  const plot = new Plot(byId("curve"), byMessage(1, values.length), { range: RANGE, text: asTick });
  const points = (series) => series.map((value, index) => [index + 1, value]);
  if (interval) {
    plot.line("interval", [...points(interval.map(([low]) => low)), ...points(interval.map(([, high]) => high)).reverse()]);
  }
  if (scale.threshold !== null) plot.level("threshold", scale.threshold, `- - alert below ${inUnits(scale.threshold)}`);
  plot.line("model", points(values));
  const moved = new Map(moves);
  const alerting = new Set(alerts);
  values.forEach((value, index) => {
    const dot = plot.dot(`point ${alerting.has(index) ? "bad" : ""} ${moved.has(index) ? "moved" : ""}`, index + 1, value, moved.has(index) ? 6 : 3);
    dot.append(plot.add("title", "", {}, `message ${index + 1}: ${inUnits(value)}`));
    dot.onclick = () => byId("transcript").children[index].scrollIntoView({ block: "start" });
  });
}

// Return a text as nodes, with the searched words marked.
function marked(text, words) {
  if (!words.length) return [text];
  const anyWord = new RegExp(`(${words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i");
  return text.split(anyWord).map((piece, index) => (index % 2 ? element("mark", "", piece) : piece));
}

function transcript(chat, words) {
  const moves = new Map(chat.moves);
  const alerting = new Set(chat.alerts);
  return chat.messages.map(([role, text], index) => {
    const value = element("b", alerting.has(index) ? "bad" : "", inUnits(chat.values[index]));
    const label = element("small", "", "", `${index + 1} · ${SPEAKERS[role]}`, value);
    const message = element("li", role, "", label, element("p", "", "", ...marked(text, words)));
    if (moves.has(index)) {
      message.classList.add(chat.values[index] > (chat.values[index - 1] ?? scale.usual) ? "rise" : "fall");
      if (moves.get(index)) message.append(element("p", "why", `This message ${moves.get(index)}`));
    }
    const dot = () => byId("curve").querySelectorAll(".point")[index];
    message.onpointerenter = () => dot().classList.add("pointed");
    message.onpointerleave = () => dot().classList.remove("pointed");
    return message;
  });
}

function about(chat) {
  const range = chat.interval?.at(-1).map(inUnits).join(" and ");
  const own = columns.flatMap(({ name }, index) => (chat.columns[index].length ? `${name}: ${chat.columns[index].join(", ")}` : []));
  const paragraphs = [
    [isAlerting(chat) ? "warning" : "reason", chat.reason],
    ["note", range && `Four in five such chats end between ${range}, which is the shaded band.`],
    ["note", chat.unfamiliar && "This chat is unlike the training data, so its forecast deserves less trust."],
    ["note", own.slice(0, OPEN_COLUMNS).join(" · ")],
  ];
  return paragraphs.filter(([, text]) => text).map(([kind, text]) => element("p", kind, text));
}

function showChat(chat, words) {
  chosen?.row.removeAttribute("aria-current");
  chosen = chat;
  byId("chat").hidden = !chat;
  if (!chat) return;
  chat.row.setAttribute("aria-current", "true");
  const list = byId("list");
  const top = chat.row.offsetTop;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + chat.row.offsetHeight - list.clientHeight));
  const value = element("span", "value", `${scale.name} ${inUnits(latest(chat))}`);
  byId("heading").replaceChildren(element("span", "id", chat.id), ...badges(chat), value);
  byId("about").replaceChildren(...about(chat));
  byId("transcript").replaceChildren(...transcript(chat, words));
  drawCurve();
  dispatchEvent(new Event("chosen"));
}

function show() {
  const state = choices();
  const wanted = chats[Number.parseInt(state.get("chat"))];
  state.delete("chat");
  if (listedFor !== String(state)) showList(state);
  listedFor = String(state);
  showChat(listed.includes(wanted) ? wanted : listed[0], searchedWords(state));
}

function listen() {
  let typing;
  byId("search").oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => choose({ search: byId("search").value, chat: "" }, "replaceState"), TYPING_MILLISECONDS);
  };
  byId("sort").onchange = () => choose({ sort: byId("sort").value, chat: "" });
  byId("only-alerts").onchange = () => choose({ alerts: byId("only-alerts").checked ? "1" : "", chat: "" });
  byId("list").onclick = (event) => {
    const row = event.target.closest("button");
    if (!row) return;
    choose({ chat: row.value });
    byId("chat").scrollIntoView({ block: "start" });
  };
  byId("list").onkeydown = (event) => {
    const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
    if (!next || event.target === byId("list")) return;
    event.preventDefault();
    next.focus();
    choose({ chat: next.value }, "replaceState");
  };
  addEventListener("popstate", show);
  new ResizeObserver(drawCurve).observe(byId("curve"));
}

chats.forEach((chat, rank) => (chat.rank = rank));
byId("sort").append(...Object.entries(ORDERS).map(([name, [label]]) => new Option(label, name)));
if (columns.length) {
  const cards = columns.map(columnCard);
  byId("breakdown").append(...cards.slice(0, OPEN_COLUMNS));
  byId("more-columns").lastChild.append(...cards.slice(OPEN_COLUMNS));
  byId("more-columns").hidden = cards.length <= OPEN_COLUMNS;
}
listen();
show();
