// The latest edits in corrections.csv, each of which can be undone.
import { getJson, undoEdit } from "./client.js";
import { createButton, createCrop, createDiv, createElement, createEmptyState, formatCount } from "./dom.js";

// A title, and the words between the row's faces and its targets.
const ACTION_TEXTS = {
  drop: ["Dropped"], name: ["Named"], move: ["Same person", "belongs with"], merge: ["Same person", "and"],
  separate: ["Different people", "is not"], reject: ["Different people", "is not"], split: ["New identity", "apart from"],
};

function formatTime(reviewId) {
  const isoTime = reviewId.replace(/(....)(..)(..)T(..)(..)(..).*/, "$1-$2-$3T$4:$5:$6Z");
  return new Date(isoTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

function createEdit(edit) {
  const [title, relation] = ACTION_TEXTS[edit.action];
  const origin = edit.review_id ? formatTime(edit.review_id) : "Typed in the file";
  return createElement("li", {},
    createDiv("edit-title",
      createElement("b", {}, edit.name ? `${title} ${edit.name}` : title),
      createElement("small", {}, `${origin}, ${formatCount(edit.row_count, "row")}`)),
    createDiv("row-faces", edit.face_ids.map(createCrop),
      edit.target_ids.length > 0 && createElement("small", {}, relation), edit.target_ids.map(createCrop)),
    createElement("span", { className: edit.is_pending ? "tag pending" : "tag" }, edit.is_pending ? "not applied yet" : "applied"),
    edit.review_id && createButton("Undo", null, () => undoEdit(edit.review_id)));
}

export function createEditsView() {
  const body = createDiv("");
  const header = createDiv("view-header", createElement("h1", {}, "Edits"), createElement("small", {}, "Saved in corrections.csv, newest first"));
  async function refresh() {
    const edits = await getJson("edits");
    body.replaceChildren(edits.length
      ? createElement("ol", { className: "edits" }, edits.map(createEdit))
      : createEmptyState("No edits yet", "Answer a question, or select faces or identities."));
  }
  return { element: createDiv("", header, body), refresh };
}
