// Charts a yes/no's probability over the last minute, against its threshold.

import { element, setText } from "../common/dom.js";
import { percent } from "../common/words.js";
import { yesThreshold } from "../questions/fields.js";

const SPAN_MS = 60e3;

/** Earlier wordings of the question stay on the chart in grey. The line breaks where answers were overdue. */
export function drawChart({ accepted, answer, fields, history, ignoresThreshold, wording }, isLive) {
  element("chart").hidden = accepted?.kind !== "yes_no" || Boolean(accepted.each);
  if (element("chart").hidden) return;
  const [now, threshold, paths] = [Date.now(), yesThreshold(fields), { true: "", false: "" }];
  history.forEach((point, index) => {
    const before = history[index - 1];
    const isJoined = before?.wording === point.wording && point.at - before.at < before.lastsMs;
    const place = `${(100 - (100 * (now - point.at)) / SPAN_MS).toFixed(2)} ${(100 - 100 * point.probability).toFixed(1)}`;
    paths[point.wording === wording] += isJoined ? `L${place}` : `M${place}h0`;
  });
  element("chart-line").setAttribute("d", paths.true);
  element("chart-earlier").setAttribute("d", paths.false);
  element("chart-threshold").setAttribute("d", ignoresThreshold ? "" : `M0 ${Math.round(100 - 100 * threshold)}H100`);
  const when = answer?.isRecent ? " now" : `, ${answer?.ageText}`;
  const isAnswered = answer?.isCurrent(isLive) && answer.result.value !== null;
  const share = () => (answer.result.probability === null ? `${answer.words} (no probability)` : percent(answer.result.probability));
  const present = isAnswered ? share() + when : "no answer now";
  const hasEarlier = history.some((point) => point.wording !== wording && now - point.at < SPAN_MS);
  setText(element("chart-now"), `${hasEarlier ? "earlier wordings in grey · " : ""}${present}${ignoresThreshold ? "" : ` · threshold ${percent(threshold)}`}`);
}
