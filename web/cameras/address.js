// Reads a camera's address as people type or paste it.

const HOST = /^(?:[\p{L}\w.-]+|\[[\da-f:.%\w-]+\])(?::\d{1,5})?(?=[/?]|$)/iu;

/** Returns `{source, username, password}` with the login taken out of the address, or undefined if it is no URL. */
export function parseAddress(text) {
  const [, scheme = "rtsp://", rest] = text.trim().match(/^([a-z][a-z\d+]*:\/\/)?(.*)$/is);
  // A password may be typed raw, with / and ? in it. Then the host follows the last @.
  const usual = rest.match(/^[^/?]*@/)?.[0].length ?? 0;
  const start = HOST.test(rest.slice(usual)) ? usual : rest.lastIndexOf("@") + 1;
  if (!HOST.test(rest.slice(start))) return undefined;
  // With a further @ there are two readings, and the service explains that.
  if (!start || rest.includes("@", start)) return { source: scheme + rest };
  const [username, password] = rest.slice(0, start - 1).split(/:(.*)/s, 2).map(decoded);
  return { source: scheme + rest.slice(start), username, password };
}

/** Returns the scheme, host and port: all that decides who is sent the login. */
export const serverOf = (source) => source.toLowerCase().split(/[/?]/, 3).join("/");

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a % that was typed raw
  }
}
