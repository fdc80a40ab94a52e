// Makes HTTP requests that always end: each has a deadline.

import { compareClocks } from "./clock.js";

const DEADLINE_MS = 8000;

/** Fires "reply" whenever the service has answered. */
export const contact = new EventTarget();

/** A request that failed. `status` is 0 if the service did not answer, and `param` names the field at fault. */
export class RequestError extends Error {
  constructor(status, { message, code, param } = {}) {
    super(message ?? (status ? `The service answered with error ${status}.` : "The service does not answer."));
    Object.assign(this, { status, code, param });
  }

  /** Whether the same request may succeed later. A proxy answers 502 to 504 for a service that is away. */
  get isTemporary() {
    return [0, 401, 502, 503, 504].includes(this.status);
  }
}

/** Returns the response, and its body as `text` and as `json`. Throws a RequestError if there is none in time. */
export async function exchange(url, options = {}, deadlineMs = DEADLINE_MS) {
  const [sentAt, aborter] = [Date.now(), new AbortController()];
  const timer = setTimeout(() => aborter.abort(), deadlineMs);
  try {
    const response = await fetch(url, { cache: "no-store", signal: aborter.signal, ...options });
    const text = await response.text();
    compareClocks(response, sentAt);
    if (response.ok) contact.dispatchEvent(new Event("reply"));
    return { response, text, json: response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null };
  } catch {
    throw new RequestError(0);
  } finally {
    clearTimeout(timer);
  }
}
