// The form of one query.

import { element, make } from "../common/dom.js";
import { locates, percent } from "../common/words.js";

const TYPING_PAUSE_MS = 600;
const SCHEMA = {
  type: "object",
  properties: { main_object: { type: "string", maxLength: 40 } },
  required: ["main_object"],
  additionalProperties: false,
};
// Each has been tried with the default model. The first of a kind is where that kind begins.
const STARTERS = {
  "What is this?": { kind: "ask", prompt: "What is in this image?" },
  "A person?": { kind: "yes_no", prompt: "Is there a person in this image?" },
  "A bottle?": { kind: "yes_no", prompt: "Is there a bottle in this image?" },
  "Indoors?": {
    kind: "choice",
    prompt: "Was this picture taken indoors or outdoors? Answer briefly.",
    choices: ["indoors", "outdoors"],
  },
  "Find people": { kind: "detect", prompt: "person" },
};
const BEGINNINGS = [
  ...Object.values(STARTERS),
  { kind: "point", prompt: "person" },
  { kind: "json", prompt: "Describe this image in JSON.", schema: SCHEMA },
];
const NUMBERS = ["max_fps", "max_tokens", "frames", "span_s"];
const RULE_NUMBERS = ["min_count", "for_s", "clear_s", "cooldown_s"];
const EDGES = { x_min: 0, y_min: 0, x_max: 1, y_max: 1 };

export class Editor {
  #form = element("query");
  #fields = this.#form.elements;
  #query = {}; // as it was given, with what the form has no field for
  #prompts = {};
  #typing;
  #onEdit;

  /** `onEdit(isSubmitted)` is called after each change, or each pause in typing. */
  constructor(onEdit) {
    this.#onEdit = onEdit;
    this.#form.addEventListener("input", ({ target }) => {
      if (target.name === "kind") this.#beginKind();
      this.#showFieldsOfKind();
      this.#edited(["radio", "checkbox", "select-one"].includes(target.type) ? 0 : TYPING_PAUSE_MS);
    });
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      clearTimeout(this.#typing);
      onEdit(true);
    });
    this.#form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
    for (const [textContent, starter] of Object.entries(STARTERS)) {
      const onclick = () => {
        this.show({ id: this.#query.id, ...starter });
        this.#edited(0);
      };
      element("starters").append(make("button", { type: "button", className: "chip", textContent, onclick }));
    }
  }

  get isValid() {
    return [...this.#fields].every((field) => !field.willValidate || field.validity.valid);
  }

  /** The probability of yes at which the rule turns. */
  get threshold() {
    const { threshold, alert, when } = this.#fields;
    return alert.checked && when.value === "false" ? 1 - threshold.value : Number(threshold.value);
  }

  get crop() {
    const edges = Object.entries(EDGES).map(([edge, whole]) => [edge, this.#number(edge) ?? whole]);
    return edges.some(([edge, value]) => value !== EDGES[edge]) ? Object.fromEntries(edges) : undefined;
  }

  set crop(crop) {
    this.#showCrop(crop);
    this.#edited(0);
  }

  focus() {
    this.#fields.question.select();
  }

  show(query) {
    clearTimeout(this.#typing);
    const fields = this.#fields;
    const rule = query.alert ?? {};
    this.#query = query;
    this.#prompts = {};
    fields.kind.value = this.kind = query.kind;
    fields.question.value = query.prompt ?? "";
    fields.choices.value = query.choices?.join("\n") ?? "";
    fields.schema.value = query.schema ? JSON.stringify(query.schema, null, 1) : "";
    fields.alert.checked = Boolean(query.alert);
    fields.when.value = String(rule.equals !== false);
    fields.equals.value = { string: rule.equals, object: JSON.stringify(rule.equals) }[typeof rule.equals] ?? "";
    fields.threshold.value = rule.min_probability ?? 0.5;
    fields.describe.checked = Boolean(rule.describe);
    for (const name of NUMBERS) fields[name].value = query[name] ?? "";
    for (const name of RULE_NUMBERS) fields[name].value = rule[name] ?? "";
    this.#showCrop(query.crop);
    this.#showFieldsOfKind();
  }

  /** Throws for text that should be JSON and is not. */
  read() {
    const fields = this.#fields;
    const kind = fields.kind.value;
    const given = this.#query.kind === kind ? this.#query : {};
    const query = { ...given, id: this.#query.id, kind, crop: this.crop, alert: undefined };
    if (kind !== "caption") query.prompt = fields.question.value.trim();
    if (kind === "choice") query.choices = fields.choices.value.split("\n").map((line) => line.trim()).filter(Boolean);
    if (kind === "json") query.schema = parsed(fields.schema.value, "The schema");
    for (const name of NUMBERS) query[name] = this.#number(name);
    if (!fields.alert.checked) return query;

    query.alert = { ...given.alert, describe: fields.describe.checked };
    if (kind === "json") query.alert.equals = parsed(fields.equals.value, "The alert's value");
    else query.alert.equals = fields.when.disabled ? fields.equals.value : fields.when.value === "true";
    if (!fields.threshold.disabled) query.alert.min_probability = Number(fields.threshold.value);
    for (const name of RULE_NUMBERS) query.alert[name] = this.#number(name);
    return query;
  }

  #number(name) {
    const { value, disabled } = this.#fields[name];
    return value === "" || disabled ? undefined : Number(value);
  }

  #edited(pauseMs) {
    clearTimeout(this.#typing);
    if (pauseMs) this.#typing = setTimeout(() => this.#onEdit(false), pauseMs);
    else this.#onEdit(false);
  }

  #showCrop(crop) {
    for (const edge in EDGES) this.#fields[edge].value = crop ? Number(crop[edge].toFixed(5)) : "";
  }

  /** Words that the user typed are carried over to a kind that takes the same sort. */
  #beginKind() {
    const { kind, question, choices, schema } = this.#fields;
    const beginning = BEGINNINGS.find((each) => each.kind === kind.value) ?? {};
    const isOwn = question.value && !BEGINNINGS.some(({ prompt }) => prompt === question.value);
    const carried = isOwn && locates(this) === locates({ kind: kind.value }) ? question.value : undefined;
    this.#prompts[this.kind] = question.value;
    question.value = carried ?? this.#prompts[kind.value] ?? beginning.prompt ?? "";
    choices.value ||= beginning.choices?.join("\n") ?? "";
    schema.value ||= beginning.schema ? JSON.stringify(beginning.schema, null, 1) : "";
    this.kind = kind.value;
  }

  #showFieldsOfKind() {
    const { kind, alert, question, threshold, equals } = this.#fields;
    element("rule").hidden = !alert.checked;
    for (const part of this.#form.querySelectorAll("[data-kinds]")) part.hidden = !part.dataset.kinds.split(" ").includes(kind.value);
    for (const field of this.#form.querySelectorAll("input, select, textarea")) field.disabled = Boolean(field.closest("#query [hidden]"));
    question.placeholder = locates(this) ? "Name an object" : "Ask about the picture";
    equals.placeholder = kind.value === "json" ? '{"main_object": "cat"}' : "The answer that sets it off";
    element("threshold-value").textContent = percent(threshold.value);
  }
}

function parsed(text, what) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${what} is not JSON: ${error.message}`);
  }
}
