// The header, the keyboard shortcuts, and the view that the URL's hash selects.
import { createFacesView, createIdentitiesView } from "./browse.js";
import { events, getJson, getLastOwnEdit, postJson, showError, showToast, undoEdit } from "./client.js";
import { openHelp, openPhotoSearch } from "./dialogs.js";
import { buildHash, createElement, formatCount, formatNumber } from "./dom.js";
import { createEditsView } from "./edits.js";
import { createQuestionsView } from "./questions.js";

const POLL_MILLISECONDS = { idle: 2000, running: 400 };
const MAX_QUICK_FACE_COUNT = 200_000; // with more, the questions take too long to be the first screen
const SEARCH_DELAY_MILLISECONDS = 200;
// Each returns { element, refresh }, and may leave `isStatic` set to ignore other tabs' edits.
const VIEWS = { questions: createQuestionsView, identities: createIdentitiesView, faces: createFacesView, edits: createEditsView };

const getElement = (id) => document.getElementById(id);
const main = document.querySelector("main");
let status = null;
let view = null;
let pollTimer, searchTimer;

function parseHash() {
  const [name, query] = location.hash.slice(1).split("?");
  return [Object.hasOwn(VIEWS, name) ? name : "questions", Object.fromEntries(new URLSearchParams(query))];
}

function showView() {
  const [name, query] = parseHash();
  const focusedFilter = main.contains(document.activeElement) && document.activeElement.name;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  view = VIEWS[name](query, status);
  main.replaceChildren(view.element);
  scrollTo(0, 0);
  if (document.activeElement !== getElement("search")) {
    getElement("search").value = query.search ?? "";
    (main.querySelector(`[name="${focusedFilter}"]`) ?? main).focus({ preventScroll: true });
  }
  view.refresh().catch(showError);
}

function showBanner(message, className, fraction) {
  const banner = Object.assign(getElement("banner"), { hidden: !message, className });
  banner.firstChild.textContent = message;
  if (typeof fraction === "number") banner.lastChild.value = fraction;
  else banner.lastChild.removeAttribute("value");
}

function renderHeader() {
  const { estimated_errors: errors, rebuild } = status;
  const changeCount = status.pending_edit_count + status.undone_row_count;
  getElement("project").textContent = status.project;
  getElement("estimate").replaceChildren(
    createElement("b", {}, `≈ ${formatNumber(errors.wrong_faces + errors.split_people)}`), " errors left");
  getElement("estimate").title = `An estimate: ${formatCount(errors.wrong_faces, "wrong face")}, ${formatCount(errors.split_people, "split person", "split people")}`;
  getElement("undo").disabled = !getLastOwnEdit();
  getElement("apply").textContent = changeCount ? `Apply ${formatCount(changeCount, "edit")}` : "Apply";
  getElement("apply").disabled = rebuild.state === "running";
  getElement("apply").classList.toggle("primary", changeCount > 0);
  const messages = { running: `Rebuilding the dataset. ${rebuild.message}`, failed: `Apply failed. ${rebuild.message}` };
  showBanner(messages[rebuild.state], rebuild.state, rebuild.fraction);
}

async function updateStatus(isViewCurrent = false) {
  const previous = status;
  try {
    status = await getJson("status");
    renderHeader();
    if (previous?.rebuild.state === "running" && status.rebuild.state === "succeeded") showToast("The dataset is up to date");
    const isReplaced = previous?.dataset_version !== status.dataset_version;
    const isEdited = previous?.corrections_version !== status.corrections_version;
    if (!view && !location.hash && status.face_count > MAX_QUICK_FACE_COUNT) history.replaceState(null, "", "#identities");
    if (!view) showView();
    else if (isReplaced || (isEdited && !isViewCurrent && !view.isStatic)) view.refresh().catch(showError);
  } catch (error) {
    showBanner(error.message, "failed");
  }
  clearTimeout(pollTimer);
  pollTimer = setTimeout(updateStatus, POLL_MILLISECONDS[status?.rebuild.state] ?? POLL_MILLISECONDS.idle);
}

/** Show the identities with that name or, if there are none, the faces with that file name. */
async function searchText() {
  clearTimeout(searchTimer);
  const search = getElement("search").value.trim();
  const { total } = await getJson("identities", { search, limit: 1 });
  if (search === getElement("search").value.trim()) location.hash = buildHash(total ? "identities" : "faces", { search });
}

function handleKey(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) return getElement("apply").click();
  const key = event.key.toLowerCase();
  const isTyping = event.target.matches("input, select, textarea");
  const hasModifier = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (isTyping && key === "escape" && !event.target.closest("dialog")) main.focus({ preventScroll: true });
  if (isTyping || hasModifier || event.repeat) return;
  const dialog = [...document.querySelectorAll("dialog[open]")].at(-1);
  const buttons = [...(dialog ?? main).querySelectorAll("[data-keys]")];
  const button = buttons.find((each) => each.dataset.keys.split(" ").includes(key) && each.checkVisibility());
  const shortcuts = {
    q: () => (location.hash = "questions"), i: () => (location.hash = "identities"),
    f: () => (location.hash = "faces"), e: () => (location.hash = "edits"),
    "/": () => getElement("search").select(), z: () => undoEdit(), "?": openHelp,
  };
  const action = button ? () => button.click() : !dialog && shortcuts[key];
  if (!action) return;
  event.preventDefault();
  action();
}

events.addEventListener("change", () => view.refresh().catch(showError).then(() => updateStatus(true)));
addEventListener("hashchange", () => status && showView());
addEventListener("keydown", handleKey);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  openPhotoSearch(event.dataTransfer.files[0]);
});
getElement("search").oninput = () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => searchText().catch(showError), SEARCH_DELAY_MILLISECONDS);
};
getElement("search-form").onsubmit = (event) => {
  event.preventDefault();
  searchText().then(() => main.focus(), showError);
};
getElement("search-photo").onclick = () => getElement("photo-file").click();
getElement("photo-file").onchange = (event) => {
  openPhotoSearch(event.target.files[0]);
  event.target.value = "";
};
getElement("undo").onclick = () => undoEdit();
getElement("help").onclick = openHelp;
getElement("apply").onclick = () => postJson("apply").then(() => updateStatus(), showError);
updateStatus();
