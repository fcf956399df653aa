// The views of identities and of faces: their filters, their tiles and their actions.
import { getJson, saveEdit } from "./client.js";
import { askName, openFace, pickIdentity } from "./dialogs.js";
import { buildHash, createButton, createCrop, createDiv, createElement, formatCount, formatPercent, formatReason } from "./dom.js";
import { createGrid } from "./grid.js";

const LOW_CONFIDENCE = 0.8;
const CONFIDENCE_FILTER = ["max_confidence", "Confidence", { "": "Any", 0.95: "Up to 95%", 0.8: "Up to 80%", 0.5: "Up to 50%" }];
const SIZE_RANGES = { "": "Any", "1-1": "1 face", "2-4": "2 to 4", "5-19": "5 to 19", "20-99": "20 to 99", "100-": "100 or more" };

const labelValues = (values, formatLabel = String) => Object.fromEntries(values.map((value) => [value, formatLabel(value)]));
const removeEmptyValues = (query) => Object.fromEntries(Object.entries(query).filter(([, value]) => value));

/** Each filter is [parameter, label, { value: caption }]. The value "" is the default. */
function createFilters(viewName, query, status, filters) {
  if (status.sources.length > 1) filters.push(["source", "Source", { "": "Any", ...labelValues(status.sources) }]);
  return createDiv("filters", filters.map(([name, label, captions]) => {
    const values = ["", ...Object.keys(captions).filter(Boolean)];
    const select = createElement("select", { name }, values.map((value) => createElement("option", { value }, captions[value])));
    select.value = query[name] ?? "";
    select.onchange = () => (location.hash = buildHash(viewName, removeEmptyValues({ ...query, [name]: select.value })));
    return createElement("label", {}, createElement("span", {}, label), select);
  }));
}

const createConfidence = (confidence) =>
  createElement("small", { className: confidence < LOW_CONFIDENCE ? "low" : "", title: "Confidence" }, formatPercent(confidence));
const createPendingTag = (item) => item.is_pending && createElement("span", { className: "tag pending", title: "Saved, and not applied yet" }, "edited");

async function renameIdentity(identity, beforeRefresh) {
  const name = await askName(identity);
  if (name) await saveEdit("name_identity", { identity, name }, `Named ${name}`, beforeRefresh);
}

async function mergeIntoPicked(identity, faceIds, beforeRefresh) {
  const target = await pickIdentity(`Merge ${identity} with`, faceIds, identity);
  if (target) await saveEdit("merge_identities", { identities: [target, identity] }, `Merged with ${target}`, beforeRefresh);
}

export function createIdentitiesView(query, status) {
  const { size = "", ...parameters } = query;
  const [minSize, maxSize] = size.split("-");
  const summary = createElement("small");
  const submitEdit = (command, selected, verb) => {
    grid.markSaving();
    saveEdit(command, { identities: selected.map((each) => each.name) }, `${verb} ${formatIdentities(selected.length)}`);
  };
  const formatIdentities = (count) => formatCount(count, "identity", "identities");
  const grid = createGrid({
    className: "identities",
    async loadPage(offset, limit) {
      const page = await getJson("identities", removeEmptyValues({ ...parameters, min_size: minSize, max_size: maxSize, offset, limit }));
      const fileLink = createElement("a", { href: buildHash("faces", { search: query.search }) }, "Search file names instead");
      summary.replaceChildren(formatIdentities(page.total), ...(query.search ? [". ", fileLink] : []));
      return page;
    },
    getKey: (identity) => identity.name,
    renderItem: (identity) => [
      createDiv(identity.face_ids.length > 1 ? "cover" : "cover single", identity.face_ids.map(createCrop)),
      createPendingTag(identity),
      createDiv("caption", createElement("b", { title: identity.name }, identity.name)),
      createDiv("caption", createElement("small", {}, formatCount(identity.face_count, "face")), createConfidence(identity.min_confidence)),
    ],
    openItem: (identity) => (location.hash = buildHash("faces", { identity: identity.name })),
    formatSelection: formatIdentities,
    createActions: (selected) => [
      selected.length > 1 && createButton("Merge", "M", () => submitEdit("merge_identities", selected, "Merged")),
      selected.length === 1 && createButton("Merge with…", "M", () => mergeIntoPicked(selected[0].name, selected[0].face_ids, grid.markSaving)),
      selected.length === 1 && createButton("Name…", "N", () => renameIdentity(selected[0].name, grid.markSaving)),
      createButton("Drop", "D", () => submitEdit("drop_identities", selected, "Dropped"), "danger"),
    ],
  });
  const filters = createFilters("identities", query, status, [
    ["sort", "Sort", { "": "Least confident", largest: "Largest", smallest: "Smallest", name: "Name" }],
    ["size", "Size", SIZE_RANGES],
    CONFIDENCE_FILTER,
  ]);
  const header = createDiv("view-header", createElement("h1", {}, "Identities"), summary, filters);
  return { element: createDiv("browse", header, grid.elements), refresh: grid.refresh };
}

