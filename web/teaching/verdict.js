// The buttons with which the user says that an answer is right or wrong, which stores its picture as an example.

import { keptParts, make, quietButton, setChildren, setText } from "../common/dom.js";
import { questionText, valueName } from "../common/words.js";
import { localLink } from "../service/api.js";
import { showFailure } from "../service/errors.js";
import { Examples, progressText, valuesOf } from "./examples.js";

const REACTION_MS = 800; // a click this soon after the answer has changed may be meant for the one before
const FRAME_GONE = ["Not stored: the service no longer has the frame that was shown. Judge the next answer.", { isTrouble: true }];

export class Verdict {
  #right = quietButton("This is right", () => this.#judge(true));
  #wrong = quietButton("This is wrong", () => this.#judge(false));
  #objects = make("span", { className: "row" }); // with `each`, a button for each object takes the place of those two
  #objectButtons = new Map();
  #note = make("p", { className: "question", role: "status" });
  #picture = make("img", { alt: "The example's picture", hidden: true });
  #offers = make("div", { className: "row" });
  #reply = make("div", { className: "reply" }, this.#picture, make("div", {}, this.#note, this.#offers));
  element = make("div", { className: "verdict row owner-only", role: "group", hidden: true, tabIndex: -1 }, this.#right, this.#wrong, this.#objects, this.#reply);
  #shown = null;
  #changedAt = -Infinity;
  #isBusy = false;
  #onChange;

  /** `onChange` is for a view that shows the examples. Without it, the buttons say how far teaching is, and link there. */
  constructor(onChange) {
    this.#onChange = onChange;
    this.#say("");
  }

  /**
   * Takes `{stream, query, value, picture}`, or null to hide the buttons. `picture` is `{frame}` or `{alert}`.
   * `value` is undefined while there is no answer to judge. A result with `each` has the ids of its `objects` instead.
   */
  show(shown) {
    if (topicOf(shown) !== topicOf(this.#shown)) {
      this.#changedAt = -Infinity;
      this.#say("");
    } else if (shown && this.#shown.value !== undefined && shown.value !== this.#shown.value) this.#changedAt = performance.now();
    this.#shown = shown;
    this.element.hidden = !shown;
    if (shown) this.element.ariaLabel = `Teach: ${questionText(shown.query)}`;
    this.#updateButtons();
  }

  #updateButtons() {
    const objects = this.#shown?.objects;
    this.#objectButtons = keptParts(this.#objectButtons, objects ?? [], String, (id) => quietButton(`Teach #${id}`, () => this.#judgeObject(id)));
    setChildren(this.#objects, [...this.#objectButtons.values()]);
    this.#objects.hidden = !objects?.length;
    this.#right.hidden = this.#wrong.hidden = Boolean(objects);
    const isOff = this.#isBusy || this.#shown?.value === undefined;
    this.#right.ariaDisabled = this.#wrong.ariaDisabled = isOff; // unlike `disabled`, it keeps the focus
  }

  #judge(isRight) {
    const seen = this.#shown;
    if (seen.value === undefined) return this.#say("There is no present answer to judge.");
    const values = valuesOf(seen.query);
    if (performance.now() - this.#changedAt < REACTION_MS) return this.#ask(seen, values, "The answer has just changed. ");
    const candidates = values.filter((value) => (value === seen.value) === isRight);
    return candidates.length === 1 ? this.#store(seen, candidates[0], seen.picture) : this.#ask(seen, candidates);
  }

  #judgeObject(object) {
    const seen = this.#shown;
    return this.#ask({ ...seen, picture: { ...seen.picture, object } }, valuesOf(seen.query), `Object #${object}. `);
  }

  /** Lets the user pick a value. The frame is copied first, since the service will have dropped it by then. */
  #ask(seen, values, preface = "") {
    return this.#work(seen, async (examples) => {
      const picture = seen.picture.alert ? seen.picture : await examples.copyFrame(seen.picture);
      if (!picture) return FRAME_GONE;
      const pick = (value) => quietButton(valueName(value), () => this.#store(seen, value, picture), { className: "chip" });
      const text = `${preface}Which is right?`;
      return [text, { picture: picture.image_url, offers: [...values.map(pick), quietButton("Cancel", () => this.#say(""))], takesFocus: true }];
    });
  }

  #store(seen, value, picture) {
    return this.#work(seen, async (examples) => {
      const added = await examples.add(value, picture).catch((error) => error);
      if (added.status === 404 && added.param === "frame") return FRAME_GONE;
      if (added instanceof Error) return [added.status ? "Not stored." : "It may not have been stored.", { error: added }];
      const listed = this.#onChange ? null : await examples.list().catch(() => null);
      const text = `Stored as an example of “${valueName(value)}”.${listed ? ` ${progressText(listed)}` : ""}`;
      const href = seen.stream.startsWith("page-") ? "#live" : `#camera/${seen.stream}?query=${seen.query.id}`;
      const offers = [quietButton("Take it back", () => this.#takeBack(seen, added.id)), !this.#onChange && make("a", { href }, "See the examples")];
      return [text, { picture: !picture.alert && localLink(added.picture), offers }];
    });
  }

  #takeBack(seen, id) {
    return this.#work(seen, async (examples) => {
      const error = await examples.remove(id).catch((failure) => failure);
      if (!(error instanceof Error)) return ["The example was removed."];
      return ["The example may still be there.", { error, offers: [quietButton("Take it back", () => this.#takeBack(seen, id))] }];
    });
  }

  /** Does one thing at a time, and says what `work` returns unless another question is shown by then. */
  async #work(seen, work) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.#updateButtons();
    this.#say("One moment…");
    const reply = await work(new Examples(seen.stream, seen.query.id)).finally(() => {
      this.#isBusy = false;
      this.#updateButtons();
    });
    if (topicOf(seen) === topicOf(this.#shown)) this.#say(...reply);
    this.#onChange?.();
  }

  #say(text, { picture, offers = [], error, isTrouble = Boolean(error), takesFocus = false } = {}) {
    if (this.#offers.contains(document.activeElement)) (this.#wrong.hidden ? this.element : this.#wrong).focus();
    if (error) showFailure(this.#note, error, text);
    else setText(this.#note, text);
    this.#note.classList.toggle("trouble", isTrouble);
    [this.#reply.hidden, this.#picture.hidden] = [!text, !picture];
    if (picture) this.#picture.src = picture;
    this.#offers.replaceChildren(...offers.filter(Boolean));
    if (takesFocus) offers[0].focus();
  }
}

/** Returns what `Verdict.show` takes for a question's newest answer. Only one that stands for the present is judged. */
export function shownAnswer(stream, query, answer, isLive) {
  const result = answer?.isCurrent(isLive) ? answer.result : undefined;
  const shown = { stream, query, picture: { frame: result?.frame } };
  return query.each ? { ...shown, objects: (result?.value ?? []).map(({ id }) => id) } : { ...shown, value: result?.value ?? undefined };
}

const topicOf = (shown) => shown && JSON.stringify([shown.stream, shown.query.id, shown.query.prompt, valuesOf(shown.query)]);
