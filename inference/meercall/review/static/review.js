/** @file The page's entry point: switching between the two views, and their common commands. */

import { getJson, postJson } from "./api.js";
import { PAST_PARTICIPLES, revertLastStep, saveEdit } from "./edit-history.js";
import { gridView } from "./grid.js";
import { addKeyboardListeners, createCommandButtons } from "./keyboard.js";
import {
  $,
  createKeyButton,
  enqueueAction,
  getClassColour,
  hashParameters,
  reviewSummary,
  setOptions,
  showError,
  showMessage,
  updateUrlHash,
} from "./page.js";
import { CONTEXT_SECONDS } from "./player.js";
import { formatTime } from "./spectrogram.js";
import { timelineView } from "./timeline.js";

/**
 * The interface of the grid and the timeline.
 * @typedef {object} View
 * @property {string} name Its value in the URL hash and in the body's `data-view`.
 * @property {HTMLElement} element
 * @property {import("./keyboard.js").Command[]} commands The commands of this view only.
 * @property {string} hint Short instructions for the user.
 * @property {(call?: import("./api.js").Call) => unknown} open Loads it after it becomes active.
 * @property {() => import("./api.js").Call | undefined} getFocusedCall
 * @property {(action: string) => object} getEditTarget Returns the fields of an edit that identify
 *   the selection. They may override `action`.
 * @property {(edit: object, isUndoOrRedo: boolean) => unknown} handleEdit Shows a saved edit.
 * @property {(marginSeconds: number) => unknown} play Plays the selection.
 * @property {() => unknown} redraw Draws the loaded spectrograms again.
 * @property {() => unknown} reloadSpectrograms Fetches the spectrograms again.
 * @property {() => unknown} refreshCalls Fetches the visible calls again.
 * @property {() => unknown} loadNewCandidates Shows the candidates that the server has added.
 */

const CLASS_KEYS = "1234567890";
const ATTRIBUTE_KEYS = "fgh";
const POLL_INTERVAL_MS = 700;
const MAX_SUGGESTED_RECORDING_COUNT = 500;
const DECISION_FILTER_OPTIONS = [
  ["undecided", "not reviewed"],
  ["decided", "reviewed"],
  ["not_a_call", "not a call"],
];
/** The IDs of the header's controls. Their values are stored in the URL hash under these names. */
const DISPLAY_CONTROL_IDS = ["low", "high", "contrast", "speed"];

/** @type {View} */
let activeView = gridView;

const toOptions = (values) => values.map((value) => [value]);

/** Fetches the summary, and updates the progress, the filters and the class buttons. */
async function loadSummary() {
  const previousClasses = reviewSummary.classes.join("\n");
  Object.assign(reviewSummary, await getJson("summary"));
  const { classes, decided: decidedCount, total: totalCount } = reviewSummary;
  Object.assign($("progress"), { max: totalCount || 1, value: decidedCount });
  $("#review-progress span").textContent = `${decidedCount} of ${totalCount} reviewed` +
    (reviewSummary.is_proposing ? ", still detecting calls" : "");
  $("#detection-errors").textContent = reviewSummary.problems.join(" ");
  const statusOptions = toOptions(Object.keys(reviewSummary.statuses));
  setOptions($("#filters").status, [...DECISION_FILTER_OPTIONS, ...statusOptions], 1);
  if (previousClasses === classes.join("\n")) return;
  setOptions($("#filters").label, toOptions(classes), 1);
  setOptions($("#known-classes"), toOptions(classes));
  $("#classes").replaceChildren(...classes.map(createClassButton));
}

function createClassButton(label, index) {
  const handleClick = () => enqueueAction(() => labelSelection(label));
  const button = createKeyButton(CLASS_KEYS[index], label, handleClick);
  button.style.setProperty("--class-colour", getClassColour(label));
  return button;
}

/** Makes `newView` the active view. The timeline opens at `call`, if it is defined. */
async function switchView(newView, call) {
  activeView = newView;
  for (const view of [gridView, timelineView]) view.element.hidden = view !== activeView;
  document.body.dataset.view = activeView.name;
  updateUrlHash({ view: activeView.name });
  const commands = [...getCommonCommands(), ...activeView.commands];
  $("#commands").replaceChildren(...createCommandButtons(commands));
  $("#hint").textContent = activeView.hint;
  await activeView.open(call);
}

/** Saves `edit` and shows its result. `description` follows the row count in the message. */
async function submitEdit(edit, description) {
  if (!edit.ids?.length && !edit.spans?.length) return showMessage("Select a call first.");
  const changedRowCount = await saveEdit(edit);
  await loadSummary();
  await activeView.handleEdit(edit, false);
  showMessage(description ? `Saved: ${changedRowCount} ${description}` : "Saved");
}

const editSelection = (action, description, extraFields = {}) =>
  submitEdit({ action, ...activeView.getEditTarget(action), ...extraFields }, description);

const labelSelection = (label) => editSelection("label", `labelled ${label}`, { label });

/** Sets an attribute to the value after the focused call's. The last value is followed by none. */
function cycleAttribute(name, values) {
  const currentIndex = values.indexOf(activeView.getFocusedCall()?.attributes[name]);
  const value = [...values, ""][currentIndex + 1];
  const description = `with ${name} ${value || "unknown"}`;
  return editSelection("attribute", description, { attribute: [name, value] });
}

/** @param {"undo" | "redo"} direction */
async function navigateHistory(direction) {
  const edit = await revertLastStep(direction);
  if (!edit) return showMessage(`Nothing to ${direction}`);
  await loadSummary();
  await activeView.handleEdit(edit, true);
  showMessage(`Saved: ${PAST_PARTICIPLES[direction]}`);
}

