// Names and colours the states of a summary, and chooses what is counted by the hour.

import { valueName } from "../common/words.js";

const COLOURS = ["#14a085", "#4b83e6", "#c86bd6", "#d9534f", "#8a9a1b", "#2aa9cf", "#a9744f"];
const NOTHING = "#6c83a0";
const SPECIAL = {
  other: { name: "Other answers", colour: "#b08fa6" },
  skipped: { name: "Not asked", colour: "#4a525a" },
  gap: { name: "Nothing seen", colour: "#e0a030" },
};

/** Returns the summary's states, each with a `name` and a `colour`. A choice has the same colour on every day. */
export function namedStates({ states }, { choices = [] }) {
  const texts = [...new Set([...choices, ...states.map(({ value }) => value).filter((value) => typeof value === "string")])];
  return states.map((state) => {
    const { type, value } = state;
    const place = typeof value === "string" ? texts.indexOf(value) : value - 1;
    const colour = place < 0 ? NOTHING : COLOURS[place % COLOURS.length];
    return { ...state, ...(SPECIAL[type] ?? { name: type === "count" ? `Found: ${value || "none"}` : valueName(value), colour }) };
  });
}

/** Returns `{title, series}`, where each series has a `name`, a `colour` and `of(hour)`, which gives its number. */
export function hourlyCounts({ crossings }, states) {
  if (crossings) {
    const series = ["in", "out"].map((way, at) => ({ name: `Crossed ${way}`, colour: COLOURS[at], of: (hour) => hour.crossings?.[way] ?? 0 }));
    return { title: "Crossings in each hour", series };
  }
  if (states.some(({ type }) => type === "count")) {
    return { title: "Most at once in each hour", series: [{ name: "Most at once", colour: COLOURS[0], of: (hour) => hour.max ?? 0 }] };
  }
  const counted = states.map((state, at) => ({ ...state, of: (hour) => hour.times[at] })).filter(({ type, value }) => type === "answer" && value !== false);
  const isYesNo = states.some(({ value }) => typeof value === "boolean");
  return { title: isYesNo ? "Times it turned to Yes in each hour" : "Times an answer began in each hour", series: counted };
}
