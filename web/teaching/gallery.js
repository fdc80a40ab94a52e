// Draws a question's examples, and the frames that are worth labelling next.

import { keptParts, make, quietButton, setChildren } from "../common/dom.js";
import { answerText, timeText, valueName } from "../common/words.js";
import { localLink } from "../service/api.js";

/** A list of pictures. An item whose key stays keeps its element, and so its picture and the focus. */
export class Gallery {
  #items = new Map();

  constructor(list, keyOf) {
    [this.list, this.keyOf] = [list, keyOf];
  }

  show(items, makeItem) {
    this.#items = keptParts(this.#items, items, this.keyOf, makeItem);
    setChildren(this.list, [...this.#items.values()]);
    this.list.hidden = !items.length;
  }
}

export function exampleItem({ number, value, time, picture, right, fixed, used }, onRemove) {
  const what = `example ${number}, of “${valueName(value)}”${time ? ` from ${timeText(time)}` : ""}`;
  const remove = quietButton("×", onRemove, { ariaLabel: `Remove ${what}` });
  return make(
    "li",
    {},
    pictureOf(picture, `The picture of ${what}`),
    make("div", { className: "row heading" }, make("span", { className: "answer" }, `${number}. ${valueName(value)}`), !fixed && remove),
    fixed && make("p", { className: "question" }, "From a file"),
    used === false && make("p", { className: "warning" }, "Not used"),
    right === false && make("p", { className: "warning" }, "Wrong when left out"),
  );
}

export function suggestionItem(suggestion, query, values, onLabel) {
  const time = new Date(suggestion.time).toLocaleTimeString();
  const label = (value) => quietButton(valueName(value), () => onLabel(value), { className: "chip" });
  return make(
    "li",
    {},
    pictureOf(suggestion.picture, `The frame of ${time}`),
    make("p", { className: "question" }, `${time} · ${suggestion.unfamiliar ? "Unfamiliar" : answerText({ ...suggestion, kind: query.kind })}`),
    make("div", { className: "row", role: "group", ariaLabel: `The right answer at ${time}` }, ...values.map(label)),
  );
}

function pictureOf(path, alt) {
  return make("a", { href: localLink(path), target: "_blank" }, make("img", { src: localLink(path), alt }));
}
