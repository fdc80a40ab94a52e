// Calls the service's routes.

import { exchange, RequestError } from "./http.js";
import { signIn } from "./session.js";

const ATTEMPTS = 4;

/** Returns the reply's JSON. Throws a RequestError. */
export async function request(path, method = "GET", body, headers = {}) {
  const { response, json } = await exchange(`v1/${path}`, { method, headers, body: body && JSON.stringify(body) });
  if (response.status === 401) signIn();
  if (!response.ok) throw new RequestError(response.status, json?.error);
  return json;
}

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

/** Returns the streams that are not some tab's own. */
export async function cameras() {
  return (await request("streams")).streams.filter(({ id, origin }) => origin !== "socket" || !id.startsWith("page-"));
}
