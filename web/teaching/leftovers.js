// Lists the examples of questions that no longer run, so that they can be seen and deleted.

import { element, keptParts, make, quietButton, setChildren } from "../common/dom.js";
import { every } from "../common/waiting.js";
import { count } from "../common/words.js";
import { storedOwnQueries } from "../questions/own.js";
import { isOwnStream, ownStreamName } from "../sending/identity.js";
import { cameras, request } from "../service/api.js";
import { showFailure } from "../service/errors.js";
import { Examples } from "./examples.js";
import { exampleItem } from "./gallery.js";

const REFRESH_MS = 10e3;

let items = new Map();

export const followLeftovers = (signal) => every(REFRESH_MS, signal, load);

async function load() {
  const [listed, streams] = await Promise.all([request("examples"), cameras()]).catch(() => []);
  if (!listed) return;
  const own = storedOwnQueries().map(({ id }) => id); // these run again with the webcam
  const left = listed.queries.filter(({ stream, query, running }) => !running && !(isOwnStream(stream) && own.includes(query)));
  const sourceOf = (id) => ownStreamName(id) ?? streams.find((stream) => stream.id === id)?.name ?? id;
  items = keptParts(items, left, JSON.stringify, (each) => itemOf(each, sourceOf(each.stream)));
  setChildren(element("leftover-list"), [...items.values()]);
  element("leftovers").hidden = !left.length;
}

function itemOf({ stream, query, prompt, count: number }, source) {
  const examples = new Examples(stream, query);
  const [gallery, amount] = [make("ul", { className: "gallery" }), count(number, "example")];
  const report = (error, outcome) => showFailure(element("leftover-error"), error, outcome);

  async function remove(id) {
    if (!id && !confirm(`Delete ${amount} of this question? That cannot be undone.\n\n${prompt}`)) return;
    element("leftovers-title").focus({ preventScroll: true });
    report(await examples.remove(id).then(() => null, (error) => error), "They may not have been deleted.");
    await load();
  }

  async function show() {
    const listed = await examples.list().catch((error) => report(error, "The examples cannot be shown."));
    const itemFor = (example, at) => exampleItem({ ...example, used: undefined, number: at + 1 }, () => remove(example.id));
    if (listed) gallery.replaceChildren(...listed.examples.map(itemFor));
  }

  const summary = make("summary", {}, `${prompt} · ${source} · ${amount}`);
  const button = quietButton("Delete", () => remove(), { ariaLabel: `Delete the examples of: ${prompt}` });
  return make("li", {}, make("details", { ontoggle: ({ target }) => target.open && show() }, summary, gallery), button);
}
