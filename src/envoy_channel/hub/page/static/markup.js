// Draws the tree that the hub made from a message's Markdown. Only these elements can appear.

const TAGS = new Set(
  "p br hr em strong s code pre span blockquote ul ol li table thead tbody tr th td a".split(" "),
);

/**
 * @param {Markup} node
 * @returns {Node}
 */
export function drawMarkup(node) {
  if (typeof node === "string") return document.createTextNode(node);
  const element = document.createElement(TAGS.has(node.tag) ? node.tag : "span");
  if (node.class) element.className = `md-${node.class}`;
  for (const child of node.children) element.append(drawMarkup(child));
  if (element instanceof HTMLOListElement && node.start !== undefined) element.start = node.start;
  if (element instanceof HTMLParagraphElement) element.dir = "auto";
  if (element instanceof HTMLAnchorElement && /^https?:\/\//i.test(node.href ?? "")) {
    const href = node.href;
    Object.assign(element, { href, title: href, target: "_blank", rel: "noopener noreferrer" });
  }
  if (!(element instanceof HTMLTableElement)) return element;
  const scroller = Object.assign(document.createElement("div"), { className: "table" });
  scroller.append(element);
  return scroller;
}
