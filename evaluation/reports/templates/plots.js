// Line charts in plain SVG. They are drawn in pixels, so that their text keeps its size on a narrow screen.
const MARGIN = { top: 10, right: 12, bottom: 36, left: 48 };

// Return about `count` round numbers between `low` and `high`, at least `leastStep` apart.
function ticks([low, high], count, leastStep = 0) {
  const rough = Math.max((high - low) / count, leastStep);
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough * 0.999);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step);
}

// Return a range that holds all the values with a little room around them.
function rangeOf(values) {
  const low = values.reduce((least, value) => Math.min(least, value), Infinity);
  const high = values.reduce((most, value) => Math.max(most, value), -Infinity);
  const room = (high - low) / 20 || 0.5;
  return [low - room, high + room];
}

class Plot {
  // `x` and `y` each have a `range` and a function `text` that writes a value. `x` also has a `title`.
  constructor(target, x, y) {
    const { clientWidth: width, clientHeight: height } = target;
    const onto = ([low, high], start, end) => (value) => start + ((value - low) / (high - low)) * (end - start);
    this.range = x.range;
    this.bottom = height - 4;
    this.x = onto(x.range, MARGIN.left, width - MARGIN.right);
    this.y = onto(y.range, height - MARGIN.bottom, MARGIN.top);
    this.svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    this.svg.setAttribute("role", "img");
    this.svg.setAttribute("aria-label", `A chart by ${x.title}`);
    target.replaceChildren(this.svg);

    for (const value of ticks(y.range, 5)) {
      this.level("grid", value);
      this.add("text", "tick end value", { x: MARGIN.left - 6, y: this.y(value) + 4 }, y.text(value));
    }
    for (const value of ticks(x.range, Math.max(2, width / 70), x.leastStep)) {
      this.add("text", "tick", { x: this.x(value), y: height - MARGIN.bottom + 16 }, x.text(value));
    }
    this.add("text", "tick end", { x: width - MARGIN.right, y: this.bottom }, x.title);
  }

  add(tag, className, attributes, text = "") {
    const shape = document.createElementNS(this.svg.namespaceURI, tag);
    for (const [name, value] of Object.entries({ class: className, ...attributes })) shape.setAttribute(name, value);
    shape.textContent = text;
    return this.svg.appendChild(shape);
  }

  // Join [x, y] pairs. A pair whose y is null is passed over.
  line(className, pairs) {
    const points = pairs.filter(([, y]) => y !== null).map(([x, y]) => `${this.x(x)},${this.y(y)}`);
    return this.add("polyline", className, { points: points.join(" ") });
  }

  // Draw a horizontal line. Its label stands below the axis, where no curve can cover it.
  level(className, y, label) {
    this.line(className, this.range.map((x) => [x, y]));
    if (label) this.add("text", `${className} label`, { x: MARGIN.left, y: this.bottom }, label);
  }

  dot(className, x, y, radius) {
    return this.add("circle", className, { cx: this.x(x), cy: this.y(y), r: radius });
  }
}

const byMessage = (first, last) => ({ range: [first - 0.5, last + 0.5], leastStep: 1, text: String, title: "message" });
