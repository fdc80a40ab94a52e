// Rewords the service's errors, which are written for programmers, for someone who is looking at a form.

import { setText } from "../common/dom.js";
import { questionText } from "../common/words.js";
import { contact } from "./http.js";

const REWORDED = [
  [/^(?:queries\[\d+\]\.?)?[\w.[\]]*: /, ""], // the path of the field at fault
  [/^characters of the query .*: ([\d,]+) is over the limit of ([\d,]+)/, "This has $1 characters, and the limit is $2"],
  [/^(?:(.*) of the query .*|(.*)): ([\d,]+) is over the limit of ([\d,]+)/, "Too many $1$2: $3, and the limit is $4"],
  [/^Too many max_tokens/, "Too many tokens"],
  [/^Input should be/, "This must be"],
  [/^String should have/, "This must have"],
  [/^equals must be/, "This must be"],
  [/^for the kind 'json', equals maps.*/, 'Name the fields and the values that set it off, such as {"main_object": "cat"}'],
  [/^before_s and after_s.*/, "A clip needs some time before or after the start"],
  [/^span_s needs frames.*/, "Give the number of frames to spread over this time"],
  [/^the schema cannot be used: Unimplemented keys: \[(.*?)\]; /, "An answer cannot be held to $1. Instead, "],
  [/^the `\w+` of the query .* in a circle/, "These questions would wait for each other"],
  [/^each shows the model.*/, "A question about each object takes no crop and no earlier frames"],
  [/^the query '[\w-]*': /, ""], // the page never shows a question's id
  [/ask it in a query of the kind 'choice' or 'ask'/, "make it a Choice or an Ask"],
  [/^the source's URL is ambiguous.*/, "This address can be read in two ways. Put the login in its own fields, and write any other @ as %40"],
  [/^(?:the|a) source's URL/, "The address"],
];
const DEPENDENCY = /the `\w+` of the query '(.*?)' names '(.*?)', (?:which the stream|whose kind)/;
const NEW_HOST = "The host has changed. Type the password again, and the real value in place of each ***, or tick “Remove the stored login”.";
/** Rewordings that apply whatever the error's code is. */
const ALWAYS_REWORDED = [
  [/^there is no stream '.*/, "This camera has been removed, or has stopped sending"],
  [/^the stream '.*' has been removed.*/, "This camera has been removed"],
  [/(connection to the model's server failed) \(.*\)/, "$1"], // the library's own words are under "Speed and model"
];

/** Returns an error or an error event as a whole sentence. `queryOf(id)` lets it name questions by their words. */
export function plainly({ message, code, param }, queryOf = () => undefined) {
  if (code === "bad_source" && param === "password" && /host/.test(message)) return NEW_HOST;
  const [dependent, needed] = message.match(DEPENDENCY)?.slice(1).map(queryOf) ?? [];
  if (dependent && needed) return `“${questionText(dependent)}” depends on “${questionText(needed)}”. Change that first.`;
  if (DEPENDENCY.test(message)) return "A question depends on another that is not running, or is of the wrong kind.";
  const aboutInput = code === "limit_exceeded" ? REWORDED.slice(1) : /^(bad_|limit_)/.test(code) ? REWORDED : [];
  const text = [...aboutInput, ...ALWAYS_REWORDED].reduce((words, [pattern, by]) => words.replace(pattern, by), message);
  return text.replace(/^[a-z]/, (first) => first.toUpperCase()).replace(/[\w)"'’]$/, "$&.");
}

/** Shows a failed action's outcome and error, or clears the text. A "no contact" error is removed once the service answers again. */
export function showFailure(node, error, outcome) {
  const text = error ? `${outcome} ${plainly(error)}` : "";
  setText(node, text);
  if (error?.isTemporary && !error.code) contact.addEventListener("reply", () => node.textContent === text && setText(node, outcome), { once: true });
}
