// Keeps values over a reload. Each tab has its own copy, and a new tab starts from what was stored last.

export function load(name, fallback) {
  try {
    return JSON.parse(sessionStorage.getItem(name) ?? localStorage.getItem(name)) ?? fallback;
  } catch {
    return fallback; // the browser forbids storage
  }
}

export function store(name, value) {
  try {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(name, JSON.stringify(value));
  } catch {
    // Storage is forbidden or full, so the value lasts only as long as the page.
  }
}