export function createFacesView(query, status) {
  const summary = createElement("small");
  const fileList = createElement("ul", { className: "files" });
  let faceIds = [];
  const followIdentity = ({ identity }) => {
    query.identity = identity; // the refresh comes before the navigation
    location.replace(buildHash("faces", query));
  };
  const submitEdit = (command, selected, message, parameters) => {
    grid.markSaving();
    saveEdit(command, { face_ids: selected.map((face) => face.id), ...parameters }, `${formatCount(selected.length, "face")} ${message}`);
  };
  const moveFaces = async (selected) => {
    const identity = await pickIdentity(`Move ${formatCount(selected.length, "face")} to`, selected.map((face) => face.id), query.identity);
    if (identity) submitEdit("move_faces", selected, `moved to ${identity}`, { identity });
  };
  const grid = createGrid({
    className: "faces",
    async loadPage(offset, limit) {
      const page = await getJson("faces", { ...query, offset, limit });
      if (!offset) faceIds = page.items.map((face) => face.id);
      summary.textContent = formatCount(page.total, "face");
      fileList.replaceChildren(...page.files_without_faces.map(({ source, dropped }) =>
        createElement("li", {}, createElement("code", {}, source), ` has no face: ${formatReason(dropped)}`)));
      return page;
    },
    getKey: (face) => face.id,
    renderItem: (face) => [
      createDiv(face.dropped ? "cover single dropped" : "cover single", createCrop(face.id)),
      createPendingTag(face),
      face.dropped
        ? createDiv("caption", createElement("small", { className: "reason" }, formatReason(face.dropped)))
        : createDiv("caption", !query.identity && createElement("small", { title: face.identity }, face.identity), createConfidence(face.confidence)),
    ],
    openItem: (face) => openFace(face.id),
    formatSelection: (count) => formatCount(count, "face"),
    createActions: (selected) => [
      createButton(selected.every((face) => face.dropped) ? "Restore to…" : "Move to…", "M", () => moveFaces(selected)),
      createButton("New identity", "S", () => submitEdit("split_faces", selected, "made a new identity")),
      createButton("Drop", "D", () => submitEdit("drop_faces", selected, "dropped"), "danger"),
    ],
  });
  const outcomes = { "": "Any", kept: "Kept", dropped: "Dropped", ...labelValues(status.drop_reasons, (reason) => `Dropped: ${formatReason(reason)}`) };
  const filters = createFilters("faces", query, status, [
    ["sort", "Sort", { "": "Least confident", pose: "Most turned", quality: "Best quality", file: "File order" }],
    ...(query.identity ? [] : [["outcome", "Outcome", outcomes]]),
    ["pose", "Pose", { "": "Any", frontal: "Frontal", turned: "Turned", profile: "Profile" }],
    CONFIDENCE_FILTER,
  ]);
  const identityActions = query.identity && [
    createButton("Name…", "N", () => renameIdentity(query.identity, followIdentity)),
    createButton("Merge with…", "W", () => mergeIntoPicked(query.identity, faceIds, followIdentity)),
  ];
  const header = createDiv("view-header", createElement("h1", {}, query.identity ?? "Faces"), summary, identityActions, filters);
  return { element: createDiv("browse", header, fileList, grid.elements), refresh: grid.refresh };
}
