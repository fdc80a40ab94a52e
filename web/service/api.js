// The service's routes.

import { signIn } from "./session.js";

/** How far the service's clock is ahead of this one, where that is more than its Date header can blur. */
let skewMs = 0;

export const sinceMs = (time) => Date.now() + skewMs - Date.parse(time);

/** Throws the service's own message, with its `status`. */
export async function request(path, method = "GET", body) {
  const response = await fetch(`v1/${path}`, { method, body: body && JSON.stringify(body), cache: "no-store" }).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.status === 401) return signIn().then(() => request(path, method, body));
  const ahead = Date.parse(response.headers.get("Date")) + 500 - Date.now();
  skewMs = Math.abs(ahead) > 3000 ? ahead : 0;
  const reply = await response.json().catch(() => null);
  if (response.ok) return reply;
  const message = reply?.error?.message ?? `The service answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** Changes a stream, and keeps the rest as it is now. The service keeps the password. */
export async function changeStream(id, changes) {
  const { source, username, change_gate, queries } = await request(`streams/${id}`);
  return request(`streams/${id}`, "PUT", { source, username, change_gate, queries, ...changes });
}

/** Streams that are not some tab's own. */
export async function cameras() {
  return (await request("streams")).streams.filter(({ id, origin }) => origin !== "socket" || !id.startsWith("page-"));
}
