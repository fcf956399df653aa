// Calling the server, and telling the user the outcome.
import { formatCount } from "./dom.js";

const TOAST_MILLISECONDS = { success: 3000, error: 8000 };
let toastTimer;

/** Emits "change" after this tab has changed the corrections. */
export const events = new EventTarget();

async function sendRequest(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server has stopped. Earlier edits are saved: run face-assets review again.");
  });
  const isJson = response.headers.get("content-type") === "application/json";
  if (!response.ok) throw new Error(isJson ? (await response.json()).error : await response.text());
  return response.json();
}

export const getJson = (path, query = {}) => sendRequest(`${path}?${new URLSearchParams(query)}`);
export const postJson = (path, body = {}) => sendRequest(path, { method: "POST", body: JSON.stringify(body) });
export const postFile = (path, file) => sendRequest(path, { method: "POST", body: file });

export function showToast(message, kind = "success") {
  const toast = Object.assign(document.getElementById("toast"), { textContent: message, className: kind });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.className = ""), TOAST_MILLISECONDS[kind]);
}

export const showError = (error) => showToast(error.message, "error");

// This tab's edits, oldest first, so that its undo leaves another tab's edits alone.
const readOwnEdits = () => JSON.parse(sessionStorage.getItem("edits") ?? "[]");
const writeOwnEdits = (reviewIds) => sessionStorage.setItem("edits", JSON.stringify(reviewIds));
export const getLastOwnEdit = () => readOwnEdits().at(-1);

let lastRequest = Promise.resolve();

/** Changes run in the order of their keystrokes. Resolves to null if `action` fails. */
function enqueueChange(action, beforeRefresh) {
  lastRequest = lastRequest.then(action).catch((error) => showError(error) ?? null).then((result) => {
    if (result) beforeRefresh?.(result);
    events.dispatchEvent(new Event("change"));
    return result;
  });
  return lastRequest;
}

export function saveChange(path, body, message, beforeRefresh) {
  return enqueueChange(async () => {
    const edit = await postJson(path, body);
    writeOwnEdits([...readOwnEdits(), edit.review_id]);
    const similarFaces = formatCount(edit.similar_count, "similar face");
    showToast(edit.similar_count ? `${message}, with ${similarFaces}` : message);
    return edit;
  }, beforeRefresh);
}

export const saveEdit = (command, parameters, message, beforeRefresh) =>
  saveChange("edit", { command, ...parameters }, message, beforeRefresh);

export function undoEdit(reviewId) {
  return enqueueChange(async () => {
    const undoneId = reviewId ?? getLastOwnEdit();
    if (!undoneId) throw new Error("This tab has made no edit. Edits lists the earlier ones.");
    writeOwnEdits(readOwnEdits().filter((each) => each !== undoneId));
    const { is_applied: isApplied } = await postJson("undo", { review_id: undoneId });
    showToast(isApplied ? "Undone. It shows after the next Apply." : "Undone");
    return undoneId;
  });
}
