// Trades the API key for a cookie. The page keeps no copy of the key.

const form = document.querySelector("#sign-in");
let asking = null;

/** Resolves once the service lets this browser in, or does not answer at all. */
export function signIn() {
  return (asking ??= askUntilLetIn().finally(() => (asking = null)));
}

async function askUntilLetIn() {
  let key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) history.replaceState(null, "", location.pathname + location.search);
  while (await isRefused(key)) {
    document.querySelector("#key-text").textContent = key ? "That key is wrong." : "This service needs its API key.";
    form.hidden = false;
    form.elements.key.select();
    key = await nextKey();
  }
  form.hidden = true;
  form.reset();
}

async function isRefused(key) {
  const headers = key && /^[ -~]+$/.test(key) ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch("v1/session", { method: "POST", headers }).catch(() => null);
  return response?.status === 401;
}

function nextKey() {
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve(form.elements.key.value.trim());
    };
  });
}
