/** @file The grid view: pagination, focus and selection in a list of calls. */

import { getJson, postJson } from "./api.js";
import { createCard, drawThumbnail, updateCard } from "./card.js";
import { CallMap } from "./map.js";
import {
  $,
  clamp,
  enqueueAction,
  getClassColour,
  hashParameters,
  showError,
  showMessage,
  updateUrlHash,
} from "./page.js";
import { CONTEXT_SECONDS, playSpan } from "./player.js";

const PAGE_SIZE = 48;
const gridElement = $("#grid");

/** The IDs of the listed calls on all pages, in display order. */
let callIds = [];
/** The index in `callIds` of the call that has the focus. */
let focusIndex = 0;
let pageCalls = [];
let selectedIds = new Set();
/** During a Shift selection: the index at which it began, and the IDs selected before it. */
let selectionAnchor = null;
/** Describes the list if it holds search hits or a map region. Empty for the filtered calls. */
let subsetDescription = "";

const readFilters = () => Object.fromEntries(new FormData($("#filters")));
const getPageOffset = () => focusIndex - (focusIndex % PAGE_SIZE);
const getPageIds = () => callIds.slice(getPageOffset(), getPageOffset() + PAGE_SIZE);
const getFocusedCall = () => pageCalls[focusIndex % PAGE_SIZE];
const countColumns = () => getComputedStyle(gridElement).gridTemplateColumns.split(" ").length;
const callMap = new CallMap(
  $("#map canvas"),
  getClassColour,
  (id) => selectedIds.has(id),
  (regionIds) => enqueueAction(() => showMapRegion(regionIds)),
);

/** Replaces the list of calls, clears the selection, and focuses the call at `index`. */
async function showCalls(ids, description = "", index = 0) {
  callIds = ids;
  subsetDescription = description;
  focusIndex = index;
  selectedIds = new Set();
  selectionAnchor = null;
  await loadPage();
}

/** Lists the calls that pass the filters, with the focus on `focusId` if it is among them. */
async function loadFilteredCalls(focusId) {
  const ids = await getJson("selection", readFilters());
  updateUrlHash(readFilters());
  await showCalls(ids, "", Math.max(ids.indexOf(focusId), 0));
}

async function loadPage() {
  pageCalls = await postJson("calls", getPageIds());
  gridElement.replaceChildren(...pageCalls.map(createCard));
  renderGrid();
}

/** Updates the existing cards, the pagination controls and the map from the current state. */
function renderGrid() {
  const pageOffset = getPageOffset();
  pageCalls.forEach((call, index) => {
    const card = gridElement.children[index];
    updateCard(card, call);
    card.ariaSelected = selectedIds.has(callIds[pageOffset + index]);
    card.classList.toggle("focused", index === focusIndex % PAGE_SIZE);
  });
  $(".focused")?.scrollIntoView({ block: "nearest" });
  const rangeText = callIds.length
    ? `${pageOffset + 1} to ${pageOffset + pageCalls.length} of ${callIds.length}`
    : "No calls match";
  $("#page-range").textContent = `${rangeText} ${subsetDescription}`.trim() +
    (selectedIds.size ? `, ${selectedIds.size} selected` : "");
  $("#previous").disabled = !pageOffset;
  $("#next").disabled = pageOffset + PAGE_SIZE >= callIds.length;
  updateUrlHash({ card: callIds[focusIndex] ?? "" });
  callMap.draw();
}

/** Focuses the call at `index`. With `extendsSelection`, also selects from the anchor to it. */
async function moveFocus(index, extendsSelection = false) {
  if (!callIds.length) return;
  const [previousIndex, previousPageOffset] = [focusIndex, getPageOffset()];
  focusIndex = clamp(index, 0, callIds.length - 1);
  selectionAnchor = extendsSelection
    ? selectionAnchor ?? { index: previousIndex, previousIds: [...selectedIds] }
    : null;
  if (selectionAnchor) {
    const firstIndex = Math.min(selectionAnchor.index, focusIndex);
    const lastIndex = Math.max(selectionAnchor.index, focusIndex);
    const rangeIds = callIds.slice(firstIndex, lastIndex + 1);
    selectedIds = new Set([...selectionAnchor.previousIds, ...rangeIds]);
  }
  await (previousPageOffset === getPageOffset() ? renderGrid() : loadPage());
  if ($("#autoplay").checked && focusIndex !== previousIndex) playSpan(getFocusedCall());
}

const showPreviousPage = () => moveFocus(getPageOffset() - PAGE_SIZE);
const showNextPage = () => moveFocus(getPageOffset() + PAGE_SIZE);

function setSelection(ids) {
  selectedIds = new Set(ids);
  selectionAnchor = null;
  renderGrid();
}

/** Selects the focused call, or deselects it if it is selected. */
function toggleSelection() {
  const focusId = callIds[focusIndex];
  if (!focusId) return;
  setSelection(
    selectedIds.has(focusId)
      ? [...selectedIds].filter((id) => id !== focusId)
      : [...selectedIds, focusId],
  );
}

/** Lists and selects the calls in a region of the map. An empty region restores the full list. */
async function showMapRegion(regionIds) {
  if (!regionIds.length) return loadFilteredCalls();
  await showCalls(regionIds, "in the region");
  setSelection(regionIds);
  showMessage(`${regionIds.length} calls selected. Label them, or press Esc.`);
}

