// One stream on the wall.

import { sinceMs } from "../service/api.js";
import { make, setText } from "../common/dom.js";
import { stateText } from "../live/feeds.js";
import { marksOf } from "../common/marks.js";
import { showPreview } from "../service/preview.js";
import { age, answerText, questionText } from "../common/words.js";

export class Tile {
  #canvas = make("canvas", { width: 16, height: 9 });
  #marks = make("div", { className: "marks" });
  #state = make("span");
  #reason = make("p", { className: "reason" });
  #answers = make("ul", { className: "answers" });
  #observer;
  #watching = null;

  constructor(id, { onEdit, onRemove }) {
    const frame = make("div", { className: "frame" }, this.#canvas, this.#marks);
    const screen = make("a", { className: "screen", href: `#camera/${id}`, ariaLabel: `Open ${id}` }, frame, this.#reason);
    this.edit = make("button", { className: "quiet", ariaLabel: `Edit ${id}`, onclick: onEdit }, "Edit");
    const remove = make("button", { className: "quiet", ariaLabel: `Remove ${id}`, onclick: onRemove }, "Remove");
    const head = make("header", {}, make("h3", {}, id), this.#state, this.edit, remove);
    this.element = make("li", { className: "tile" }, screen, head, this.#answers);
    this.#canvas.addEventListener("resize", () => frame.style.setProperty("--ratio", this.#canvas.width / this.#canvas.height));
    // Only what is in sight costs the service an encoding.
    this.#observer = new IntersectionObserver((entries) => {
      this.#watching?.abort();
      this.#watching = entries.at(-1).isIntersecting ? new AbortController() : null;
      if (this.#watching) showPreview(id, this.#canvas, this.#watching.signal);
    });
    this.#observer.observe(this.element);
  }

  show(stream) {
    const isLive = stream.state === "live";
    this.edit.hidden = !stream.source?.includes("://");
    this.#state.className = `badge ${stream.state}`;
    setText(this.#state, stateText({ state: stream.state }));
    setText(this.#reason, isLive ? "" : (stream.reason ?? ""));
    this.#marks.replaceChildren(...marksOf(isLive ? Object.values(stream.latest) : []));
    this.element.classList.toggle("alerting", stream.alerting.length > 0);
    const lines = stream.queries.map((query) => {
      const result = Object.hasOwn(stream.latest, query.id) && stream.latest[query.id];
      return make(
        "li",
        {},
        make("span", { className: "question" }, questionText(query)),
        stream.alerting.includes(query.id) && make("span", { className: "badge alarm" }, "Alert"),
        make("span", { className: "answer" }, result ? answerText(result) : "…"),
        result && make("span", { className: "age" }, age(sinceMs(result.time))),
      );
    });
    this.#answers.replaceChildren(...lines);
  }

  remove() {
    this.#observer.disconnect();
    this.#watching?.abort();
    this.element.remove();
  }
}
