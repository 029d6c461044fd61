// The panels that show what lay behind the last reply. A panel with nothing to show is hidden.
// `element`, `Plot`, `rangeOf` and `byMessage` come from the scripts that the page shares with the reports.
const LEAST_MESSAGES = 10; // The chart has room for so many from the start, so that its first points do not jump.
const SHOWN_EVENTS = 4;

const find = (selector) => document.querySelector(selector);

// Return the value after each message: the forecast, or the progression for a model that has no forecast.
export const valuesOf = (turn) => (turn?.forecast.length ? turn.forecast : (turn?.progression ?? []));

export const measureOf = (scale) => (scale.label ? "forecast" : "progression");

export function written(value, scale, leastDecimals = scale.decimals) {
  const style = scale.percent ? "percent" : "decimal";
  const digits = { minimumFractionDigits: leastDecimals, maximumFractionDigits: scale.decimals };
  return value.toLocaleString("en", { style, signDisplay: "negative", ...digits });
}

// Mark one message and its point on the chart, or none.
export function point(number) {
  for (const marked of document.querySelectorAll("[data-number]")) {
    marked.classList.toggle("pointed", marked.dataset.number === String(number));
  }
}

function drawCurve(values, firstShown, scale, onChoose) {
  const pairs = values.map((value, index) => [index + 1, value]).slice(firstShown - 1);
  const [lowest, highest] = rangeOf([...scale.range, ...pairs.map(([, value]) => value)]);
  const x = byMessage(firstShown, Math.max(values.length, LEAST_MESSAGES));
  const plot = new Plot(find("#curve"), x, { range: [lowest, highest], text: (value) => written(value, scale, 0) });
  plot.level("usual", scale.usual, `- - an average chat: ${written(scale.usual, scale)}`);
  plot.line("curve", pairs);
  for (const [number, value] of pairs) {
    const dot = plot.dot("point", number, value, pairs.length > 40 ? 2.5 : 4.5);
    dot.dataset.number = number;
    dot.append(plot.add("title", "", {}, `Message ${number}: ${written(value, scale)}`));
    dot.onpointerenter = () => point(number);
    dot.onclick = () => onChoose(number);
  }
}

function showForecast(turn, firstShown, scale, onChoose) {
  const values = valuesOf(turn);
  find("#forecast-title").textContent = scale.label ? "Forecast" : "Progression";
  find("#latest").textContent = values.length ? written(values.at(-1), scale) : "";
  find("#forecast-note").textContent = scale.label
    ? `After each numbered message, ${scale.label}. The axis spans all the outcomes seen in training.`
    : "How well the conversation is going after each numbered message. Higher is better, and 0 is average.";
  drawCurve(values, firstShown, scale, onChoose);
}

function showFacts(section, facts) {
  const known = facts.filter(([, text]) => text);
  find(section).hidden = !known.length;
  find(`${section} dl`).replaceChildren(...known.flatMap(([name, text]) => [element("dt", "", name), element("dd", "", text)]));
}

function showPlan(turn) {
  const acts = (turn?.plan?.acts ?? []).map(({ act, parameters }, index) => {
    const content = Object.values(parameters ?? {}).join("; ");
    return [`Step ${index + 1}`, act.replaceAll("_", " ") + (content && `: ${content}`)];
  });
  const guarded = [["Safety", "The message may signal danger, so a fixed pointer to help was sent. No model wrote it."]];
  showFacts("#plan", turn?.safety ? guarded : [["Reading", turn?.analysis], ["Aim", turn?.local_goal], ...acts]);
}

function showMemory(memory) {
  const felt = ({ event, emotion, intensity }) => `${event} → ${emotion}${intensity ? ` (${intensity} of 5)` : ""}`;
  const events = (memory?.states ?? []).slice(-SHOWN_EVENTS).map(felt).join("\n");
  showFacts("#memory", [["Profile", memory?.profile], ["Events", events], ["Agenda", memory?.agenda], ["Recalled", memory?.recalled]]);
}

function showCandidates(candidates, { scale, has_rollouts }) {
  find("#candidates").hidden = candidates.length < 2;
  if (candidates.length < 2) return;
  const when = has_rollouts ? "over simulated continuations" : "right after it";
  find("#candidates .note").textContent = `The replies that the agent weighed, each with the ${measureOf(scale)} ${when}. The highest was sent.`;
  const row = ({ score, text }, rank) =>
    element("li", rank ? "" : "chosen", "", element("b", "", written(score, scale)), element("span", "", text));
  find("#candidates ol").replaceChildren(...candidates.map(row));
}

function drawMap({ points, acceptability }, path) {
  const axis = (index) => ({ range: rangeOf(points.map((place) => place[index])), text: () => "", title: "" });
  const plot = new Plot(find("#dots"), axis(0), axis(1));
  plot.svg.setAttribute("aria-label", "A map of the training dialogues");
  const reach = Math.max(...acceptability.map(Math.abs)) / 2 || 1;
  points.forEach(([x, y], index) => {
    const dot = plot.dot(acceptability[index] < 0 ? "bad" : "good", x, y, 3);
    dot.setAttribute("opacity", 0.15 + 0.6 * Math.min(1, Math.abs(acceptability[index]) / reach));
  });
  if (!path.length) return;
  plot.line("path", path);
  const [x, y] = path.at(-1);
  plot.dot("now", x, y, 5);
  plot.add("text", "now", { x: plot.x(x), y: plot.y(y) - 10 }, "now");
}

// `onChoose` is called with a message's number when its point is clicked.
export function showDetails(turn, firstShown, settings, onChoose) {
  showPlan(turn);
  showMemory(turn?.memory);
  showCandidates(turn?.candidates ?? [], settings);
  find("#forecast").hidden = !settings.scale;
  find("#map").hidden = !settings.map;
  const isEmpty = !find("#details section:not([hidden])");
  find("#details").hidden = isEmpty;
  find("#views [data-view=details]").hidden = isEmpty;
  if (!find("#details").clientWidth) return; // On a narrow screen, the charts are drawn when their view opens.
  if (settings.scale) showForecast(turn, firstShown, settings.scale, onChoose);
  if (settings.map) drawMap(settings.map, turn?.path ?? []);
}