async function showSimilarCalls() {
  showMessage("Searching…");
  // The server parses the examples as an edit, which needs a valid action.
  const examples = { ...activeView.getEditTarget("similar"), action: "label" };
  const { ids, seconds } = await postJson("similar", examples);
  await loadSummary();
  await gridView.showCalls(ids, "most similar");
  await switchView(gridView);
  showMessage(
    `The most similar calls in ${formatTime(seconds, 0)} of audio. Press Esc to show all calls.`,
  );
}

function openLabelDialog() {
  $("dialog form").reset();
  $("dialog").showModal();
}

/** Returns the commands that both views have. */
const getCommonCommands = () => [
  // The dialog must open immediately, or the letters typed next would run as commands.
  { keys: ["l", "n"], caption: "Other or new class", execute: openLabelDialog, isImmediate: true },
  { keys: ["a", "enter"], caption: "Accept", execute: () => editSelection("accept", "accepted") },
  {
    keys: ["x"],
    caption: "Not a call",
    execute: () => editSelection("reject", "marked as not a call"),
  },
  ...reviewSummary.attributes.map(([name, values], index) => ({
    keys: [...ATTRIBUTE_KEYS.charAt(index)], // empty if there are more attributes than keys
    caption: `${name}: ${values.join(", ")}`,
    execute: () => cycleAttribute(name, values),
  })),
  {
    keys: ["u", "z"],
    caption: "Undo",
    execute: (hasShift) => navigateHistory(hasShift ? "redo" : "undo"),
  },
  { keys: ["y"], caption: "Redo", execute: () => navigateHistory("redo") },
  { keys: [" "], keyName: "Space", caption: "Play", execute: () => activeView.play(0) },
  { keys: ["c"], caption: "Play in context", execute: () => activeView.play(CONTEXT_SECONDS) },
  { keys: ["q"], caption: "Find similar calls", execute: showSimilarCalls },
  activeView === gridView
    ? {
      keys: ["t"],
      caption: "Show in the timeline",
      execute: () => switchView(timelineView, gridView.getFocusedCall()),
    }
    : { keys: ["t"], caption: "Show the grid", execute: () => switchView(gridView) },
];

/** Returns the digit commands, which label the selection as one of the first ten classes. */
const getClassCommands = () =>
  reviewSummary.classes.slice(0, CLASS_KEYS.length).map((label, index) => ({
    keys: [CLASS_KEYS[index]],
    caption: label,
    execute: () => labelSelection(label),
  }));

/** The latest result of `ReviewSession.get_candidate_state`: initially no candidates, and idle. */
let candidateState = "0 False";

/** Polls for as long as the page is open, because each new timeline view can add candidates. */
async function pollCandidates() {
  const newState = await getJson("proposed").catch(() => candidateState);
  if (newState !== candidateState) {
    enqueueAction(() => loadSummary().then(() => activeView.loadNewCandidates()));
  }
  candidateState = newState;
  setTimeout(pollCandidates, POLL_INTERVAL_MS);
}

/** Loads the review, and restores the controls and the view from the URL hash. */
async function initialisePage() {
  await loadSummary();
  $("#name").textContent = reviewSummary.name;
  $("#corrections-path").textContent = reviewSummary.saved_in;
  $("#model-name").textContent = reviewSummary.model ? `The model is ${reviewSummary.model}.` : "";
  $("#high").value = reviewSummary.top_hz / 1000;
  const displayControls = DISPLAY_CONTROL_IDS.map((id) => $(`#${id}`));
  for (const control of [...$("#filters").elements, ...displayControls]) {
    control.value = hashParameters.get(control.name || control.id) ?? control.value;
  }
  const restoredView = { grid: gridView, timeline: timelineView }[hashParameters.get("view")];
  await switchView(restoredView ?? (reviewSummary.has_calls ? gridView : timelineView));
  getJson("recordings").then((recordings) => {
    const names = recordings.slice(0, MAX_SUGGESTED_RECORDING_COUNT).map(([, name]) => name);
    setOptions($("#recordings"), toOptions(names));
  }, showError);
  if (!reviewSummary.decided) showMessage(activeView.hint);
  pollCandidates();
}

timelineView.submitEdit = submitEdit;
addKeyboardListeners(() => [...getClassCommands(), ...getCommonCommands(), ...activeView.commands]);
// Another tab or program may have changed the corrections while this tab was in the background.
globalThis.addEventListener(
  "focus",
  () => enqueueAction(() => loadSummary().then(() => activeView.refreshCalls())),
);
$("dialog").onsubmit = (event) => {
  const enteredLabel = event.target.label.value.trim();
  const existingLabel = reviewSummary.classes.includes(enteredLabel)
    ? enteredLabel
    : reviewSummary.classes.find((label) => label.toLowerCase() === enteredLabel.toLowerCase());
  enqueueAction(() => labelSelection(existingLabel ?? enteredLabel));
};
for (const id of DISPLAY_CONTROL_IDS) {
  $(`#${id}`).addEventListener("change", ({ target }) => updateUrlHash({ [id]: target.value }));
}
$("#low").onchange = $("#high").onchange = () =>
  enqueueAction(() => activeView.reloadSpectrograms());
$("#contrast").oninput = () => activeView.redraw();
$("#export").onclick = ({ target }) =>
  target.value &&
  enqueueAction(async () => showMessage((await postJson("export", target.value)).join(". ")));
enqueueAction(initialisePage);
