// A yes/no's probability over the last minute, against its threshold.

import { element } from "../common/dom.js";
import { percent } from "../common/words.js";

const SPAN_MS = 60e3;

export class Chart {
  #histories = new Map(); // by query

  clear() {
    this.#histories.clear();
  }

  add({ query, prompt, probability }, at) {
    const recent = (this.#histories.get(query) ?? []).filter((point) => at - point.at < 2 * SPAN_MS);
    this.#histories.set(query, [...recent, { at, prompt, probability }]);
  }

  /** Earlier wordings stay on it, fainter, to be compared with. */
  draw(query, threshold) {
    element("chart").hidden = query?.kind !== "yes_no";
    if (element("chart").hidden) return;
    const points = this.#histories.get(query.id) ?? [];
    const paths = { true: "", false: "" };
    points.forEach(({ at, prompt, probability }, index) => {
      const place = `${(100 - (100 * (performance.now() - at)) / SPAN_MS).toFixed(2)} ${100 - 100 * probability}`;
      paths[prompt === query.prompt] += prompt === points[index - 1]?.prompt ? `L${place}` : `M${place}h0`;
    });
    element("chart-line").setAttribute("d", paths.true);
    element("chart-earlier").setAttribute("d", paths.false);
    element("chart-threshold").setAttribute("d", `M0 ${100 - 100 * threshold}H100`);
    const newest = points.findLast(({ prompt }) => prompt === query.prompt);
    element("chart-now").textContent = `${newest ? percent(newest.probability) : "…"} now · threshold ${percent(threshold)}`;
  }
}