async function loadMap() {
  if ($("#map").hidden) return;
  $("#map p").textContent = "Computing the map…";
  const { points, of: callCount, source } = await getJson("map", readFilters());
  callMap.setPoints(points);
  $("#map p").textContent =
    `${points.length} of ${callCount} calls, by ${source}. Draw around calls to select them.`;
}

function toggleMap() {
  $("#map").hidden = !$("#map").hidden;
  gridView.redraw(); // the map changes the width of the cards
  loadMap().catch(showError);
}

function reloadCallsAndMap() {
  loadMap().catch(showError); // not awaited, so that labelling can continue while the map loads
  return loadFilteredCalls();
}

/** @type {import("./review.js").View & {showCalls: Function}} */
export const gridView = {
  name: "grid",
  element: $("#cards"),
  showCalls,
  getFocusedCall,
  redraw: () => [...gridElement.children].forEach(drawThumbnail),
  reloadSpectrograms: loadPage,
  getEditTarget: () => ({
    ids: selectedIds.size ? [...selectedIds] : callIds.slice(focusIndex, focusIndex + 1),
    label: getFocusedCall()?.label ?? "",
  }),
  play: (marginSeconds) => getFocusedCall() && playSpan(getFocusedCall(), marginSeconds),

  // The list is reloaded, because calls may have been added or removed in the timeline.
  open: () =>
    subsetDescription
      ? loadPage()
      : loadFilteredCalls(callIds[focusIndex] ?? hashParameters.get("card")),

  async refreshCalls() {
    const pageOffset = getPageOffset();
    pageCalls = await postJson("calls", callIds.slice(pageOffset, pageOffset + pageCalls.length));
    renderGrid();
  },

  // New candidates are appended, so that no card changes position while the user is labelling.
  async loadNewCandidates() {
    if (subsetDescription) return;
    const listedIds = new Set(callIds);
    const filteredIds = await getJson("selection", readFilters());
    callIds = callIds.concat(filteredIds.filter((id) => !listedIds.has(id)));
    await (pageCalls.length < getPageIds().length ? loadPage() : renderGrid());
  },

  // The focus moves to the call after the edited calls, or to the first of them after undo or redo.
  async handleEdit(edit, isUndoOrRedo) {
    const editedIds = new Set(edit.ids);
    const editedPoints = callMap.points.filter((point) => editedIds.has(point.id));
    const pointCalls = editedPoints.length
      ? await postJson("calls", editedPoints.map((point) => point.id))
      : [];
    editedPoints.forEach((point, index) => point.label = pointCalls[index].label);
    await this.refreshCalls();
    if (edit.action === "attribute" && !isUndoOrRedo) return;
    const lastEditedIndex = callIds.findLastIndex((id) => editedIds.has(id));
    selectedIds = new Set();
    if (lastEditedIndex < 0) return;
    const isEndOfSubset = subsetDescription && lastEditedIndex + 1 === callIds.length;
    const nextIndex = isEndOfSubset ? focusIndex : lastEditedIndex + 1;
    await moveFocus(isUndoOrRedo ? callIds.findIndex((id) => editedIds.has(id)) : nextIndex);
  },

  commands: [
    { keys: ["s"], caption: "Select or deselect", execute: toggleSelection },
    {
      keys: ["p"],
      caption: "Select the page",
      execute: () => setSelection([...selectedIds, ...getPageIds()]),
    },
    {
      keys: ["escape"],
      keyName: "Esc",
      caption: "Select none",
      execute: () =>
        subsetDescription && !selectedIds.size ? loadFilteredCalls() : setSelection([]),
    },
    { keys: ["r"], caption: "Sort again", execute: reloadCallsAndMap },
    { keys: ["m"], caption: "Map", execute: toggleMap },
    { keys: ["arrowleft"], execute: (hasShift) => moveFocus(focusIndex - 1, hasShift) },
    { keys: ["arrowright"], execute: (hasShift) => moveFocus(focusIndex + 1, hasShift) },
    { keys: ["arrowup"], execute: (hasShift) => moveFocus(focusIndex - countColumns(), hasShift) },
    {
      keys: ["arrowdown"],
      execute: (hasShift) => moveFocus(focusIndex + countColumns(), hasShift),
    },
    { keys: ["pageup"], execute: showPreviousPage },
    { keys: ["pagedown"], execute: showNextPage },
  ],
  hint: "The arrow keys move between calls. Hold Shift to select several.",
};

$("#previous").onclick = () => enqueueAction(showPreviousPage);
$("#next").onclick = () => enqueueAction(showNextPage);
$("#filters").onsubmit = (event) => event.preventDefault();
$("#filters").onchange = () => enqueueAction(reloadCallsAndMap);
gridElement.onclick = (event) => {
  const cardIndex = [...gridElement.children].indexOf(event.target.closest(".card"));
  if (cardIndex < 0) return;
  const callIndex = getPageOffset() + cardIndex;
  enqueueAction(async () => {
    await moveFocus(callIndex, event.shiftKey);
    if (event.ctrlKey || event.metaKey) toggleSelection();
    else if (!event.shiftKey) playSpan(getFocusedCall(), event.altKey ? CONTEXT_SECONDS : 0);
  });
};
