// Teaching in the live view: the verdict on the selected question's answer, its examples, and what to label next.

import { element, setText } from "../common/dom.js";
import { count, takesExamples } from "../common/words.js";
import { plainly, showFailure } from "../service/errors.js";
import { Examples, progressText, valuesOf } from "./examples.js";
import { exampleItem, Gallery, suggestionItem } from "./gallery.js";
import { shownAnswer, Verdict } from "./verdict.js";

const POLL_MS = 3000;

export class Teaching {
  #verdict = new Verdict(() => this.#load());
  #gallery = new Gallery(element("examples"), ({ id, number, right, used }) => `${id} ${number} ${right} ${used}`);
  #suggestions = new Gallery(element("suggestions"), ({ frame, time }) => `${frame} ${time}`);
  /** The question that is shown, as `{question, stream, wording, examples, listed, isCutOff, isOffered}`, or null. */
  #topic = null;
  #requests = 0;
  #nextLoadAt = 0;

  constructor() {
    element("judging").prepend(this.#verdict.element);
    element("clear-examples").addEventListener("click", () => this.#clear());
    element("delete-unused").addEventListener("click", () => this.#settleUnused((examples) => examples.removeUnused()));
    element("keep-unused").addEventListener("click", () => this.#settleUnused((examples) => examples.keepUnused()));
  }

  /** Shows the list's selected question. It is called for every answer, and asks the service only now and then. */
  show(list, isLive, models) {
    const { selected: question, streamId: stream } = list;
    const isTeachable = Boolean(stream) && takesExamples(question.accepted);
    const topic = this.#topic;
    if (!isTeachable) this.#setTopic(null);
    else if (topic?.question !== question || topic.stream !== stream || topic.wording !== question.wording) {
      this.#setTopic({ question, stream, wording: question.wording, examples: new Examples(stream, question.id) });
    }
    const isOffered = isTeachable && models.canBeTaught(question.accepted);
    if (this.#topic) this.#topic.isOffered = isOffered;
    this.#verdict.show(isOffered ? shownAnswer(stream, question.accepted, question.answer, isLive) : null);
    if (isTeachable && performance.now() > this.#nextLoadAt) this.#load();
  }

  #setTopic(topic) {
    if (topic === this.#topic) return;
    [this.#topic, this.#nextLoadAt] = [topic, 0];
    setText(element("teaching-error"), "");
    this.#draw();
  }

  async #load() {
    const [topic, number] = [this.#topic, ++this.#requests];
    if (!topic) return;
    this.#nextLoadAt = Infinity;
    const listed = await topic.examples.list().catch(() => null);
    if (topic !== this.#topic || number !== this.#requests) return;
    this.#nextLoadAt = performance.now() + (listed ? POLL_MS : POLL_MS / 3);
    [topic.listed, topic.isCutOff] = [listed ?? topic.listed, !listed];
    this.#draw();
  }

  #draw() {
    const { listed, question, isCutOff, isOffered } = this.#topic ?? {};
    const { examples = [], suggestions = [], warnings = [], unavailable } = listed ?? {};
    const progress = listed && (unavailable ? plainly({ message: unavailable }) : isOffered && progressText(listed));
    setText(element("teaching-progress"), progress ? (isCutOff ? "Was: " : "") + progress : "");
    setText(element("teaching-warnings"), warnings.map((message) => plainly({ message })).join(" "));
    const unused = examples.filter(({ used }) => used === false);
    element("unused").hidden = !unused.length;
    setText(element("unused-text"), unused.length ? unusedText(unused) : "");
    element("clear-examples").hidden = examples.every(({ fixed }) => fixed);
    const numbered = examples.map((example, at) => ({ ...example, number: at + 1 })); // warnings go by these numbers
    this.#gallery.show(numbered, (example) => exampleItem(example, () => this.#remove(example.id)));
    // A frame must not be swapped for another under the pointer.
    const isBeingLabelled = listed && element("suggestions").matches(":hover, :focus-within");
    if (!isBeingLabelled) this.#showSuggestions(suggestions, question?.accepted);
    element("teaching").hidden = !examples.length && element("suggestions").hidden && !element("teaching-error").textContent;
  }

  #showSuggestions(suggestions, query) {
    this.#suggestions.show(suggestions, (each) => {
      const item = suggestionItem(each, query, valuesOf(query), (value) => this.#label(item, each.frame, value));
      return item;
    });
    element("suggestions-title").hidden = !suggestions.length;
  }

  /** Keeps or deletes the examples of other words. */
  #settleUnused(work) {
    element("judging").focus({ preventScroll: true }); // the button is about to go
    return this.#change(work);
  }

  #clear() {
    if (confirm("Remove this question's examples? That cannot be undone.")) this.#remove();
  }

  /** Removes one example, or without an id all of them. */
  #remove(id) {
    const isOneOfMany = this.#topic.listed.examples.length > 1 && id && element("teaching").matches(":focus-within");
    element(isOneOfMany ? "teaching-title" : "judging").focus({ preventScroll: true }); // the button is about to go
    return this.#change((examples) => examples.remove(id));
  }

  /** The item stays in its place until the pointer has left, so that a second click labels no other frame. */
  async #label(item, frame, value) {
    element("teaching-title").focus({ preventScroll: true });
    item.inert = true;
    item.inert = await this.#change((examples) => examples.add(value, { frame }));
  }

  /** Changes the examples and shows the error, if any. Returns whether it worked. */
  async #change(work) {
    const topic = this.#topic;
    const error = await work(topic.examples).then(() => null, (failure) => failure);
    if (topic === this.#topic) showFailure(element("teaching-error"), error, error?.status ? "Nothing was changed." : "The change may not have been made.");
    this.#load();
    return !error;
  }
}

function unusedText(examples) {
  const wordings = new Intl.ListFormat("en").format(new Set(examples.map(({ prompt }) => `“${prompt}”`)));
  return `Not used: ${count(examples.length, "example")} given for other words, ${wordings}. Keep them only if this question means the same.`;
}
