// Names this tab's own streams. A name outlasts a reload and is never used by two tabs at once.

import { load, loadShared, store } from "../common/stored.js";

const HANDOVER_MS = 500; // after a reload, the former page may still hold the tab's name for a moment

const tabName = claimName();

/** Resolves to the id of the stream for a source: `{file}`, `{deviceId}`, or `{}` for the default camera. */
export async function ownStreamId({ file, deviceId }) {
  return [await tabName, file ? "file" : deviceId?.replace(/\W/g, "").slice(0, 6)].filter(Boolean).join("-");
}

/** Returns whether a stream is one that this browser sends. */
export const isOwnStream = (id) => loadShared("tabs", []).some((tab) => id === tab || id.startsWith(`${tab}-`));

/** Returns what to call a stream that a page made, or undefined for any other. */
export function ownStreamName(id) {
  const [, tab, source] = id.match(/^(page-\d+)(?:-(\w+))?$/) ?? [];
  if (!tab) return undefined;
  const place = loadShared("tabs", []).indexOf(tab);
  const what = source === "file" ? "Video file" : source ? `Webcam ${source}` : "Webcam";
  return place < 0 ? `${what} of another browser (${tab.slice(-4)})` : what + (place ? `, tab ${place + 1}` : "");
}

async function claimName() {
  const [last, known] = [load("tab", null), loadShared("tabs", [])];
  const fresh = `page-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
  for (const name of [last, ...known, fresh].filter(Boolean)) {
    if (!(await lock(name, name === last))) continue;
    store("tabs", [...new Set([...loadShared("tabs", []), name])]);
    store("tab", name);
    return name;
  }
  return fresh; // a page without HTTPS has no locks, and no webcam either
}

/** Resolves to whether this page got the lock, which it then holds until it closes. */
function lock(name, isWorthWaiting) {
  const options = isWorthWaiting ? { signal: AbortSignal.timeout(HANDOVER_MS) } : { ifAvailable: true };
  return new Promise((resolve) => {
    const hold = (granted) => {
      resolve(Boolean(granted));
      return granted && new Promise(() => {});
    };
    if (navigator.locks) navigator.locks.request(name, options, hold).catch(() => resolve(false));
    else resolve(false);
  });
}
