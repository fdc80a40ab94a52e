// Shows how many answers a second a stream gets, over the last few seconds.

import { make, setText } from "../common/dom.js";

const LEAST_MS = 2000;
const LONGEST_MS = 10_000;
const OVER_THE_IMAGE = "position: absolute; right: 0; bottom: 0; padding: 0 0.4rem; background: #000b"; // so that nothing moves when it appears

export class AnswerRate {
  #samples = []; // the stream's count of results at each reply, oldest first
  #stream;
  element = make("small", { className: "rate", style: OVER_THE_IMAGE });

  show(stream, isAsking) {
    const [now, count] = [performance.now(), stream.counters?.results];
    if (!isAsking || count < this.#samples.at(-1)?.count) this.#samples = []; // a restart counts from 0 again
    if (isAsking && stream !== this.#stream) this.#samples = [...this.#samples.filter(({ at }) => now - at <= LONGEST_MS), { at: now, count }];
    this.#stream = stream;
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    const ms = first ? last.at - first.at : 0;
    const rate = ms >= LEAST_MS ? (1000 * (last.count - first.count)) / ms : null;
    this.element.hidden = rate === null;
    setText(this.element, rate === null ? "" : `${rate.toFixed(rate < 10 ? 1 : 0)} answers/s`);
  }
}
