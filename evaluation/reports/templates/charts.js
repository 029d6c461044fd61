// Plotly reads some markup in labels, so text from a corpus passes through `plain` first.
const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;");
const INKS = ["#1f2937", "#d97706", "#7c3aed", "#0f766e", "#be185d", "#4d7c0f"];
const SCALE = [[0, "#c2410c"], [0.5, "#e7e5e4"], [1, "#1d4ed8"]];
const signed = (value) => (value < 0 ? "" : "+") + value.toFixed(2);
const SETTINGS = { displayModeBar: false, responsive: true };
const draw = (target, traces, layout) =>
  Plotly.react(target, traces, { margin: { t: 10, r: 10, b: 40, l: 45 }, ...layout }, SETTINGS);

// A 3D map takes the wheel even with `scrollZoom` off, so the event is kept from it. The page then scrolls as usual.
addEventListener("wheel", (event) => event.target.closest?.("#map-3") && event.stopPropagation(), { capture: true });

function drawMap(target, map, tracks, size) {
  const solid = size === 3;
  const at = (points) => ({
    type: solid ? "scatter3d" : "scatter",
    ...Object.fromEntries([..."xyz"].slice(0, size).map((axis, i) => [axis, points.map((point) => point[i])])),
  });
  const reach = Math.max(...map.acceptability.map(Math.abs)) * 0.7;
  const colours = { colorscale: SCALE, cmin: -reach, cmax: reach };
  const bare = { showticklabels: false, zeroline: false, showgrid: solid, title: { text: "" } };
  const legend = { title: { text: "acceptability", side: "right" }, thickness: 10, outlinewidth: 0 };
  const dialogues = {
    ...at(map.points[size]), mode: "markers", showlegend: false, hoverinfo: "text", text: map.acceptability.map(signed),
    marker: { ...colours, color: map.acceptability, size: solid ? 3 : 8, opacity: 0.8, showscale: !solid, colorbar: legend },
  };
  const clusters = {
    ...at(map.centres[size]), mode: "markers+text", name: "cluster value", text: map.values.map(signed),
    textposition: "top center", textfont: { size: 13, weight: 700 }, hoverinfo: "text",
    hovertext: map.sizes.map((count) => `dialogues: ${count}`),
    marker: { ...colours, color: map.values, size: solid ? 7 : 17, symbol: "diamond", line: { color: "#111", width: 1.5 } },
  };
  const paths = tracks.map((track, i) => ({
    ...at(track.path[size]), mode: "lines+markers+text", name: plain(track.name), hoverinfo: "text",
    text: track.curve.map((_, t) => (t === 0 ? "start" : t === track.curve.length - 1 ? "end" : "")),
    textposition: "bottom center", hovertext: track.curve.map((value, t) => `message ${t + 1}: ${signed(value)}`),
    line: { color: INKS[i % INKS.length], width: solid ? 4 : 1.5 }, marker: { size: solid ? 2.5 : 5, color: INKS[i % INKS.length] },
  }));
  draw(target, [dialogues, clusters, ...paths], {
    xaxis: bare, yaxis: bare, scene: { xaxis: bare, yaxis: bare, zaxis: bare }, uirevision: "kept",
    showlegend: !solid, legend: { orientation: "h", y: 0 }, margin: { t: 10, r: 10, b: 10, l: 10 },
  });
}

function drawCurves(target, tracks) {
  const lines = tracks.map((track, i) => ({
    x: track.curve.map((_, t) => t + 1), y: track.curve, name: plain(track.name), mode: "lines+markers",
    line: { color: INKS[i % INKS.length] },
    marker: { size: track.curve.map((_, t) => (track.turns.includes(t) ? 14 : 5)), symbol: track.curve.map((_, t) => (track.turns.includes(t) ? "star" : "circle")) },
  }));
  draw(target, lines, { xaxis: { title: { text: "message" } }, yaxis: { title: { text: "progression" } }, legend: { orientation: "h", y: 1.12 } });
}

function drawWeights(target, weights) {
  const bars = { type: "bar", x: weights.map(([name]) => plain(name)), y: weights.map(([, weight]) => weight) };
  bars.marker = { color: bars.y.map((weight) => SCALE[weight < 0 ? 0 : 2][1]) };
  draw(target, [bars], { xaxis: { type: "category", automargin: true, dtick: 1 } });
}
