/** @file The timeline view: navigating a recording, and adding and resizing its calls. */

import { getJson, postJson } from "./api.js";
import { $, clamp, enqueueAction, hashParameters, reviewSummary, setOptions } from "./page.js";
import { audioPlayer, playSpan } from "./player.js";
import { drawPlot } from "./plot.js";
import { addPointerListeners } from "./pointer.js";
import {
  centreView,
  createSpan,
  getInterval,
  getPlotWidth,
  getViewSeconds,
  loadCalls,
  openRecording,
  selectCall,
  selectInterval,
  setView,
  state,
  zoomView,
} from "./timeline-state.js";

const DEFAULT_VIEW_SECONDS = 6;
// A call that is opened from the grid is shown in a view of this many times its duration.
const VIEW_TO_CALL_DURATION_RATIO = 8;
const MIN_CALL_VIEW_SECONDS = 0.2;
const SCROLL_FRACTION = 0.9; // of the view, for Page Up and Page Down
const [CURSOR_STEP_PIXELS, FINE_CURSOR_STEP_PIXELS] = [10, 1];
const [START_EDGE_INDEX, END_EDGE_INDEX] = [0, 1];

/** The `[path, display name]` of each recording in the menu. */
let recordings = [];
/** The first edge of an interval that is being selected with I and O, until the second is set. */
let pendingEdgeTime = null;

/** Returns the calls whose midpoints are in the selected interval, or else the selected call. */
function getSelectedCalls() {
  if (!state.selectedInterval) return state.selectedCall ? [state.selectedCall] : [];
  const [selectionStart, selectionEnd] = state.selectedInterval;
  return state.calls.filter((call) => {
    const [start, end] = getInterval(call);
    const midpoint = (start + end) / 2;
    return selectionStart <= midpoint && midpoint <= selectionEnd;
  });
}

/** Returns the selected interval, or else the selected call's interval, or else null. */
const getSelectionInterval = () =>
  state.selectedInterval ?? (state.selectedCall ? getInterval(state.selectedCall) : null);

/** Returns the cursor's time if the cursor is visible, or else the start of the view. */
const getVisibleCursorTime = () =>
  state.viewStart <= state.cursorTime && state.cursorTime <= state.viewEnd
    ? state.cursorTime
    : state.viewStart;

/** Fetches the call after `interval` (`step` 1) or before it (`step` -1), if there is one. */
const fetchAdjacentCall = async (interval, step) =>
  (await getJson("neighbour", { ...createSpan(...interval), step }))[0];

/** Replaces `calls` with one call at each of `intervals`. No intervals deletes the calls. */
function replaceCalls(calls, intervals) {
  if (!calls.length) throw new Error("Select a call first: click it, or press ← or →.");
  return timelineView.submitEdit({
    action: "redraw",
    ids: calls.map((call) => call.id),
    spans: intervals.map((interval) => createSpan(...interval)),
  });
}

/** Opens a recording and updates the menus. The caller then sets the view. */
async function switchRecording(file, channel) {
  await openRecording(file, channel);
  const { path, name, channel_count: channelCount } = state.recording;
  if (!recordings.some(([listedPath]) => listedPath === path)) recordings.push([path, name]);
  setOptions($("#recording"), recordings);
  setOptions($("#channel"), Array.from({ length: channelCount }, (_, index) => [index + 1]));
  $("#recording").value = path;
  $("#channel").value = state.channel;
  pendingEdgeTime = null;
}

/** Selects `call`, and centres it if it is not fully visible or if `viewSeconds` is defined. */
async function showCall(call, viewSeconds) {
  const [start, end] = getInterval(call);
  selectCall(call);
  state.cursorTime = (start + end) / 2;
  const isVisible = state.viewStart <= start && end <= state.viewEnd;
  if (viewSeconds || !isVisible) {
    viewSeconds ??= Math.max(getViewSeconds(), 1.5 * (end - start));
    await centreView(state.cursorTime, viewSeconds);
  }
  state.draw();
}

async function showAdjacentCall(step) {
  const cursorTime = getVisibleCursorTime();
  const call = await fetchAdjacentCall(getSelectionInterval() ?? [cursorTime, cursorTime], step);
  if (!call) return;
  await showCall(call);
  if ($("#autoplay").checked) playSpan(call);
}

async function showAdjacentRecording(step) {
  const currentIndex = recordings.findIndex(([path]) => path === state.recording.path);
  const adjacentRecording = recordings[currentIndex + step];
  if (adjacentRecording) await switchRecording(adjacentRecording[0]).then(() => setView(0));
}

/** Moves the cursor horizontally, and centres the view on it if it leaves the view. */
function moveCursor(offsetPixels) {
  state.cursorTime = clamp(
    getVisibleCursorTime() + offsetPixels * getViewSeconds() / getPlotWidth(),
    0,
    state.recording.duration_seconds,
  );
  return getVisibleCursorTime() === state.cursorTime ? state.draw() : centreView(state.cursorTime);
}

