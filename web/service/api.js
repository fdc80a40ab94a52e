// Calls the service's routes.

import { exchange, RequestError } from "./http.js";
import { signIn } from "./session.js";

const ATTEMPTS = 4;

/** Returns the reply's JSON. Throws a RequestError. */
export async function request(path, method = "GET", body, headers = {}, deadlineMs = undefined) {
  const { response, json } = await exchange(`v1/${path}`, { method, headers, body: body && JSON.stringify(body) }, deadlineMs);
  checkStatus(response, json);
  return json;
}

/** Posts to a route that answers with lines of JSON. Returns the reply's headers, and its `lines` to iterate over. */
export async function requestLines(path, body, signal) {
  const response = await fetch(`v1/${path}`, { method: "POST", body: JSON.stringify(body), signal }).catch(() => {
    throw new RequestError(0);
  });
  checkStatus(response, response.ok ? null : await response.json().catch(() => null));
  return { headers: response.headers, lines: jsonLines(response.body) };
}

async function* jsonLines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read().catch(() => Promise.reject(new RequestError(0)));
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.trim()) yield JSON.parse(line);
  }
}

function checkStatus(response, json) {
  if (response.status === 401) signIn();
  if (!response.ok) throw new RequestError(response.status, json?.error);
}

/** Makes a link from the service relative to this page, since the link may name the service by another address. */
export const localLink = (link) => link.slice(link.search(/\bv1\/(alerts|streams|clips)\//));

/** Calls `write(stream, headers)` with a fresh copy of the stream, and again if someone changed it in between. */
export async function withFreshStream(id, write) {
  for (let attempt = 1; ; attempt++) {
    const stream = await request(`streams/${id}`);
    try {
      return await write(stream, { "If-Match": stream.etag });
    } catch (error) {
      if (error.status !== 412 || attempt === ATTEMPTS) throw error;
    }
  }
}

/** Returns the service's streams, except those that a browser tab sends. */
export async function cameras() {
  return (await request("streams")).streams.filter(({ id, origin }) => origin !== "socket" || !id.startsWith("page-"));
}
