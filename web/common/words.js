// Turns answers and times into the words that the page shows.

export const percent = (share) => `${Math.round(100 * share)}%`;
export const locates = ({ kind }) => kind === "detect" || kind === "point";

export function duration(ms) {
  if (ms < 1000) return `${ms < 10 ? ms.toFixed(1) : Math.round(ms)} ms`;
  if (ms < 60e3) return `${(ms / 1000).toFixed(ms < 10e3 ? 1 : 0)} s`;
  return ms < 3600e3 ? `${Math.round(ms / 60e3)} min` : `${(ms / 3600e3).toFixed(1)} h`;
}

export const age = (ms) => `${ms < 1000 ? `${(Math.max(ms, 0) / 1000).toFixed(1)} s` : duration(ms)} old`;

export function questionText(query) {
  return locates(query) ? `Find: ${query.prompt}` : (query.prompt ?? "Caption");
}

export function answerText({ kind, value, probability, finish }) {
  if (kind === "yes_no") return `${value ? "Yes" : "No"} (${percent(value ? probability : 1 - probability)})`;
  if (kind === "choice") return `${value} (${percent(probability)})`;
  if (kind === "json") return value === null ? "Cut off: allow more tokens" : JSON.stringify(value);
  if (locates({ kind })) return `Found: ${value.length || "none"}`;
  return finish === "length" ? `${value}…` : value;
}

/** Returns what the model did for a result. A detector reports no work. */
export function costText({ work, reused }) {
  if (reused) return "Repeated: the change gate saw no change";
  if (!work) return "";
  if (!work.patches && !work.tokens) return "Free: the scene has not changed";
  const count = (number, one, many) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
  return `Cost: ${count(work.patches, "patch", "patches")} of the picture, ${count(work.tokens, "token", "tokens")} of the prompt`;
}

/** Returns an id made from a name or a question: "Is there a package at the door?" gives "package-at-the-door". */
export function idFrom(text, taken = []) {
  const words = text.toLowerCase().replace(/^(is|are) there( an?| any)? | in (this|the) image/g, "");
  const plain = words.normalize("NFKD").replace(/\p{M}/gu, "").match(/\w+/g)?.join("-").slice(0, 40) ?? "unnamed";
  let id = plain;
  for (let number = 2; taken.includes(id); number++) id = `${plain}-${number}`;
  return id;
}