/** Moves one edge of the selected call, or else of the selected interval, to the cursor. */
function setEdgeAtCursor(edgeIndex) {
  const { selectedCall, selectedInterval, cursorTime } = state;
  if (selectedCall) {
    return replaceCalls([selectedCall], [getInterval(selectedCall).with(edgeIndex, cursorTime)]);
  }
  selectInterval(selectedInterval?.[1 - edgeIndex] ?? pendingEdgeTime ?? cursorTime, cursorTime);
  pendingEdgeTime = state.selectedInterval ? null : cursorTime;
}

/** Splits the selected call at the cursor, or at its midpoint if the cursor is outside it. */
function splitCall() {
  const { selectedCall, cursorTime } = state;
  const [start, end] = selectedCall ? getInterval(selectedCall) : [];
  const splitTime = start < cursorTime && cursorTime < end ? cursorTime : (start + end) / 2;
  return replaceCalls(selectedCall ? [selectedCall] : [], [[start, splitTime], [splitTime, end]]);
}

/** Merges the selected call with the next call, or merges the calls in the selected interval. */
async function mergeCalls() {
  const calls = getSelectedCalls();
  if (state.selectedCall) calls.push(await fetchAdjacentCall(getSelectionInterval(), 1));
  if (!calls[1]) {
    throw new Error("Select a call that has another call after it, or drag over several calls.");
  }
  const edgeTimes = calls.flatMap(getInterval);
  return replaceCalls(calls, [[Math.min(...edgeTimes), Math.max(...edgeTimes)]]);
}

/** Sets whether the selected interval, or else the whole view, is fully checked. */
function setIntervalChecked(isChecked) {
  const interval = state.selectedInterval ?? [state.viewStart, state.viewEnd];
  return timelineView.submitEdit({
    action: isChecked ? "check" : "uncheck",
    spans: [createSpan(...interval)],
  });
}

/** Moves the cursor and the view to a time written as seconds, `m:ss` or `h:mm:ss`. */
function seekToTime(text) {
  const time = text.replace(",", ".").split(":").reduce(
    (total, part) => 60 * total + Number(part),
    0,
  );
  if (!(time >= 0)) throw new Error(`"${text}" is not a time. Enter one such as 90 or 1:30:00.`);
  state.cursorTime = Math.min(time, state.recording.duration_seconds);
  selectCall(null);
  return centreView(time);
}

function clearSelection() {
  pendingEdgeTime = null;
  selectCall(null);
}

const scrollView = (viewFraction) => setView(state.viewStart + viewFraction * getViewSeconds());

