// Building elements. Names and paths enter the page only as text nodes and properties.

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const createDiv = (className, ...children) => createElement("div", { className }, ...children);
export const createKey = (key) => createElement("kbd", {}, key);

/** Pressing `key` clicks the button, while it is visible and no text field has the focus. */
export function createButton(text, key, onclick, className = "") {
  const button = createElement("button", { onclick, className, type: "button" }, text);
  if (key) {
    button.append(" ", createKey(key));
    button.dataset.keys = key.toLowerCase();
  }
  return button;
}

export function createCrop(faceId) {
  const properties = { loading: "lazy", alt: "", draggable: false, className: "crop" };
  return createElement("img", { ...properties, src: `crops/${faceId}` });
}

export const createEmptyState = (title, ...details) =>
  createDiv("empty", createElement("h2", {}, title), createElement("p", {}, ...details));

export function openDialog(className, title, ...children) {
  const heading = createElement("h2", {}, title);
  const closeButton = createButton("Close", "Esc", () => dialog.close());
  const dialog = createElement("dialog", { className, ariaLabel: title },
    createDiv("dialog-header", heading, closeButton), ...children);
  dialog.onclose = () => dialog.remove();
  dialog.onmousedown = (event) => event.target === dialog && dialog.close(); // the backdrop
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export const formatNumber = (value) => Math.round(value).toLocaleString("en");
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatReason = (reason) => reason.replaceAll("_", " ");
export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatNumber(count)} ${Math.round(count) === 1 ? singular : plural}`;
export const buildHash = (view, query) => `#${view}?${new URLSearchParams(query)}`;
