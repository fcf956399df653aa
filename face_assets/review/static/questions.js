// The queue: one question at a time, answered with one key.
import { getJson, postJson, saveChange, saveEdit, showError } from "./client.js";
import { openFace } from "./dialogs.js";
import { buildHash, createButton, createCrop, createDiv, createElement, createEmptyState, createKey, formatCount, formatReason } from "./dom.js";

const RETRY_MILLISECONDS = 500;
const TITLES = {
  merge: "Is this the same person as another identity?",
  split: "Do these faces belong with the rest of their identity?",
  belong: "Does this face belong to its identity?",
  restore: "Was this face wrongly dropped?",
};

function createSubject({ kind, subject }) {
  const { dropped } = subject.faces[0];
  const faces = subject.faces.map((face) =>
    createElement("button", { onclick: () => openFace(face.id), ariaLabel: "Open the original photo" }, createCrop(face.id)));
  faces[0].dataset.keys = "o";
  const link = createElement("a", { href: buildHash("faces", { identity: subject.identity }) }, subject.identity);
  const count = formatCount(subject.face_count, "face");
  const caption = dropped ? [`Dropped as ${formatReason(dropped)}`] : [`${kind === "merge" ? "All of" : `${count} of`} `, link];
  return createElement("section", { className: "subject", ariaLabel: "The faces in question" },
    createDiv(faces.length > 1 ? "subject-faces several" : "subject-faces", faces),
    createElement("p", {}, caption),
    createElement("p", { className: "hint" }, createKey("O"), " opens the original"));
}

function createCandidate(question, group, index, onclick) {
  const isOwn = index === 0 && ["belong", "split"].includes(question.kind);
  const button = createElement("button", { className: "candidate", onclick },
    createDiv("candidate-faces", group.faces.map((face) => createCrop(face.id))),
    createDiv("candidate-caption",
      createKey(index + 1), index === 0 && createKey("Y"),
      createElement("b", { title: group.identity }, group.identity),
      isOwn && createElement("span", { className: "tag" }, "its identity"),
      createElement("small", {}, formatCount(group.face_count, "face"))));
  button.dataset.keys = index ? `${index + 1}` : "1 y";
  return button;
}

export function createQuestionsView() {
  const element = createDiv("questions");
  let requestCount = 0;

  function renderQuestion(question, openCount) {
    // Further keys are ignored until the next question shows, so none answers an unseen one.
    const submitOnce = (action) => (event) => {
      if (element.classList.contains("busy")) return;
      element.classList.add("busy");
      event.currentTarget.classList.add("chosen");
      action();
    };
    const answer = (choice, message) => submitOnce(() => saveChange("answer", { question_id: question.id, choice }, message));
    const candidates = question.candidates.map((group, index) =>
      createCandidate(question, group, index, answer(index, `Saved: the same person as ${group.identity}`)));
    const [{ id: faceId }] = question.subject.faces;
    const dropFace = submitOnce(() => saveEdit("drop_faces", { face_ids: [faceId] }, "Dropped"));
    const skipQuestion = submitOnce(() => postJson("skip", { question_id: question.id }).then(refresh, showError));
    element.replaceChildren(
      createDiv("view-header", createElement("h1", {}, TITLES[question.kind]), createElement("small", {}, `${formatCount(openCount, "question")}, the most useful first`)),
      createDiv("comparison", createSubject(question),
        createElement("section", { ariaLabel: "Candidates" },
          createElement("p", { className: "hint" }, "Press the number of the same person"),
          createDiv(candidates.length > 2 ? "candidates" : "candidates few", candidates))),
      createDiv("action-bar",
        createButton(candidates.length > 1 ? "No, none of them" : "No", "N", answer(null, "Saved: a different person")),
        question.subject.face_count === 1 && createButton("Drop the face", "D", dropFace),
        createButton("Skip", "S", skipQuestion)));
  }

  async function refresh() {
    const requestNumber = ++requestCount;
    const { question, open_count: openCount, progress, problem } = await getJson("question");
    if (requestNumber !== requestCount) return;
    element.classList.remove("busy");
    const browseLink = createElement("a", { href: "#identities" }, "Browse the identities");
    if (question) return renderQuestion(question, openCount);
    if (progress < 1) {
      const bar = createElement("progress", { value: progress });
      element.replaceChildren(createEmptyState("Finding the likely errors", bar, browseLink, " meanwhile."));
      setTimeout(() => element.isConnected && refresh().catch(showError), RETRY_MILLISECONDS);
    } else {
      element.replaceChildren(createEmptyState(problem ? "No questions" : "No questions left", problem && `${problem} `, browseLink, "."));
    }
  }

  return { element, refresh, isStatic: true };
}