/** @type {import("./review.js").View & {submitEdit: ?Function}} */
export const timelineView = {
  name: "timeline",
  element: $("#timeline"),
  submitEdit: null, // review.js sets it, which avoids an import cycle
  getFocusedCall: () => getSelectedCalls()[0],
  redraw: () => state.draw(),
  reloadSpectrograms: () => state.recording && setView(state.viewStart),
  refreshCalls: () => state.recording && loadCalls(),
  loadNewCandidates: () => timelineView.refreshCalls(),

  // For labelling and searching, a selected interval is itself the call. Other actions apply to the
  // calls inside it that have not been rejected.
  getEditTarget(action) {
    const isNewCall = state.selectedInterval && ["label", "similar"].includes(action);
    if (isNewCall) return { spans: [createSpan(...state.selectedInterval)], action: "redraw" };
    const calls = getSelectedCalls().filter((call) =>
      !state.selectedInterval || call.decision !== "not_a_call"
    );
    return { ids: calls.map((call) => call.id), label: calls[0]?.label ?? "" };
  },

  // This toggles playback. Without a selection, it plays from the cursor to the end of the view.
  play(marginSeconds) {
    if (!audioPlayer.paused) return audioPlayer.pause();
    const interval = getSelectionInterval() ?? [getVisibleCursorTime(), state.viewEnd];
    playSpan(createSpan(...interval), marginSeconds);
  },

  // Without a call, it opens at the position in the URL hash, or else at the first recording.
  async open(call) {
    if (!recordings.length) recordings = await getJson("recordings");
    if (call) {
      await switchRecording(call.file, call.channel);
      const [start, end] = getInterval(call);
      const viewSeconds = VIEW_TO_CALL_DURATION_RATIO * (end - start);
      return showCall(call, Math.max(viewSeconds, MIN_CALL_VIEW_SECONDS));
    }
    const file = hashParameters.get("file") ?? reviewSummary.first_file;
    const channel = Number(hashParameters.get("channel") ?? 1);
    const viewStart = Number(hashParameters.get("first")) || 0;
    const viewSeconds = Number(hashParameters.get("length")) || DEFAULT_VIEW_SECONDS;
    await switchRecording(file, channel).catch(() => switchRecording(reviewSummary.first_file));
    await setView(viewStart, viewSeconds);
  },

  // Undo and redo scroll to the edit. Otherwise, a redrawn call becomes the selection, and a
  // decision on the selected call moves the selection to the next call.
  async handleEdit(edit, isUndoOrRedo) {
    if (!state.recording) return;
    if (isUndoOrRedo || edit.spans) selectCall(null);
    const [editedSpan] = edit.spans?.length ? edit.spans : await postJson("calls", edit.ids);
    if (isUndoOrRedo) {
      await switchRecording(editedSpan.file, editedSpan.channel);
      const [start, end] = getInterval(editedSpan);
      const isOutsideView = end < state.viewStart || start > state.viewEnd;
      await (isOutsideView ? centreView((start + end) / 2) : setView(state.viewStart));
      return;
    }
    await loadCalls();
    // The comparison is approximate, because the server rounds times.
    const matchesEditedSpan = (call) =>
      Math.abs(call.start_s - editedSpan.start_s) + Math.abs(call.end_s - editedSpan.end_s) < 1e-4;
    if (edit.action === "redraw") {
      selectCall(state.calls.find(matchesEditedSpan) ?? null);
    } else if (edit.ids && edit.action !== "attribute" && state.selectedCall) {
      await showAdjacentCall(1);
    }
  },

  commands: [
    {
      keys: ["i"],
      caption: "Start at the cursor",
      execute: () => setEdgeAtCursor(START_EDGE_INDEX),
    },
    { keys: ["o"], caption: "End at the cursor", execute: () => setEdgeAtCursor(END_EDGE_INDEX) },
    { keys: ["b"], caption: "Split at the cursor", execute: splitCall },
    { keys: ["j"], caption: "Join with the next call", execute: mergeCalls },
    {
      keys: ["delete", "backspace"],
      keyName: "Del",
      caption: "Delete",
      execute: () => replaceCalls(getSelectedCalls(), []),
    },
    {
      keys: ["k"],
      caption: "Mark as fully checked",
      execute: (hasShift) => setIntervalChecked(!hasShift),
    },
    // This is only a button: the command above handles Shift-K.
    {
      keys: [],
      keyName: "⇧K",
      caption: "Mark as not checked",
      execute: () => setIntervalChecked(false),
    },
    { keys: ["escape"], execute: clearSelection },
    { keys: ["arrowleft"], execute: () => showAdjacentCall(-1) },
    { keys: ["arrowright"], execute: () => showAdjacentCall(1) },
    { keys: ["arrowup", "+", "="], execute: () => zoomView(1 / 2, getVisibleCursorTime()) },
    { keys: ["arrowdown", "-"], execute: () => zoomView(2, getVisibleCursorTime()) },
    { keys: ["pageup"], execute: () => scrollView(-SCROLL_FRACTION) },
    { keys: ["pagedown"], execute: () => scrollView(SCROLL_FRACTION) },
    { keys: ["home"], execute: () => setView(0) },
    { keys: ["end"], execute: () => setView(Infinity) },
    { keys: [","], execute: () => moveCursor(-CURSOR_STEP_PIXELS) },
    { keys: ["."], execute: () => moveCursor(CURSOR_STEP_PIXELS) },
    { keys: ["<", ";"], execute: () => moveCursor(-FINE_CURSOR_STEP_PIXELS) },
    { keys: [">", ":"], execute: () => moveCursor(FINE_CURSOR_STEP_PIXELS) },
    { keys: ["["], execute: () => showAdjacentRecording(-1) },
    { keys: ["]"], execute: () => showAdjacentRecording(1) },
  ],
  hint: "Drag over a call, then label it. ← → select a call. The wheel or ↑ ↓ zoom. " +
    "Shift-wheel or Page Down scrolls. Comma and full stop move the cursor.",
};

/** Draws the timeline on every animation frame during playback, so that the playhead moves. */
function animatePlayhead() {
  if (!$("#timeline").hidden) state.draw();
  if (!audioPlayer.paused) requestAnimationFrame(animatePlayhead);
}

state.draw = () => state.recording && drawPlot();
audioPlayer.onplaying = animatePlayhead;
addPointerListeners((call, interval) => replaceCalls([call], [interval]));
new ResizeObserver(() => $("#timeline").hidden || timelineView.reloadSpectrograms())
  .observe($("#plot"));
$("#recording").onchange = ({ target }) =>
  enqueueAction(() => switchRecording(target.value).then(() => setView(0)));
$("#channel").onchange = ({ target }) =>
  enqueueAction(async () => {
    await switchRecording(state.recording.path, Number(target.value));
    await setView(state.viewStart);
  });
$("#go-to").onchange = ({ target }) => enqueueAction(() => seekToTime(target.value));
