// Converts between a query, as the service takes it, and the values of the editor's fields, as they are typed.

const TEXT_KINDS = ["ask", "caption", "yes_no", "choice", "json"];
const KINDS = [...TEXT_KINDS, "detect", "point"];
/** The kinds that take each field. A field that is not listed is for every kind. */
const KINDS_OF = {
  question: KINDS.filter((kind) => kind !== "caption"),
  choices: ["choice"],
  schema: ["json"],
  threshold: ["yes_no", "choice"],
  when: ["yes_no", "detect", "point"],
  equals: ["ask", "caption", "choice", "json"],
  min_count: ["detect", "point"],
  max_tokens: ["ask", "caption", "json"],
  frames: TEXT_KINDS,
  span_s: TEXT_KINDS,
  each: TEXT_KINDS,
  zone: ["detect", "point"],
  ...Object.fromEntries(["track", "line", "anchor", "crossing", "dwell_s"].map((name) => [name, ["detect"]])),
};
const NUMBERS = ["max_fps", "max_tokens", "frames", "span_s"];
const RULE_DEFAULTS = { min_count: 1, for_s: 0, clear_s: 2, cooldown_s: 0, picture_wait_s: 2 };
const CLIP_DEFAULTS = { before_s: 5, after_s: 5 };
const VERIFY_DEFAULTS = { timeout_s: 60, retry_s: 10 };
/** Maps a field to the field that switches it on. */
const SWITCH_OF = {
  describe_prompt: "describe",
  describe_model: "describe",
  verify_prompt: "verify",
  before_s: "clip",
  after_s: "clip",
};
const EDGES = { x_min: 0, y_min: 0, x_max: 1, y_max: 1 };
const FIELD_OF_PARAM = { prompt: "question", min_probability: "threshold", alert: "equals", crop: "x_min", when: "condition" };
const NOT_WITH_CROSSING = ["when", "min_count", "for_s", "clear_s", "gap_s", "dwell_s"];
const NOT_WITH_DWELL = ["when", "min_count", "for_s"];
const NEVER = "never";
const MODES = ["home", "away", "night"];

export const NEW_RULE = { gap_s: 60 };

