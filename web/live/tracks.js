// Draws tracked objects over the video: each one's moving box, id, anchor and trail, and the answers about it.

import { element, make, setText } from "../common/dom.js";
import { spreadLabels } from "../common/labels.js";
import { objectAnswerText } from "../common/words.js";

const CURRENT_MS = 2000; // older tracks are not shown
const TRAIL_MS = 1500;
const LONGEST_GLIDE_MS = 120;
const LONGEST_ANSWER = 40; // characters
const COLOURS = ["#2ee6a8", "#ff9ec7", "#8fd3ff", "#ffb066", "#d0b3ff", "#d4f25a", "#f2f2f2"]; // a box and its label share a colour, since the label may be moved

export class Tracks {
  #stage;
  #newest = new Map(); // by query, `{event, at}`
  #drawn = new Map(); // by track, `{box, trail}`

  constructor(stage) {
    this.#stage = stage;
  }

  take(event) {
    const [at, former] = [performance.now(), this.#newest.get(event.query)];
    this.#newest.set(event.query, { event, at });
    element("tracks").style.setProperty("--glide", `${Math.round(Math.min(at - (former?.at ?? 0), LONGEST_GLIDE_MS))}ms`);
  }

  clear() {
    this.#newest.clear();
  }

  /** Returns whether a query's tracks are drawn here. If so, the boxes of its results need not be drawn. */
  has(id) {
    return performance.now() - this.#newest.get(id)?.at < CURRENT_MS;
  }

  /** `results` are the current ones of the queries with `each`. */
  show(queries, results) {
    const former = this.#drawn;
    this.#drawn = new Map();
    for (const { id } of queries.filter((query) => this.has(query.id))) {
      const { event, at } = this.#newest.get(id);
      for (const found of event.value) {
        const track = former.get(found.id) ?? { box: make("div", { className: "mark box" }, make("span")), trail: [] };
        this.#drawn.set(found.id, track);
        this.#stage.place(track.box, found);
        track.box.style.setProperty("--mark", COLOURS[(found.id - 1) % COLOURS.length]);
        track.box.classList.toggle("alerting", Boolean(event.alerting?.includes(found.id)));
        if (!track.box.isConnected) element("tracks").append(track.box);
        setText(track.box.firstChild, [`${found.label} #${found.id}`, ...answersAbout(found.id, results)].join(", "));
        track.trail = [...track.trail.filter((step) => step.at < at && at - step.at < TRAIL_MS), { at, point: found.anchor.join(" ") }];
      }
    }
    for (const [id, { box }] of former) if (!this.#drawn.has(id)) box.remove();
    spreadLabels([...this.#drawn.values()].map(({ box }) => box), [...document.querySelectorAll("#counts span, #handles > *, #overlay")]);
    const paths = [...this.#drawn.values()].map(({ trail }) => `M${trail.map(({ point }) => point).join("L")}`);
    element("trails").setAttribute("d", paths.join(""));
  }
}

function answersAbout(id, results) {
  return results.flatMap((result) =>
    (result.value ?? []).filter((found) => found.id === id && found.value !== null).map((found) => objectAnswerText(result, found).slice(0, LONGEST_ANSWER)),
  );
}
