// Polls /healthz, and shows when the service does not answer or a model is not ready.

import { element, setText } from "../common/dom.js";
import { sleep } from "../common/waiting.js";
import { exchange } from "./http.js";

const POLL_MS = { ready: 2000, waiting: 400 };
const DEADLINE_MS = 5000;
const WAITING = {
  downloading: "Downloading the model",
  loading: "Loading the model",
  recovering: "The engine stopped, and is starting again",
  unreachable: "The service does not answer. Trying again",
};
const DETECTOR_WAITING = {
  downloading: "Downloading the detector",
  loading: "Loading the detector",
  recovering: "The detector stopped, and is starting again",
};

export class Health {
  /** The reply of /healthz, or null until the model is ready. */
  ready = null;
  isReachable = true;

  /** What the detector is doing while it cannot answer, or undefined. */
  get detectorWait() {
    return DETECTOR_WAITING[this.ready?.models?.detector?.state];
  }

  async follow() {
    for (;;) {
      const reply = await exchange("healthz", {}, DEADLINE_MS).catch(() => null);
      const health = reply?.json?.status ? reply.json : { status: "unreachable" };
      this.ready = health.status === "ready" ? health : null;
      this.isReachable = health.status !== "unreachable";
      this.#show(health);
      await sleep(this.ready ? POLL_MS.ready : POLL_MS.waiting);
    }
  }

  #show({ status, model, device, dtype, random_weights, storage, done_bytes, total_bytes }) {
    const facts = [model, device, dtype, random_weights && "random weights"].filter(Boolean).join(" · ");
    setText(element("model"), facts);
    setText(element("storage-notice"), storage ? `Trouble with the data folder: ${storage}` : "");

    const wait = this.ready ? this.detectorWait : (WAITING[status] ?? "The model is not ready");
    const megabytes = (bytes) => Math.round(bytes / 1e6);
    const amount = total_bytes ? `: ${megabytes(done_bytes)} of ${megabytes(total_bytes)} MB` : "…";
    element("model-notice").hidden = !wait;
    setText(element("model-text"), wait ? wait + amount : "");
    const progress = element("model-progress");
    if (total_bytes) progress.value = done_bytes / total_bytes;
    else progress.removeAttribute("value");
  }
}
