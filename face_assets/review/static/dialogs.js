// The dialogs: a face's details, choosing an identity, a name, photo search and help.
import { getJson, postFile, postJson, saveEdit, showError } from "./client.js";
import { buildHash, createButton, createCrop, createDiv, createElement, createKey, formatCount, formatPercent, formatReason, openDialog } from "./dom.js";

const PICKER_LENGTH = 8;
const SHORTCUTS = [
  ["Q I F E", "Questions, identities, faces, edits"], ["/", "Search"], ["Z", "Undo this tab's last edit"], ["Ctrl+Enter", "Apply"],
  ["1…9 Y", "Question: the same person as that candidate"], ["N", "Question: none of the candidates"], ["S", "Question: skip"],
  ["← → ↑ ↓", "Move in a grid. With Shift, select"], ["Space", "Select"], ["A", "Select all that are loaded"], ["Enter", "Open"],
  ["M", "Move or restore faces, merge identities"], ["S", "Make the selected faces a new identity"], ["D", "Drop"], ["N", "Name an identity"],
];

const waitForClose = (dialog) => new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue)));
const createFaceLink = (text, onclick) => createButton(text, null, onclick, "link");

function createIdentityRow(identity, onclick) {
  const similarity = identity.similarity === undefined ? "" : `, similarity ${identity.similarity.toFixed(2)}`;
  return createElement("button", { className: "identity-row", type: "button", onclick },
    createDiv("row-faces", identity.face_ids.map(createCrop)),
    createElement("b", {}, identity.name),
    createElement("small", {}, formatCount(identity.face_count, "face") + similarity));
}

function createOriginal(face) {
  const box = createDiv("box");
  Object.assign(box.style, {
    left: `${(100 * face.x1) / face.photo_width}%`, width: `${(100 * (face.x2 - face.x1)) / face.photo_width}%`,
    top: `${(100 * face.y1) / face.photo_height}%`, height: `${(100 * (face.y2 - face.y1)) / face.photo_height}%`,
  });
  const image = createElement("img", { src: `originals/${face.id}`, alt: face.source });
  const frame = createDiv("frame", image, box);
  frame.style.setProperty("--ratio", face.photo_width / face.photo_height);
  image.onerror = async () => frame.replaceWith(createElement("p", {}, (await (await fetch(image.src)).json()).error));
  return createDiv("original", frame);
}

export async function openFace(faceId) {
  const face = await getJson("face", { face_id: faceId }).catch(showError);
  if (!face) return;
  const submitEdit = (command, message, parameters) => {
    dialog.close();
    saveEdit(command, { face_ids: [faceId], ...parameters }, message);
  };
  const moveFace = async () => {
    const identity = await pickIdentity("Move the face to", [faceId], face.identity);
    if (identity) submitEdit("move_faces", `Moved to ${identity}`, { identity });
  };
  const openOriginalFace = () => {
    dialog.close();
    openFace(face.duplicate_of);
  };
  const outcome = face.dropped
    ? [createElement("b", {}, `Dropped as ${formatReason(face.dropped)}`), createElement("small", {}, face.drop_description)]
    : [createElement("a", { href: buildHash("faces", { identity: face.identity }) }, face.identity), createElement("small", {}, `Confidence ${formatPercent(face.confidence)}`)];
  const trace = createElement("dl", { className: "trace" }, createElement("dd", {}, "Loading…"));
  const dialog = openDialog("face-dialog", face.source, createDiv("face-body", createOriginal(face),
    createDiv("face-details",
      createDiv("face-summary", createCrop(faceId), createDiv("", outcome,
        face.claimed_name && createElement("small", {}, `Labelled ${face.claimed_name}`),
        face.dropped === "duplicate" && createFaceLink("Open the original face", openOriginalFace))),
      createDiv("face-actions",
        createButton(face.dropped ? "Restore to…" : "Move to…", "M", moveFace),
        createButton("New identity", "S", () => submitEdit("split_faces", "Made a new identity")),
        !face.dropped && createButton("Drop", "D", () => submitEdit("drop_faces", "Dropped"), "danger")),
      createElement("h3", {}, "How the last run decided"), trace)));
  const lines = await getJson("explanation", { face_id: faceId }).catch((error) => [{ message: error.message }]);
  trace.replaceChildren(...lines.flatMap(({ stage, message }) => [stage && createElement("dt", {}, stage), createElement("dd", {}, message)]).filter(Boolean));
}

/** Resolves to the chosen name, or to "". It starts with the identities that resemble `faceIds`. */
export function pickIdentity(title, faceIds, excludedName) {
  const input = createElement("input", { type: "text", placeholder: "Search by name", ariaLabel: "Search by name" });
  const list = createDiv("identity-list");
  const dialog = openDialog("picker", title, input, list);

  async function loadRows() {
    const search = input.value;
    let identities = search ? [] : await postJson("suggestions", { face_ids: faceIds });
    identities = identities.filter((each) => each.name !== excludedName);
    if (!identities.length) identities = (await getJson("identities", { search, sort: "largest", limit: PICKER_LENGTH })).items;
    if (search !== input.value) return;
    const rows = identities.filter((each) => each.name !== excludedName).map((each) => createIdentityRow(each, () => dialog.close(each.name)));
    list.replaceChildren(...(rows.length ? rows : [createElement("p", {}, "No other identity has that name.")]));
  }

  let loading = loadRows().catch(showError);
  input.oninput = () => (loading = loadRows().catch(showError));
  dialog.onkeydown = (event) => {
    const controls = [input, ...list.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) controls[controls.indexOf(event.target) + step]?.focus();
    else if (event.key === "Enter" && event.target === input) loading.then(() => list.querySelector("button")?.click());
    else return;
    event.preventDefault();
  };
  input.focus();
  return waitForClose(dialog);
}

/** Resolves to the typed name, or to "". */
export function askName(identity) {
  const input = createElement("input", { type: "text", required: true, ariaLabel: "Name", placeholder: "Name" });
  const form = createElement("form", {}, input, createElement("button", { className: "primary" }, "Save"));
  const dialog = openDialog("picker", `Name ${identity}`, form);
  form.onsubmit = (event) => {
    event.preventDefault();
    dialog.close(input.value.trim());
  };
  input.focus();
  return waitForClose(dialog);
}

export async function openPhotoSearch(file) {
  if (!file) return;
  const list = createDiv("identity-list", createElement("progress"));
  const dialog = openDialog("picker", `Identities like ${file.name}`, list);
  const openIdentity = ({ name }) => {
    dialog.close();
    location.hash = buildHash("faces", { identity: name });
  };
  try {
    const identities = await postFile("search-photo", file);
    if (!identities.length) throw new Error("No face was found in this photo.");
    list.replaceChildren(...identities.map((each) => createIdentityRow(each, () => openIdentity(each))));
    list.firstChild.focus();
  } catch (error) {
    list.replaceChildren(createElement("p", {}, error.message));
  }
}

export function openHelp() {
  const rows = SHORTCUTS.flatMap(([keys, text]) => [createElement("dt", {}, keys.split(" ").map(createKey)), createElement("dd", {}, text)]);
  openDialog("picker", "Keyboard shortcuts", createElement("dl", { className: "shortcuts" }, rows));
}
