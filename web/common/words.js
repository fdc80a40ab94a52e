// Turns streams, answers and times into the words that the page shows.

const UNITS = { d: 86400, h: 3600, min: 60, s: 1 };
const STATES = { connecting: "Connecting", live: "Live", offline: "Offline", ended: "Ended", unknown: "No contact" };
// Latin letters that Unicode does not split into a plain letter and an accent.
const SPELLED = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ð: "d", þ: "th", ı: "i" };

export const percent = (share) => `${Math.round(100 * share)}%`;
export const locates = ({ kind }) => kind === "detect" || kind === "point";
/** Returns whether a query is of a sort that examples can correct. */
export const takesExamples = (query) => ["yes_no", "choice"].includes(query?.kind) && !(query.frames > 1);
export const nameOf = (stream) => stream.name ?? stream.id;

/** Returns a length of time in its two largest units, such as "1 min 5 s". */
export function duration(ms) {
  if (ms < 1000) return "under a second";
  const seconds = Math.round(ms / 1000);
  const [[unit, size], [smaller, smallerSize] = []] = Object.entries(UNITS).filter(([, each]) => each <= seconds);
  const rest = Math.floor((seconds % size) / smallerSize);
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${smaller}` : ""}`;
}

/** Returns a measured time, where milliseconds matter. */
export function latency(ms) {
  if (ms < 999.5) return `${ms < 10 ? ms.toFixed(1) : Math.round(ms)} ms`;
  return ms < 10e3 ? `${(ms / 1000).toFixed(1)} s` : duration(ms);
}

export const age = (ms) => `${ms < 10e3 ? `${(Math.max(ms, 0) / 1000).toFixed(1)} s` : duration(ms)} old`;

export function stateText({ state, reason }) {
  return reason ? `${STATES[state]}: ${reason}` : STATES[state];
}

/** Returns what becomes of changes to a camera that the settings file names, or "" for any other. */
export function settingsText({ origin, edited }) {
  if (origin !== "settings") return "";
  const changes = edited ? "It has been changed here. Those changes" : "Changes made here";
  return `This camera is from the settings file. ${changes} are stored, and hold until its entry in that file changes. Hidden areas stay even then, unless the entry has a mask.`;
}

export function questionText(query) {
  return locates(query) ? `Find: ${query.prompt}` : (query.prompt ?? "Caption");
}

export const countsText = (counts) => `in ${counts.in}, out ${counts.out}`;

/** Returns the words for a result or an alert. `each` says that its value lists objects with their answers. */
export function answerText(result, { each } = {}) {
  if (result.finish === "skipped") return "Not asked while its condition is not met";
  if (result.direction) return `#${result.object.id} crossed the line: ${result.direction}`;
  if (result.dwell_s) return `#${result.object.id} has stayed for ${duration(1000 * result.dwell_s)}`;
  if (result.object) return `#${result.object.id}: ${valueText(result)}`;
  if (!each) return valueText(result);
  return result.value.map((found) => `#${found.id}: ${found.frame === null ? "…" : objectAnswerText(result, found)}`).join(", ") || "Nothing to ask about";
}

/** Returns a yes/no's or a choice's value as it is shown. */
export const valueName = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : value);

/** Returns what the model said before its examples corrected it, or "". */
export const untaughtText = ({ kind, taught, untaught }) => (taught && untaught ? valueText({ kind, ...untaught }) : "");

export const timeText = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const objectAnswerText = ({ kind }, { value, probability, unfamiliar }) => (unfamiliar ? "Unfamiliar" : valueText({ kind, value, probability }));

function valueText({ kind, value, probability, finish }) {
  const share = (part) => ((probability ?? null) === null ? "" : ` (${percent(part)})`);
  if (value === null) return kind === "json" ? "Cut off: allow more tokens" : "No answer";
  if (kind === "yes_no") return value ? `Yes${share(probability)}` : `No${share(1 - probability)}`;
  if (kind === "choice") return value + share(probability);
  if (kind === "json") return JSON.stringify(value);
  if (locates({ kind })) return `Found: ${value.length || "none"}`;
  return finish === "length" ? `${value}…` : value;
}

/** Returns what the model did for a result. A detector reports no work. */
export function costText({ work, reused }) {
  if (reused) return "Repeated: the change gate saw no change";
  if (!work) return "";
  if (!work.patches && !work.tokens) return "Free: the scene has not changed";
  return `Cost: ${count(work.patches, "patch", "patches")} of the picture, ${count(work.tokens, "token")} of the prompt`;
}

export const count = (number, one, many = `${one}s`) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;

/** Returns an id that is not taken, from a name or a question: "Is there a package at the door?" gives "package-at-the-door". */
export function idFrom(text, taken, fallback) {
  const words = text.toLowerCase().replace(/^(is|are) there( an?| any)? | in (this|the) image/g, "");
  const latin = words.normalize("NFKD").replace(/\p{M}/gu, "").replace(/./gu, (letter) => SPELLED[letter] ?? letter);
  const plain = latin.match(/\w+/g)?.join("-").slice(0, 40) ?? fallback;
  let id = plain;
  for (let number = 2; taken.includes(id); number++) id = `${plain}-${number}`;
  return id;
}
