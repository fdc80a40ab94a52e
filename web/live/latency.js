// Shows where an answer's time went, against the target.

import { element, make } from "../common/dom.js";
import { costText, latency } from "../common/words.js";

const STAGES = ["queue", "preprocess", "prefill", "decode"];

/** Shows a result's latency. `ageMs` is the time from this page's camera to the answer, if the page sent the frame. */
export function showLatency(result, ageMs, targetMs) {
  element("timing").hidden = !result;
  if (!result) return void (element("latency").textContent = "");
  const { total, ...parts } = result.latency_ms;
  const scale = Math.max(total, targetMs ?? 0);
  const bar = STAGES.map((stage) => make("span", { className: stage }));
  bar.forEach((segment, index) => (segment.style.width = `${(100 * parts[STAGES[index]]) / scale}%`));
  element("stage-bar").replaceChildren(...bar);
  element("stages").replaceChildren(...STAGES.map((stage) => make("li", { className: stage }, `${stage} ${latency(parts[stage])}`)));
  element("cost").textContent = costText(result);
  element("target-mark").hidden = !targetMs;
  element("target-mark").style.left = `${(100 * targetMs) / scale}%`;
  element("target").textContent = targetMs ? `${total <= targetMs ? "within" : "over"} the target of ${targetMs} ms` : "";
  element("target").classList.toggle("over", total > targetMs);
  element("total").textContent = `${latency(total)} in the service`;
  element("latency").textContent = ageMs ? `${latency(ageMs)} from camera to answer` : `answered in ${latency(total)}`;
}
