// What users and models say reaches the page only as text nodes, and never as markup.

export const element = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** A screen reader speaks each change, even to the same words. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
