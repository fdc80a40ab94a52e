// Shows one stream on the wall.

import { Answer } from "../common/answer.js";
import { keptParts, make, setChildren, setText } from "../common/dom.js";
import { marksOf } from "../common/marks.js";
import { nameOf, stateText } from "../common/words.js";
import { sinceMs } from "../service/clock.js";
import { showPreview } from "../service/preview.js";
import { AnswerLine } from "./line.js";
import { AnswerRate } from "./rate.js";
import { showShare } from "./share.js";

export class Tile {
  #canvas = make("canvas", { width: 16, height: 9 });
  #marks = make("div", { className: "marks" });
  #name = make("h3");
  #state = make("span");
  #rate = new AnswerRate();
  #reason = make("p", { className: "reason" });
  #answers = make("ul", { className: "answers" });
  #lines = new Map(); // by query
  #outdated = new Set(); // results from before the stream's last outage
  #open;
  #share;
  #edit;
  #remove;
  #observer;
  #watching = null;

  constructor(id, onRemove) {
    const frame = make("div", { className: "frame" }, this.#canvas, this.#marks);
    const frameAge = make("p", { className: "frame-age" });
    this.#open = make("a", { href: `#camera/${id}` });
    const screen = make("div", { className: "screen" }, frame, this.#reason, frameAge, this.#rate.element, this.#open);
    this.#share = make("button", { className: "quiet", onclick: () => showShare(id, this.#name.textContent) });
    this.#edit = make("button", { className: "quiet", onclick: () => (location.hash = `cameras/edit/${id}`) }, "Edit");
    this.#remove = make("button", { className: "quiet", onclick: onRemove }, "Remove");
    const head = make("header", {}, this.#name, this.#state, make("div", { className: "row owner-only" }, this.#share, this.#edit, this.#remove));
    this.element = make("li", { className: "tile" }, screen, head, this.#answers);
    this.#canvas.addEventListener("resize", () => frame.style.setProperty("--ratio", this.#canvas.width / this.#canvas.height));
    // Only a tile that is on the screen gets a preview, since the service has to encode each frame.
    this.#observer = new IntersectionObserver((entries) => {
      this.#watching?.abort();
      this.#watching = entries.at(-1).isIntersecting ? new AbortController() : null;
      if (this.#watching) showPreview(id, this.#canvas, frameAge, this.#watching.signal);
    });
    this.#observer.observe(this.element);
  }

  /** `isRecent` is false if `stream` was fetched too long ago to be trusted. */
  show(stream, isRecent, models) {
    const [name, state] = [nameOf(stream), isRecent ? stream.state : "unknown"];
    const isLive = state === "live";
    setText(this.#name, (this.#name.title = name));
    [this.#open.ariaLabel, this.#edit.ariaLabel, this.#remove.ariaLabel] = ["Open", "Edit", "Remove"].map((verb) => `${verb} ${name}`);
    setText(this.#share, stream.shared ? "Shared" : "Share");
    this.#share.ariaLabel = `${this.#share.textContent} ${name}`;
    this.#share.classList.toggle("shared", Boolean(stream.shared));
    this.#edit.hidden = stream.origin === "socket"; // saving would turn a temporary stream into a stored one
    this.#state.className = `badge ${state}`;
    setText(this.#state, stateText({ state }));
    setText(this.#reason, isRecent && !isLive ? (stream.reason ?? "") : "");

    const keyOf = ({ query, time }) => `${query} ${time}`;
    if (stream.state !== "live") this.#outdated = new Set(Object.values(stream.latest).map(keyOf));
    const queries = [...stream.queries, ...(stream.socket_queries ?? [])];
    const answers = queries.map((query) => {
      const result = Object.hasOwn(stream.latest, query.id) && stream.latest[query.id];
      const answer = result ? new Answer(result, query, sinceMs(result.time)) : undefined;
      if (answer && this.#outdated.has(keyOf(result))) answer.outdate();
      return answer;
    });
    this.#rate.show(stream, isLive && queries.length > 0 && "counters" in stream);
    this.element.classList.toggle("alerting", isLive && stream.alerting.length > 0);
    this.#marks.replaceChildren(...marksOf(answers.filter((answer) => answer?.isCurrent(isLive)).map(({ result }) => result), queries));
    this.#lines = keptParts(this.#lines, queries, ({ id }) => id, () => new AnswerLine());
    queries.forEach((query, at) => this.#lines.get(query.id).show(stream, query, answers[at], isLive, models));
    setChildren(this.#answers, [...this.#lines.values()].map(({ element }) => element));
  }

  remove() {
    this.#observer.disconnect();
    this.#watching?.abort();
    this.element.remove();
  }
}
