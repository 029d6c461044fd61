// What the report of an evaluation has beside its chats: two charts of the forecasts' quality, and the maps.
const zip = (first, second) => first.map((value, index) => [value, second[index]]);

function drawSkill({ messages, model, baseline }) {
  const range = rangeOf([0, 0.2, ...model, ...baseline].filter((value) => value !== null));
  const plot = new Plot(byId("skill"), byMessage(messages[0], messages.at(-1)), { range, text: numbers({}) });
  plot.level("ideal", 0);
  plot.line("baseline", zip(messages, baseline));
  plot.line("model", zip(messages, model));
}

function drawCalibration({ forecast, outcome }) {
  const axis = { range: scale.percent ? [0, 1] : rangeOf([...forecast, ...outcome]), text: asTick, title: "forecast" };
  const plot = new Plot(byId("calibration"), axis, axis);
  plot.line("ideal", zip(axis.range, axis.range));
  plot.line("model", zip(forecast, outcome));
  for (const [x, y] of zip(forecast, outcome)) plot.dot("point", x, y, 4);
}

// The maps are slow to draw, so they follow the chosen chat only while they are in view or being printed.
let mapsInView = false;
let mapped;
function drawMaps() {
  if (!chosen || mapped === chosen) return;
  mapped = chosen;
  for (const size of [2, 3]) drawMap(`map-${size}`, content.map, [{ ...chosen, name: chosen.id }], size);
}

if (content.skill) new ResizeObserver(() => drawSkill(content.skill)).observe(byId("skill"));
if (content.calibration) new ResizeObserver(() => drawCalibration(content.calibration)).observe(byId("calibration"));
if (content.weights.length) drawWeights("weights", content.weights);
addEventListener("beforeprint", drawMaps);
addEventListener("chosen", () => mapsInView && drawMaps());
new IntersectionObserver((changes) => {
  mapsInView = changes.at(-1).isIntersecting;
  if (mapsInView) drawMaps();
}).observe(byId("maps"));
