// Calls the routes of one question's examples, and words what they say.

import { count, valueName } from "../common/words.js";
import { request } from "../service/api.js";

const STORING_MS = 30e3; // the model looks at the picture first
const COPYING_MS = 8000;

export class Examples {
  constructor(stream, query) {
    this.path = `streams/${stream}/queries/${query}/examples`;
    this.framesPath = `streams/${stream}/queries/${query}/frames`;
  }

  list() {
    return request(this.path);
  }

  /** `picture` is `{frame}`, `{alert}` or `{image_url}`. */
  add(value, picture) {
    return request(this.path, "POST", { value, ...picture }, {}, STORING_MS);
  }

  /** Returns an answered frame as `{image_url}`, or null if it cannot be had. The service keeps only the last few. */
  async copyFrame(frame) {
    try {
      const response = await fetch(`v1/${this.framesPath}/${frame}`, { signal: AbortSignal.timeout(COPYING_MS) });
      return response.ok ? { image_url: await dataUrlOf(await response.blob()) } : null;
    } catch {
      return null;
    }
  }

  /** Makes the examples that were given for other words count for the present ones. */
  keepUnused() {
    return request(`${this.path}/keep`, "POST", undefined, {}, STORING_MS);
  }

  removeUnused() {
    return request(`${this.path}?unused=true`, "DELETE");
  }

  /** Removes one example, or without an id all of them. */
  remove(id) {
    return request(id === undefined ? this.path : `${this.path}/${id}`, "DELETE").catch((error) => error.status === 404 || Promise.reject(error));
  }
}

function dataUrlOf(blob) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(blob);
  });
}

export const valuesOf = (query) => (query.kind === "choice" ? query.choices : [true, false]);

/** Returns how far a question is taught, from the list of its examples. */
export function progressText({ examples, unused = 0, taught, right, checked, needs }) {
  const needed = new Intl.ListFormat("en").format(needs.map((value) => `“${valueName(value)}”`));
  if (needs.length) return `Not taught yet: it needs an example of ${needed}.`;
  if (!taught) return "Each answer has an example, but the model has not looked at them all yet.";
  const score = checked ? `Left out in turn, ${right} of ${checked} are answered right.` : "With two of an answer, they can be checked against each other.";
  return `Taught with ${count(examples.length - unused, "example")}. ${score}`;
}
