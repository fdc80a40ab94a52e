// Follows /healthz, and shows the model's download and loading.

import { element, setText } from "../common/dom.js";
import { sleep } from "../common/waiting.js";

const POLL_MS = { ready: 3000, waiting: 400 };
const WAITING = {
  downloading: "Downloading the model",
  loading: "Loading the model",
  recovering: "The engine stopped, and is starting again",
  unreachable: "The service does not answer. Trying again",
};

export class Health {
  /** What /healthz says of the model, or null until it is ready. */
  ready = null;

  async follow() {
    for (;;) {
      const health = await fetch("healthz", { cache: "no-store" })
        .then((response) => response.json())
        .catch(() => ({ status: "unreachable" }));
      this.ready = health.status === "ready" ? health : null;
      show(health);
      await sleep(this.ready ? POLL_MS.ready : POLL_MS.waiting);
    }
  }
}

function show({ status, model, device, dtype, random_weights, storage, done_bytes, total_bytes }) {
  const facts = [model, device, dtype, random_weights && "random weights"].filter(Boolean).join(" · ");
  setText(element("model"), facts);
  setText(element("storage-notice"), storage ? `Alerts are waiting, since ${storage}` : "");
  element("model-notice").hidden = status === "ready";

  const megabytes = (bytes) => Math.round(bytes / 1e6);
  const amount = total_bytes ? `: ${megabytes(done_bytes)} of ${megabytes(total_bytes)} MB` : "…";
  element("model-text").textContent = (WAITING[status] ?? WAITING.unreachable) + amount;
  const progress = element("model-progress");
  if (total_bytes) progress.value = done_bytes / total_bytes;
  else progress.removeAttribute("value");
}
