// Draws one alert of the timeline.

import { make } from "../common/dom.js";
import { answerText, duration, questionText } from "../common/words.js";
import { ownStreamName } from "../sending/identity.js";

export const sourceName = (id, name) => name ?? ownStreamName(id) ?? id;

/** `isRecent` says whether the alert was fetched recently enough to stand for the present. */
export function rowOf(alert, isRecent, onDelete) {
  const href = `v1/alerts/${alert.id}/snapshot.jpg`; // `snapshot` may name the service by another address
  const alt = alert.description ?? `The frame that set off ${questionText(alert)}`;
  const image = alert.snapshot ? make("a", { href, target: "_blank" }, make("img", { loading: "lazy", src: href, alt })) : make("span");
  const when = new Date(alert.time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const source = sourceName(alert.stream, alert.stream_name);
  const lasted = alert.end_time && ` · for ${between(alert.time, alert.end_time)}`;
  const ariaLabel = `Delete the alert of ${when}: ${questionText(alert)}`;
  const text = make(
    "div",
    {},
    make("p", { className: "question" }, make("time", { dateTime: alert.time }, when), ` · ${source}`, lasted),
    make("h3", {}, questionText(alert), " ", !lasted && badgeOf(alert, isRecent)),
    make("p", {}, answerText(alert)),
    alert.description && make("p", { className: "description" }, alert.description),
    ...alert.gaps.map((gap) => make("p", { className: "warning" }, gapText(gap, alert))),
    alert.reason === "gap" && make("p", { className: "warning" }, "The camera was lost, so this ends when it was last seen."),
    make("button", { className: "quiet", ariaLabel, onclick: onDelete }, "Delete"),
  );
  return make("li", {}, image, text);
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
