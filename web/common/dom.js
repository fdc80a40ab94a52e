// Finds and makes elements. Text from users and models becomes text nodes, never markup.

export const element = (id) => document.getElementById(id);

/** Returns a new element. Children that are false or empty are left out. */
export function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Sets a node's text only if it differs, because a screen reader speaks every change. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
