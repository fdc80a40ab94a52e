// Draws boxes and points over a frame, with their labels.

import { make } from "./dom.js";
import { spreadLabels } from "./labels.js";
import { locates, percent } from "./words.js";

/** Puts an element over a box or a point, in a parent that covers the frame exactly. */
export function place(element, { x, y, x_min = x, y_min = y, x_max = x, y_max = y, anchor }, mirrored) {
  const left = mirrored ? 1 - x_max : x_min;
  const sides = { left, top: y_min, width: x_max - x_min, height: y_max - y_min };
  for (const [side, fraction] of Object.entries(sides)) element.style[side] = `${100 * fraction}%`;
  element.classList.toggle("anchored", Boolean(anchor));
  if (anchor) element.style.setProperty("--anchor", `${(100 * (anchor[1] - y_min)) / sides.height}%`);
}

/**
 * Returns an element for each box and point in the results, positioned by `put`. Add them to the page at once.
 * Those that meet the rule of one of `queries` stand out.
 */
export function marksOf(results, queries, put = place) {
  const marks = results.filter(locates).flatMap(({ query, value }) =>
    (value ?? []).map((found) => {
      const label = make("span", {}, found.score ? `${found.label} ${percent(found.score)}` : found.label);
      const mark = make("div", { className: "x" in found ? "mark point" : "mark box" }, label);
      mark.classList.toggle("alerting", meetsRule(found, value, queries.find(({ id }) => id === query)?.alert));
      put(mark, found);
      return mark;
    }),
  );
  queueMicrotask(() => spreadLabels(marks));
  return marks;
}

/** Returns whether one of an answer's boxes or points meets a rule. Of tracked objects, only `tracks` events can tell. */
function meetsRule(found, value, rule) {
  if (!rule || rule.equals === false || rule.crossing || "id" in found) return false;
  const isSure = ({ score = 1 }) => score >= (rule.min_probability ?? 0);
  return isSure(found) && value.filter(isSure).length >= (rule.min_count ?? 1);
}
