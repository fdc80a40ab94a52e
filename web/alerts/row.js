// Draws one alert of the timeline.

import { make, quietButton } from "../common/dom.js";
import { answerText, duration, questionText, timeText } from "../common/words.js";
import { ownStreamName } from "../sending/identity.js";
import { Verdict } from "../teaching/verdict.js";
import { Clip } from "./clip.js";

export const sourceName = (id, name) => ownStreamName(id) ?? name ?? id;

/** An alert's row. A change redraws only its text, so that a clip keeps playing and the focus stays. */
export class Row {
  #picture = make("span", { className: "snapshot" });
  #text = make("div", { className: "about" });
  #clip = new Clip();
  #verdict = new Verdict();
  #drawnFrom;
  deleteButton = quietButton("Delete", null, { className: "quiet owner-only" });
  #actions = make("div", { className: "row actions" }, this.#clip.button, this.#verdict.element, this.deleteButton);
  element = make("li", {}, this.#picture, this.#text, this.#actions, this.#clip.element);

  /** Without `onDelete`, the row has no Delete button. */
  constructor(onDelete) {
    [this.deleteButton.onclick, this.deleteButton.hidden] = [onDelete, !onDelete];
  }

  /**
   * `isRecent` is false if the alert was fetched too long ago. The row then does not claim that it is still open.
   * `teachable` is the query for which the alert's image can be an example, if any.
   */
  show(alert, { isRecent, teachable }) {
    const { id, stream, value, snapshot } = alert;
    this.#verdict.show(teachable && snapshot ? { stream, query: teachable, value, picture: { alert: id } } : null);
    const drawnFrom = JSON.stringify([alert, !alert.end_time && isRecent]);
    if (drawnFrom === this.#drawnFrom) return;
    this.#drawnFrom = drawnFrom;
    this.#drawPicture(alert);
    this.#text.replaceChildren(...linesOf(alert, isRecent).filter(Boolean));
    this.#clip.show(alert.clip);
    this.deleteButton.ariaLabel = `Delete the alert of ${timeText(alert.time)}: ${questionText(alert)}`;
  }

  #drawPicture(alert) {
    if (!alert.snapshot) return this.#picture.replaceChildren();
    const href = `v1/alerts/${alert.id}/snapshot.jpg`; // `snapshot` may name the service by another address
    if (!this.#picture.firstChild) this.#picture.append(make("a", { href, target: "_blank" }, make("img", { loading: "lazy", src: href })));
    this.#picture.querySelector("img").alt = alert.description ?? `The frame that set off ${questionText(alert)}`;
  }
}

function linesOf(alert, isRecent) {
  const name = sourceName(alert.stream, alert.stream_name);
  const source = make("span", { className: "source", title: name }, name);
  const lasted = alert.end_time && !alert.rejected ? ` · for ${between(alert.time, alert.end_time)}` : "";
  const isOpen = !alert.end_time && !alert.rejected && isRecent !== undefined;
  const warning = (text) => make("p", { className: "warning" }, text);
  return [
    make("p", { className: "question" }, make("time", { dateTime: alert.time }, timeText(alert.time)), " · ", source, lasted),
    make("h3", {}, questionText(alert), " ", isOpen && badgeOf(alert, isRecent)),
    make("p", {}, answerText(alert), " ", opinionOf(alert)),
    alert.description && make("p", { className: "description" }, alert.description),
    alert.verified === null && !alert.rejected && warning("The second model did not answer in time, so this alert was sent without its opinion."),
    ...alert.gaps.map((gap) => warning(gapText(gap, alert))),
    alert.reason === "verifier" && warning("This ended when the second model said no."),
    alert.reason === "gap" && warning("The camera was lost, so this ends when it was last seen."),
  ];
}

/** Returns the badge for the verifier's answer. An alert whose rule has no verifier has no `verified`. */
function opinionOf({ verified, rejected }) {
  if (rejected) return make("span", { className: "badge" }, "Rejected");
  if (verified === null) return make("span", { className: "badge unknown" }, "Not verified");
  return verified && make("span", { className: "badge live" }, "Verified");
}

function badgeOf({ gaps }, isRecent) {
  if (!isRecent) return make("span", { className: "badge unknown" }, "No contact");
  if (gaps.some(({ end }) => !end)) return make("span", { className: "badge offline" }, "No picture");
  return make("span", { className: "badge alarm" }, "Now");
}

function gapText({ start, end }, alert) {
  const isSameDay = new Date(start).toDateString() === new Date(alert.time).toDateString();
  const from = new Date(start).toLocaleString([], { dateStyle: isSameDay ? undefined : "medium", timeStyle: "medium" });
  return end ? `No picture for ${between(start, end)}, from ${from}.` : `No picture since ${from}.`;
}

const between = (start, end) => duration(Date.parse(end) - Date.parse(start));
