import { make } from "./common.js";

// A card with the present value of each series, and its recent past.
export class LiveChart {
  // A series is [label, a function of a sample]. `ceiling` gives the least top of the axis.
  constructor(title, format, series, ceiling) {
    Object.assign(this, { format, ceiling });
    this.series = series.map(([label, read], i) => {
      const color = ["first", "second"][i];
      const [value, area, line] = [`b.${color}`, `path.area.${color}`, `path.line.${color}`].map(
        (tag) => make(tag),
      );
      return { read, value, area, line, reading: make("span.quiet", value, ` ${label}`) };
    });
    const plot = make("svg.plot", ...this.series.flatMap(({ area, line }) => [area, line]));
    plot.setAttribute("viewBox", "0 0 1000 100");
    plot.setAttribute("preserveAspectRatio", "none");
    this.top = make("span");
    this.span = make("span");
    this.node = make(
      "section.card",
      make("h3", title),
      make("div.readings", ...this.series.map(({ reading }) => reading)),
      make("div.axis", this.top),
      plot,
      make("div.axis", this.span, make("span", "now")),
    );
  }

  draw(samples) {
    const last = samples.at(-1);
    const seconds = Math.max(30, last.time - samples[0].time);
    const values = this.series.flatMap(({ read }) => samples.map((sample) => read(sample) ?? 0));
    const top = Math.max(this.ceiling?.(last) ?? roundUp(Math.max(...values)), ...values);
    this.top.textContent = this.format(top);
    this.span.textContent =
      seconds < 120 ? `${Math.round(seconds)} s ago` : `${Math.round(seconds / 60)} min ago`;
    for (const { read, value, area, line } of this.series) {
      value.textContent = this.format(read(last));
      const runs = [[]]; // A line breaks where nothing was measured.
      for (const sample of samples) {
        const x = 1000 * (1 - (last.time - sample.time) / seconds);
        if (read(sample) === undefined) runs.push([]);
        else runs.at(-1).push([x.toFixed(1), (99 - (98 * read(sample)) / top).toFixed(1)]);
      }
      const drawn = runs.filter((run) => run.length > 0);
      line.setAttribute("d", drawn.map((run) => `M${run.join("L")}h0`).join(""));
      area.setAttribute("d", drawn.map((run) => `M${run[0][0]},100L${run.join("L")}V100`).join(""));
    }
  }
}

function roundUp(value) {
  if (value <= 0) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.5, 2, 3, 5, 7, 10].find((step) => step * power >= value);
}

// A bar is [its count, its tooltip]. The labels are spread evenly below.
export function barChart(bars, labels) {
  const tallest = Math.max(1, ...bars.map(([count]) => count));
  const columns = bars.map(([count, tip]) => {
    const bar = make("div");
    bar.style.height = count > 0 ? `max(1px, ${(100 * count) / tallest}%)` : "0";
    return Object.assign(make("div", bar), { title: tip });
  });
  return [make("div.bars", ...columns), make("div.axis", ...labels.map((l) => make("span", l)))];
}

// One cell for each of the first values: blue above zero and orange below, darker for larger.
export function strip(values) {
  const shown = values.slice(0, 512);
  const largest = Math.max(...shown.map(Math.abs)) || 1;
  const cells = shown.map((value, i) => {
    const cell = make(value < 0 ? "span.second" : "span.first");
    cell.style.opacity = Math.abs(value) / largest;
    return Object.assign(cell, { title: `[${i}] ${value}` });
  });
  return make("span.strip", ...cells);
}
