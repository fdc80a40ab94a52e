// What the page knows of the service's named models, from /healthz.

import { locates } from "../common/words.js";

const WAITING = { downloading: "Downloading", loading: "Loading", recovering: "Restarting" };

export class Models {
  #byName;

  constructor(byName = {}) {
    this.#byName = new Map(Object.entries(byName));
  }

  /** The names of the models that answer in words. */
  get talking() {
    return this.#names(({ runner }) => runner !== "detector");
  }

  /** The names of the models that find boxes and points. */
  get locating() {
    return this.#names((model) => model.locates || model.runner === "detector");
  }

  get remote() {
    return this.#names(({ runner }) => runner === "remote");
  }

  /** Whether a model other than the default one can answer in words now. */
  get isAnotherReady() {
    return this.talking.some((name) => name !== "default" && this.#byName.get(name).state === "ready");
  }

  /** Returns the name of the model that answers a query. */
  nameFor(query) {
    return query.model ?? (locates(query) && !this.locating.includes("default") ? "detector" : "default");
  }

  canBeTaught(query) {
    return Boolean(this.#byName.get(this.nameFor(query))?.teachable);
  }

  /** Returns a model's name with what it is, such as "big (Qwen3-VL-4B-Instruct, remote)". */
  label(name) {
    if (!this.#byName.has(name)) return this.#byName.size ? `${name} (not in the settings)` : name;
    const { model, runner, state } = this.#byName.get(name);
    const facts = [model?.split("/").at(-1), runner === "remote" && "remote", state === "failed" && "failed"].filter(Boolean);
    return facts.length ? `${name} (${facts.join(", ")})` : name;
  }

  /** Returns what a model is doing while it cannot answer, or undefined. */
  waitText(name) {
    const doing = WAITING[this.#byName.get(name)?.state];
    return doing && `${doing} the ${name === "detector" ? name : `model “${name}”`}`;
  }

  /** Returns why a query gets no answer, if its model is the cause. */
  silenceText(query) {
    const name = this.nameFor(query);
    if (query.model && this.#byName.size && !this.#byName.has(name)) return `The model “${name}” is not in the settings`;
    return this.#byName.get(name)?.state === "failed" ? `The model “${name}” has failed` : this.waitText(name);
  }

  /** What the first model that is not ready yet is doing, or undefined. */
  get anyWaitText() {
    return [...this.#byName.keys()].map((name) => this.waitText(name)).find(Boolean);
  }

  /** A sentence for each model that has failed. */
  get failures() {
    const why = (name) => this.#byName.get(name).error?.replace(/\.$/, "");
    return this.#names(({ state }) => state === "failed").map((name) => `The model “${name}” has failed${why(name) ? `: ${why(name)}` : ""}.`);
  }

  /** Returns a warning if a query, its verifier or its description uses a remote model, and else "". */
  remoteWarning(query) {
    const { verify, describe, describe_model } = query.alert ?? {};
    const used = [this.nameFor(query), verify?.model, describe && (describe_model ?? "default")];
    const names = this.remote.filter((name) => used.includes(name));
    return names.length ? `Frames leave this service: they are sent to the remote ${names.length > 1 ? "models" : "model"} “${names.join("” and “")}”.` : "";
  }

  #names(fits) {
    return [...this.#byName].filter(([, model]) => fits(model)).map(([name]) => name);
  }
}
