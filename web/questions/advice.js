// Finds likely mistakes in queries that the service would accept.

import { isObject } from "./fields.js";

const NAMED_SCHEMAS = ["properties", "patternProperties", "$defs", "definitions"];
const INNER_SCHEMAS = ["items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not"];
const ANNOTATIONS = ["title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"];
const CONSTRAINTS = [
  ...NAMED_SCHEMAS,
  ...INNER_SCHEMAS,
  ...`type enum const required pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength
      maxLength minItems maxItems uniqueItems minProperties maxProperties $ref`.split(/\s+/),
];
const KEYWORDS = [...CONSTRAINTS, ...ANNOTATIONS];
const MOST_OBJECTS = 50; // the service's default for max_objects

/** Returns `{field, message}` for the first doubtful thing in a query, or undefined. */
export function adviceOn(query) {
  const [message] = query.schema ? schemaDoubts(query.schema) : [];
  return message ? { field: "schema", message } : query.alert && ruleDoubt(query);
}

function* schemaDoubts(schema) {
  if (!isObject(schema)) return;
  const keys = Object.keys(schema);
  const unknown = keys.filter((key) => !KEYWORDS.includes(key) && !/^(\$|x-)/.test(key));
  const isExample = unknown.length > 0 && !keys.some((key) => CONSTRAINTS.includes(key) || nearest(key, CONSTRAINTS, 1));
  if (isExample) yield `This looks like an example of the answer, and as a schema it allows anything. Did you mean ${JSON.stringify(schemaFor(schema))}?`;
  for (const key of unknown) yield `“${key}” is not a schema keyword, so it is ignored.${suggestion(key, KEYWORDS) || " A field belongs under “properties”."}`;
  const names = Object.keys(schema.properties ?? {});
  for (const name of [schema.required ?? []].flat()) {
    if (names.length && !names.includes(name)) yield `“${name}” is required, but is not under “properties”.${suggestion(String(name), names)}`;
  }
  const inner = [...NAMED_SCHEMAS.map((key) => Object.values(schema[key] ?? {})), ...INNER_SCHEMAS.map((key) => schema[key])];
  for (const each of inner.flat()) yield* schemaDoubts(each);
}

function schemaFor(example) {
  if (Array.isArray(example)) return { type: "array", items: schemaFor(example[0] ?? "") };
  if (!isObject(example)) return { type: typeOf(example) };
  const properties = Object.fromEntries(Object.entries(example).map(([name, value]) => [name, schemaFor(value)]));
  return { type: "object", properties, required: Object.keys(example), additionalProperties: false };
}

function ruleDoubt({ kind, model, schema, max_objects = MOST_OBJECTS, alert: rule }) {
  const never = (field, why) => ({ field, message: `This alert can never start: ${why}` });
  if (kind === "json") {
    const [why] = mismatches(rule.equals, schema, "the answer");
    return why && never("equals", why);
  }
  if (kind === "ask" || kind === "caption") {
    const message = "The whole answer must be exactly this, which is rare. To alert on something that is seen, use the kind “Yes or no”.";
    return { field: "equals", message };
  }
  if (rule.min_probability === 1) return never("threshold", "the model is never 100% sure. Lower the threshold.");
  if (rule.equals === true && rule.min_count > max_objects) return never("min_count", `at most ${max_objects} objects are reported.`);
  const isEcho = ["yes_no", "choice"].includes(kind) && rule.verify?.model === (model ?? "default") && !rule.verify.prompt;
  return isEcho ? { field: "verify", message: "The same model gets the same question again. Choose another model, or give it other words." } : undefined;
}

/** Yields the reasons why no answer that fits the schema can equal `wanted`. As in the service, a value's JSON text matches too. */
function* mismatches(wanted, schema, what) {
  if (!isObject(schema)) return;
  const matches = (value) => [JSON.stringify(value), JSON.stringify(JSON.stringify(value))].includes(JSON.stringify(wanted));
  const allowed = schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" ? [true, false] : undefined);
  const isNumeric = typeof wanted === "string" && /^-?\d/.test(wanted) && ["integer", "number"].includes(schema.type);
  const isOfType = [schema.type ?? typeOf(wanted)].flat().some((type) => type.replace?.("integer", "number") === typeOf(wanted));
  if (Array.isArray(allowed)) {
    if (!isObject(wanted) && !allowed.some(matches)) yield `${what} is one of ${allowed.map((value) => JSON.stringify(value)).join(", ")}.`;
  } else if (!isOfType && !isNumeric) yield `${what} is of the type ${schema.type}, and ${JSON.stringify(wanted)} is not.`;
  if (!(isObject(wanted) && isObject(schema.properties))) return;
  const names = Object.keys(schema.properties);
  for (const [name, value] of Object.entries(wanted)) {
    if (names.includes(name)) yield* mismatches(value, schema.properties[name], `“${name}”`);
    else yield `the schema has no field “${name}”.${suggestion(name, names) || ` It has ${names.join(", ")}.`}`;
  }
}

const typeOf = (value) => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);

function suggestion(word, known) {
  const meant = nearest(word, known, 2);
  return meant ? ` Did you mean “${meant}”?` : "";
}

/** Returns the known word that is fewest edits away, if that is at most `most`. A short word is allowed fewer. */
function nearest(word, known, most) {
  const edits = known.map((each) => distance(word.toLowerCase(), each.toLowerCase()));
  const fewest = Math.min(...edits);
  return fewest <= Math.min(most, word.length / 2) ? known[edits.indexOf(fewest)] : undefined;
}

/** Returns Levenshtein's edit distance. */
function distance(one, other) {
  let row = Array.from({ length: other.length + 1 }, (_, at) => at);
  for (const letter of one.split("")) {
    const next = [row[0] + 1];
    for (let at = 0; at < other.length; at++) next.push(Math.min(next[at] + 1, row[at + 1] + 1, row[at] + (letter !== other[at])));
    row = next;
  }
  return row.at(-1);
}
