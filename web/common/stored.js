// Keeps values over a reload. Each tab has its own copy, and a new tab starts from the one that all tabs share.

export const loadOwn = (name, fallback) => read("sessionStorage", name) ?? fallback;
export const loadShared = (name, fallback) => read("localStorage", name) ?? fallback;
export const load = (name, fallback) => loadOwn(name) ?? loadShared(name, fallback);

export const storeOwn = (name, value) => write("sessionStorage", name, value);
export const storeShared = (name, value) => write("localStorage", name, value);

export function store(name, value) {
  storeOwn(name, value);
  storeShared(name, value);
}

function read(storage, name) {
  try {
    return JSON.parse(window[storage].getItem(name));
  } catch {
    return null; // the browser forbids storage
  }
}

function write(storage, name, value) {
  try {
    window[storage].setItem(name, JSON.stringify(value));
  } catch {
    // Storage is forbidden or full, so the value lasts only as long as the page.
  }
}
