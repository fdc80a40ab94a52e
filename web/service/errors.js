// Rewords the service's errors, which are written for programmers, for someone who is looking at a form.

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
  [/^the `\w+` of the query '(.*?)' names '(.*?)', (?:which the stream|whose kind).*/, "The question “$1” depends on “$2”. Change that first"],
  [/^the `\w+` of the query .* in a circle/, "These questions would wait for each other"],
  [/^each shows the model.*/, "A question about each object takes no crop and no earlier frames"],
  [/^the source's URL/, "The address"],
  [/, or use `password`/, ", or put the password in its own field"],
];

/** Returns an error or an error event as a whole sentence. */
export function plainly({ message, code }) {
  const isAboutInput = /^(bad_|limit_)/.test(code);
  const rules = code === "limit_exceeded" ? REWORDED.slice(1) : REWORDED;
  const text = isAboutInput ? rules.reduce((words, [pattern, by]) => words.replace(pattern, by), message) : message;
  return text.replace(/^[a-z]/, (first) => first.toUpperCase()).replace(/[\w)"'’]$/, "$&.");
}
