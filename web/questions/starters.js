// Questions to begin with. Each has been tried with the default model.

import { locates } from "../common/words.js";

const SCHEMA = {
  type: "object",
  properties: { main_object: { type: "string", maxLength: 40 } },
  required: ["main_object"],
  additionalProperties: false,
};

/** The fields that each starter's button sets. */
export const STARTERS = {
  "What is this?": { kind: "ask", question: "What is in this image?" },
  "A person?": { kind: "yes_no", question: "Is there a person in this image?" },
  "A bottle?": { kind: "yes_no", question: "Is there a bottle in this image?" },
  "Indoors?": {
    kind: "choice",
    question: "Was this picture taken indoors or outdoors? Answer briefly.",
    choices: "indoors\noutdoors",
  },
  "Find people": { kind: "detect", question: "person" },
};
// The first of each kind fills the form when that kind is chosen.
const BEGINNINGS = [
  ...Object.values(STARTERS),
  { kind: "point", question: "person" },
  { kind: "json", question: "Describe this image in JSON.", schema: JSON.stringify(SCHEMA, null, 1) },
];

/** Returns the model to keep when the kind changes. It is reset between text and object kinds, since few models do both. */
export const modelFor = (fields, kind) => (locates(fields) === locates({ kind }) ? fields.model : "");

/** Returns the changes to `fields` for another kind. Typed text is kept if the new kind takes the same sort of text. */
export function changeKind(fields, kind, formerQuestion) {
  const beginning = BEGINNINGS.find((each) => each.kind === kind) ?? {};
  const isTyped = fields.question && !BEGINNINGS.some(({ question }) => question === fields.question);
  const carried = isTyped && locates(fields) === locates({ kind }) ? fields.question : undefined;
  return {
    kind,
    question: carried ?? (formerQuestion || beginning.question) ?? fields.question,
    model: modelFor(fields, kind),
    choices: fields.choices || (beginning.choices ?? ""),
    schema: fields.schema || (beginning.schema ?? ""),
  };
}
