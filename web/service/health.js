// Polls /healthz, and shows when the service does not answer or a model is not ready.

import { element, setText } from "../common/dom.js";
import { sleep } from "../common/waiting.js";
import { count } from "../common/words.js";
import { plainly } from "./errors.js";
import { exchange } from "./http.js";
import { Models } from "./models.js";

const POLL_MS = { ready: 2000, waiting: 400 };
const DEADLINE_MS = 5000;
const WAITING = {
  downloading: "Downloading the model",
  loading: "Loading the model",
  recovering: "The engine stopped, and is starting again",
  unreachable: "The service does not answer. Trying again",
};

export class Health {
  /** The reply of /healthz, or null until the model is ready. */
  ready = null;
  isReachable = true;
  /** The models as they were last reported. */
  models = new Models();

  /** Whether any model can take frames. */
  get takesFrames() {
    return this.ready !== null || (this.isReachable && this.models.isAnotherReady);
  }

  /** Returns whether a query's answers can be of the present. A named model goes on while the default one is away. */
  serves(query) {
    return this.ready !== null || (this.isReachable && (query?.model ?? "default") !== "default");
  }

  async follow() {
    for (;;) {
      const reply = await exchange("healthz", {}, DEADLINE_MS).catch(() => null);
      const health = reply?.json?.status ? reply.json : { status: "unreachable" };
      this.ready = health.status === "ready" ? health : null;
      this.isReachable = health.status !== "unreachable";
      if (health.models) this.models = new Models(health.models);
      this.#show(health);
      await sleep(this.ready ? POLL_MS.ready : POLL_MS.waiting);
    }
  }

  #show({ status, model, device, dtype, random_weights, storage, deliveries = [], done_bytes, total_bytes }) {
    const { failures, remote } = this.models;
    const caveats = [remote.includes("default") && "Remote model: frames leave this service", random_weights && "The model has random weights"];
    setText(element("model-caveat"), caveats.filter(Boolean).join(" · "));
    setText(element("model"), [model, device, dtype, ...failures].filter(Boolean).join(" · "));
    setText(element("failed-models"), this.isReachable ? failures.map((message) => plainly({ message })).join(" ") : "");
    setText(element("failed-deliveries"), deliveries.map(deliveryText).join(" "));
    setText(element("storage-notice"), storage ? `Trouble with the data folder: ${storage}` : "");

    const wait = this.ready ? this.models.anyWaitText : (WAITING[status] ?? "The model is not ready");
    const megabytes = (bytes) => Math.round(bytes / 1e6);
    const amount = total_bytes ? `: ${megabytes(done_bytes)} of ${megabytes(total_bytes)} MB` : "…";
    element("model-notice").hidden = !wait;
    setText(element("model-text"), wait ? wait + amount : "");
    const progress = element("model-progress");
    if (total_bytes) progress.value = done_bytes / total_bytes;
    else progress.removeAttribute("value");
  }
}

function deliveryText({ receiver, error, waiting }) {
  const held = waiting ? ` ${count(waiting, "message is", "messages are")} waiting.` : "";
  return plainly({ message: `Alerts do not reach ${receiver}: ${error}` }) + held;
}
