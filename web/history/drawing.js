// Draws a summary of a question's answers: two charts, and their numbers as tables.

import { element, make, setText } from "../common/dom.js";
import { duration, percent } from "../common/words.js";
import { hourlyCounts, namedStates } from "./series.js";

const LEAST_SHARE = 0.08; // a visit of seconds would not show in a bar of an hour

export function drawSummary(summary, query, period) {
  const states = namedStates(summary, query);
  for (const axis of document.querySelectorAll("#history .axis")) axis.replaceChildren(...period.ticks.map((tick) => make("span", {}, tick)));
  drawStates(summary.buckets, states, period);
  drawHours(summary, hourlyCounts(summary, states), period);
}

function drawStates(buckets, states, period) {
  // "No" and "none" go on top, so that what was seen rises from the axis.
  const order = [...states.keys()].sort((one, other) => isNothing(states[one]) - isNothing(states[other]));
  const bars = buckets.map(({ start, end, seconds }) => {
    const whole = sum(seconds);
    const shares = order.map((at) => seconds[at] && Math.max(seconds[at] / whole, LEAST_SHARE));
    return { start, end, heights: shares.map((share) => share && share / sum(shares)) };
  });
  drawBars(element("history-states"), bars, order.map((at) => states[at]), period, 0);
  const total = sum(states.map(({ seconds }) => seconds));
  const rows = states.map((state) => tableRow(labelOf(state), duration(1000 * state.seconds), shareText(state.seconds / total), state.times));
  element("history-totals").replaceChildren(...rows);
}

function drawHours({ hours, crossings }, { title, series }, period) {
  const numbers = hours.map((hour) => series.map(({ of }) => of(hour)));
  const most = Math.max(0, ...numbers.map(sum));
  const bars = hours.map(({ start, end }, at) => ({ start, end, heights: numbers[at].map((number) => number / most) }));
  element("history-hourly").hidden = most === 0 || (period.span === "hour" && !crossings); // which only this chart has
  drawBars(element("history-hours"), bars, series, period, 0.15);
  setText(element("history-hours-title"), title);
  setText(element("history-most"), `highest: ${most.toLocaleString("en")}`);
  const heads = ["Hour", ...series.map(labelOf)].map((label) => make("th", { scope: "col" }, label));
  element("history-hour-names").replaceChildren(...heads);
  const rows = hours.map(({ start }, at) => sum(numbers[at]) > 0 && tableRow(period.hourText(start), ...numbers[at]));
  element("history-hour-rows").replaceChildren(...rows.filter(Boolean));
}

/** Stacks each bar's `heights`, which are parallel to `series`. `margin` is the share of a bar's width that stays empty. */
function drawBars(svg, bars, series, period, margin) {
  const outlines = series.map(() => "");
  for (const { start, end, heights } of bars) {
    const [left, width] = [period.place(start), period.place(end) - period.place(start)];
    let bottom = 1;
    heights.forEach((height, at) => {
      if (!height) return;
      outlines[at] += `M${left + (width * margin) / 2} ${bottom}v${-height}h${width * (1 - margin)}v${height}z`;
      bottom -= height;
    });
  }
  const paths = series.map(({ colour }, at) => {
    const path = document.createElementNS(svg.namespaceURI, "path");
    path.setAttribute("d", outlines[at]);
    path.style.fill = colour;
    return path;
  });
  svg.replaceChildren(...paths);
}

function labelOf({ name, colour }) {
  const label = make("span", { className: "legend" }, name);
  label.style.setProperty("--colour", colour);
  return label;
}

const tableRow = (head, ...cells) => make("tr", {}, make("th", { scope: "row" }, head), ...cells.map((cell) => make("td", {}, cell.toLocaleString("en"))));
const shareText = (share) => (share > 0 && share < 0.005 ? "<1%" : percent(share || 0));
const isNothing = ({ value }) => value === false || value === 0;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