/** What is wrong with one field. `field` is its name. */
export class FieldError extends Error {
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

export const takes = (kind, field) => (KINDS_OF[field] ?? KINDS).includes(kind);
/** Returns whether a field applies, given the values of the others. */
export function applies(fields, name) {
  const hasLine = takes(fields.kind, "line") && fields.line.trim() !== "";
  if (name in SWITCH_OF) return Boolean(fields[SWITCH_OF[name]]);
  if (name === "crossing") return hasLine;
  if (name === "track") return takes(fields.kind, name) && !hasLine && !dwells(fields); // those imply it
  if (NOT_WITH_DWELL.includes(name) && dwells(fields)) return false;
  return takes(fields.kind, name) && !(hasLine && fields.crossing && NOT_WITH_CROSSING.includes(name));
}

const dwells = (fields) => fields.alert && applies(fields, "dwell_s") && !/^[\s0.,]*$/.test(fields.dwell_s); // 0 is off

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** Returns the name of the field that an error's `param`, such as "alert.for_s", is about. */
export function fieldOf({ param, message }) {
  if (/\bverify\b/.test(param ?? "")) return param.endsWith(".prompt") ? "verify_prompt" : "verify";
  const name = param?.split(".").at(-1).replace(/\[\d+\]/, "") ?? message.match(/^\w+(?= needs)/)?.[0];
  return FIELD_OF_PARAM[name] ?? name;
}

/** Returns the fields for a query. If it has no rule, the rule's fields are taken from `former`, where that is given. */
export function toFields(query, former) {
  const rule = ruleFields(query.alert ?? NEW_RULE);
  const kept = query.alert || !former ? [] : Object.keys(rule).map((name) => [name, former[name] ?? rule[name]]);
  return {
    kind: query.kind,
    question: query.prompt ?? "",
    choices: query.choices?.join("\n") ?? "",
    schema: query.schema ? JSON.stringify(query.schema, null, 1) : "",
    alert: Boolean(query.alert),
    track: Boolean(query.track),
    zone: pointsText(query.zone),
    line: pointsText(query.line),
    anchor: query.anchor === "center" ? "center" : "",
    each: query.each ?? "",
    condition: query.when ?? "",
    model: query.model ?? "",
    ...Object.fromEntries(NUMBERS.map((name) => [name, String(query[name] ?? "")])),
    ...cropFields(query.crop),
    ...rule,
    ...Object.fromEntries(kept),
  };
}

export function cropFields(crop) {
  return Object.fromEntries(Object.keys(EDGES).map((edge) => [edge, crop ? String(Number(crop[edge].toFixed(5))) : ""]));
}

export const pointsText = (points = []) => points.map((point) => point.map((value) => Number(value.toFixed(5))).join(" ")).join(", ");

/** Returns the points of the field "zone" or "line", or undefined if it is empty. Throws a FieldError. */
export function toPoints(fields, name) {
  if (!takes(fields.kind, name) || !fields[name].trim()) return undefined;
  const numbers = fields[name].split(/[\s,;()[\]]+/).filter(Boolean).map(Number);
  if (numbers.length % 2 || !numbers.every(Number.isFinite)) throw new FieldError(name, "Give x and y for each point, such as 0.1 0.5, 0.9 0.5.");
  return numbers.flatMap((x, at) => (at % 2 ? [] : [[x, numbers[at + 1]]]));
}

/** Returns the query, without an id. Keys that the form has no field for are copied from `former`. Throws a FieldError. */
export function toQuery(fields, former) {
  const { kind } = fields;
  const { id, alert, ...given } = former?.kind === kind ? former : {};
  const query = { ...given, kind };
  if (takes(kind, "question")) query.prompt = filled(fields, "question", "Type the question.");
  if (takes(kind, "choices")) query.choices = choicesOf(fields);
  if (takes(kind, "schema")) query.schema = parsed(fields, "schema", "The schema");
  query.alert = fields.alert ? toRule(fields, alert) : undefined;
  for (const name of NUMBERS) query[name] = numberIn(fields, name);
  query.crop = toCrop(fields);
  for (const name of ["zone", "line"]) query[name] = toPoints(fields, name);
  for (const name of ["track", "anchor", "each"]) query[name] = (takes(kind, name) && fields[name]) || undefined;
  query.when = fields.condition || undefined;
  query.model = fields.model || undefined;
  return query;
}

/** Returns the crop, or undefined for the whole frame. Throws a FieldError. */
export function toCrop(fields) {
  const edges = Object.entries(EDGES).map(([edge, whole]) => [edge, numberIn(fields, edge) ?? whole]);
  const crop = Object.fromEntries(edges);
  if (crop.x_min >= crop.x_max) throw new FieldError("x_max", "The right edge must be greater than the left edge.");
  if (crop.y_min >= crop.y_max) throw new FieldError("y_max", "The bottom edge must be greater than the top edge.");
  return edges.some(([edge, value]) => value !== EDGES[edge]) ? crop : undefined;
}

/** Returns the result of `convert`, or undefined if a field is wrong. */
export function unlessWrong(convert) {
  try {
    return convert();
  } catch (error) {
    if (error instanceof FieldError) return undefined;
    throw error;
  }
}

/** Returns whether two queries mean the same, whatever defaults the service has filled in. */
export function isSameQuery(one, other) {
  return Boolean(one && other) && fingerprint(one) === fingerprint(other);
}

function fingerprint(query) {
  const sorted = (object) => Object.entries(object ?? {}).filter(([, value]) => value !== undefined).sort();
  const { alert, ...rest } = unlessWrong(() => toQuery(toFields(query), query)) ?? query;
  const { verify, clip, ...rule } = alert ?? {};
  return JSON.stringify([rest, rule, verify, clip].map(sorted));
}

/** Returns the rule's threshold as a probability of yes. */
export function yesThreshold({ threshold, alert, when }) {
  return alert && when === "false" ? 1 - threshold : Number(threshold);
}

function ruleFields(rule) {
  return {
    when: String(rule.equals !== false),
    equals: { string: rule.equals, object: JSON.stringify(rule.equals) }[typeof rule.equals] ?? "",
    threshold: String(rule.min_probability ?? 0.5),
    describe: Boolean(rule.describe || rule.describe_prompt || rule.describe_model),
    describe_prompt: rule.describe_prompt ?? "",
    describe_model: rule.describe_model ?? "",
    verify: rule.verify?.model ?? "",
    verify_prompt: rule.verify?.prompt ?? "",
    clip: Boolean(rule.clip),
    crossing: rule.crossing ?? "",
    dwell_s: String(rule.dwell_s ?? ""),
    gap_s: rule.gap_s === null ? NEVER : String(rule.gap_s ?? ""),
    during: rule.during?.join("\n") ?? "",
    ...Object.fromEntries(MODES.map((mode) => [`mode_${mode}`, Boolean(rule.modes?.includes(mode))])),
    ...numberFields(rule, RULE_DEFAULTS),
    ...numberFields(rule.clip ?? {}, CLIP_DEFAULTS),
  };
}

/** Returns the form's text for each number in `defaults`. It is empty if the number has its default value. */
function numberFields(numbers, defaults) {
  return Object.fromEntries(Object.entries(defaults).map(([name, usual]) => [name, String(numbers[name] === usual ? "" : (numbers[name] ?? ""))]));
}

function toNumbers(fields, defaults) {
  return Object.fromEntries(Object.entries(defaults).map(([name, usual]) => [name, numberIn(fields, name) ?? usual]));
}

function toRule(fields, former) {
  const rule = { ...former, describe: fields.describe };
  rule.crossing = (applies(fields, "crossing") && fields.crossing) || undefined;
  rule.dwell_s = numberIn(fields, "dwell_s") || undefined;
  if (takes(fields.kind, "when")) rule.equals = fields.when === "true" || Boolean(rule.crossing || rule.dwell_s);
  else if (fields.kind === "json") rule.equals = parsed(fields, "equals", "The alert's value");
  else rule.equals = filled(fields, "equals", "Type the answer that sets the alert off.");
  if (takes(fields.kind, "threshold")) rule.min_probability = Number(fields.threshold);
  const text = (name) => (applies(fields, name) && fields[name].trim()) || undefined;
  [rule.describe_prompt, rule.describe_model] = [text("describe_prompt"), text("describe_model")];
  rule.verify = fields.verify ? { ...VERIFY_DEFAULTS, ...former?.verify, model: fields.verify, prompt: text("verify_prompt") } : undefined;
  rule.clip = fields.clip ? { ...former?.clip, ...toNumbers(fields, CLIP_DEFAULTS) } : undefined;
  rule.gap_s = text("gap_s")?.toLowerCase() === NEVER ? null : numberIn(fields, "gap_s"); // left out, it is the service's default
  [rule.during, rule.modes] = [text("during")?.split(/\s*\n\s*/), modesIn(fields)];
  return { ...rule, ...toNumbers(fields, RULE_DEFAULTS) };
}

/** Returns the ticked modes, or undefined if there are none. */
export function modesIn(fields) {
  const modes = MODES.filter((mode) => fields[`mode_${mode}`]);
  return modes.length ? modes : undefined;
}

function choicesOf(fields) {
  const choices = fields.choices.split("\n").map((line) => line.trim()).filter(Boolean);
  if (choices.length < 2) throw new FieldError("choices", "Give at least two choices, one on each line.");
  return choices;
}

function filled(fields, name, message) {
  if (!fields[name].trim()) throw new FieldError(name, message);
  return fields[name].trim();
}

function numberIn(fields, name) {
  const text = applies(fields, name) ? fields[name].trim() : "";
  const number = Number(text.replace(/,(?!\d{3}$)/, ".")); // "0,5" is a half, but "1,000" is ambiguous
  if (!Number.isFinite(number)) throw new FieldError(name, `“${text}” is not a number.`);
  return text ? number : undefined;
}

function parsed(fields, name, what) {
  const text = filled(fields, name, `${what} is missing.`);
  let value;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new FieldError(name, `${what} is not JSON: ${error.message}`);
  }
  if (isObject(value)) return value;
  throw new FieldError(name, `${what} must be a JSON object, in { and }.`);
}
