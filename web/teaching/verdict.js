// The buttons with which the user says that an answer is right or wrong, which stores its picture as an example.

import { make, quietButton, setText } from "../common/dom.js";
import { questionText, valueName } from "../common/words.js";
import { plainly } from "../service/errors.js";
import { Examples, progressText, valuesOf } from "./examples.js";

const REACTION_MS = 800; // a click this soon after the answer has changed may be meant for the one before

export class Verdict {
  #right = quietButton("This is right", () => this.#judge(true));
  #wrong = quietButton("This is wrong", () => this.#judge(false));
  #picker = make("div", { className: "row", role: "group", ariaLabel: "The right answer", hidden: true });
  #note = make("p", { className: "question", role: "status" });
  #undo = quietButton("Take it back", null, { hidden: true });
  #link = make("a", { hidden: true }, "See the examples");
  element = make("div", { className: "verdict row", role: "group", hidden: true }, this.#right, this.#wrong, this.#picker, this.#note, this.#undo, this.#link);
  #shown = null;
  #changedAt = -Infinity;
  #isBusy = false;
  #onChange;

  /** `onChange` is for a view that shows the examples. Without it, the buttons say how far teaching is, and link there. */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  /**
   * Takes `{stream, query, value, picture}`, or null to hide the buttons. `picture` is `{frame}` or `{alert}`.
   * `value` is undefined while there is no answer to judge.
   */
  show(shown) {
    if (topicOf(shown) !== topicOf(this.#shown)) {
      [this.#picker.hidden, this.#changedAt] = [true, -Infinity];
      this.#say("");
    } else if (shown && this.#shown.value !== undefined && shown.value !== this.#shown.value) this.#changedAt = performance.now();
    this.#shown = shown;
    this.element.hidden = !shown;
    if (shown) this.element.ariaLabel = `Teach: ${questionText(shown.query)}`;
    this.#right.ariaDisabled = this.#wrong.ariaDisabled = shown?.value === undefined; // unlike `disabled`, it keeps the focus
  }

  #judge(isRight) {
    const seen = this.#shown;
    if (this.#isBusy) return;
    if (seen.value === undefined) return this.#say("There is no present answer to judge.");
    const values = valuesOf(seen.query);
    if (performance.now() - this.#changedAt < REACTION_MS) return this.#ask(seen, values, "The answer has just changed. Which is right?");
    const candidates = values.filter((value) => (value === seen.value) === isRight);
    return candidates.length === 1 ? this.#store(seen, candidates[0]) : this.#ask(seen, candidates, "Which is right?");
  }

  /** The pick is for the picture that was `seen` at the first click. */
  #ask(seen, values, question) {
    const close = () => {
      this.#wrong.focus();
      this.#picker.hidden = true;
    };
    const pick = (value) => () => {
      close();
      this.#store(seen, value);
    };
    const buttons = values.map((value) => quietButton(valueName(value), pick(value), { className: "chip" }));
    this.#picker.replaceChildren(make("span", { className: "question" }, question), ...buttons, quietButton("Cancel", close));
    this.#picker.hidden = false;
    this.#say("");
    buttons[0].focus();
  }

  async #store(seen, value) {
    const examples = new Examples(seen.stream, seen.query.id);
    [this.#isBusy, this.#picker.hidden] = [true, true];
    this.#say("Storing the example…");
    const added = await examples.add(value, seen.picture).catch((error) => error);
    this.#isBusy = false;
    const listed = added instanceof Error || this.#onChange ? null : await examples.list().catch(() => null);
    if (topicOf(seen) !== topicOf(this.#shown)) return;
    if (added instanceof Error) return this.#say(`${added.status ? "Not stored." : "It may not have been stored."} ${plainly(added)}`, true);
    this.#say(`Stored as an example of “${valueName(value)}”. ${listed ? progressText(listed) : ""}`.trim());
    [this.#undo.hidden, this.#undo.onclick] = [false, () => this.#takeBack(examples, added.id)];
    this.#link.href = seen.stream.startsWith("page-") ? "#live" : `#camera/${seen.stream}?query=${seen.query.id}`;
    this.#link.hidden = Boolean(this.#onChange);
    this.#onChange?.();
  }

  async #takeBack(examples, id) {
    const error = await examples.remove(id).catch((failure) => failure);
    if (error instanceof Error) return setText(this.#note, `The example may still be there. ${plainly(error)}`);
    this.#wrong.focus();
    this.#say("The example was removed.");
    this.#onChange?.();
  }

  #say(text, isTrouble = false) {
    setText(this.#note, text);
    this.#note.classList.toggle("trouble", isTrouble);
    this.#undo.hidden = this.#link.hidden = true;
  }
}

/** Returns what `Verdict.show` takes for a question's newest answer. Only one that stands for the present is judged. */
export function shownAnswer(stream, query, answer, isLive) {
  const result = answer?.isCurrent(isLive) ? answer.result : undefined;
  return { stream, query, value: result?.value ?? undefined, picture: { frame: result?.frame } };
}

const topicOf = (shown) => shown && JSON.stringify([shown.stream, shown.query.id, shown.query.prompt, valuesOf(shown.query)]);
