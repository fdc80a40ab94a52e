// Signs in by trading the owner's or the viewer's key for a cookie, and signs out. The page keeps no copy of the key.

import { element } from "../common/dom.js";
import { sleep } from "../common/waiting.js";
import { exchange } from "./http.js";

const RETRY_MS = 1000;
const form = element("sign-in");
let signingIn = null;

/** Fires "locked" when the service asks for its key, and "unlocked" once it has let this browser in. */
export const session = new EventTarget();

/** Whether this browser may only watch. The style sheet then hides every element of the class `owner-only`. */
export const isViewer = () => document.body.classList.contains("viewer");

/** Resolves once the service lets this browser in. */
export function signIn() {
  return (signingIn ??= askUntilLetIn().finally(() => (signingIn = null)));
}

/** Shows the button that signs out, if the service has a key. */
export async function offerSignOut() {
  element("sign-out").hidden = !(await isRefused({ credentials: "omit" }));
  element("sign-out").onclick = async () => {
    const reply = await exchange("v1/session", { method: "DELETE" }).catch(() => null);
    if (reply?.response.ok || reply?.response.status === 401) location.reload();
    else alert("You are still signed in, because the service did not answer.");
  };
}

async function askUntilLetIn() {
  let key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) history.replaceState(null, "", location.pathname + location.search);
  while (await isRefused({ headers: key && /^[ -~]+$/.test(key) ? { Authorization: `Bearer ${key}` } : {} })) {
    session.dispatchEvent(new Event("locked"));
    element("key-text").textContent = key ? "That key is wrong." : "This service needs its API key, or its viewer's key.";
    form.hidden = false;
    form.elements.key.select();
    key = await nextKey();
  }
  form.hidden = true;
  form.reset();
  session.dispatchEvent(new Event("unlocked"));
}

/** Retries until the service answers, and returns whether it refused. */
async function isRefused(options) {
  for (;;) {
    const reply = await exchange("v1/session", { method: "POST", ...options }).catch(() => null);
    if (reply?.response.ok) document.body.classList.toggle("viewer", reply.response.headers.get("X-Role") === "viewer");
    if (reply && reply.response.status < 500) return reply.response.status === 401;
    await sleep(RETRY_MS);
  }
}

function nextKey() {
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve(form.elements.key.value.trim());
    };
  });
}
