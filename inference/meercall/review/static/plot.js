/** @file Drawing of the timeline: the spectrogram, its axes, the calls and the overview bar. */

import { formatCallState } from "./card.js";
import { $, getClassColour } from "./page.js";
import { getPlaybackTime } from "./player.js";
import {
  colouriseSpectrogram,
  computeTicks,
  computeTimeTicks,
  formatDuration,
  formatTime,
  prepareCanvas,
  readFrequencyRange,
} from "./spectrogram.js";
import { getInterval, getViewSeconds, PLOT_MARGINS, state, timeToX } from "./timeline-state.js";

const CHECKED_COLOUR = "#74c69d";
const ACCENT_COLOUR = "#f2a65a";
const SELECTION_COLOUR = "#8ab4f8";
const AXIS_COLOUR = "#a5a0ab";
const LABEL_ROW_COUNT = 6;
const LABEL_ROW_HEIGHT = 17; // in pixels
const MAX_LABELLED_CALL_COUNT = 200; // with more calls in view, only the selected one has a label

/** The box of each label that was drawn, so that a click can select one of overlapping calls. */
export let labelBoxes = [];

/** Draws the whole timeline from `state`, and updates the status line below it. */
export function drawPlot() {
  const { context, width, height } = prepareCanvas($("#plot"));
  const plotBottom = height - PLOT_MARGINS.bottom;
  const fillInterval = (colour, [start, end], top = PLOT_MARGINS.top, bottom = plotBottom) => {
    const left = timeToX(start);
    context.fillStyle = colour;
    context.fillRect(left, top, Math.max(timeToX(end) - left, 1.5), bottom - top);
  };
  drawAxes(context, width, plotBottom);
  context.beginPath();
  context.rect(PLOT_MARGINS.left, 0, width, plotBottom);
  context.clip();
  fillInterval("black", [state.viewStart, state.viewEnd]);
  if (state.spectrogram) {
    const { viewStart, viewEnd } = state.spectrogram;
    context.drawImage(
      colouriseSpectrogram(state.spectrogram),
      timeToX(viewStart),
      PLOT_MARGINS.top,
      timeToX(viewEnd) - timeToX(viewStart),
      plotBottom - PLOT_MARGINS.top,
    );
  }
  for (const interval of state.checkedIntervals) {
    fillInterval(CHECKED_COLOUR, interval, 0, PLOT_MARGINS.top - 2);
  }
  drawCalls(context, plotBottom);
  if (state.selectedInterval) fillInterval(`${SELECTION_COLOUR}44`, state.selectedInterval);
  fillInterval(SELECTION_COLOUR, [state.cursorTime, state.cursorTime]);
  const playbackTime = getPlaybackTime(state.recording.path);
  if (playbackTime !== null) fillInterval("white", [playbackTime, playbackTime]);
  drawOverview();
  $("#timeline-status").textContent = formatStatusLine();
}

function drawAxes(context, width, plotBottom) {
  const { lowHz, highHz } = state.spectrogram ?? readFrequencyRange();
  const plotHeight = plotBottom - PLOT_MARGINS.top;
  context.fillStyle = AXIS_COLOUR;
  context.textAlign = "right";
  context.fillText("kHz", PLOT_MARGINS.left - 20, plotBottom + 12);
  for (const tickHz of computeTicks(lowHz, highHz, 10)) {
    const y = PLOT_MARGINS.top + plotHeight * (highHz - tickHz) / (highHz - lowHz);
    context.fillRect(PLOT_MARGINS.left - 4, y, 4, 1);
    context.fillText(tickHz / 1000, PLOT_MARGINS.left - 7, y);
  }
  context.textAlign = "center";
  for (const [time, text] of computeTimeTicks(state.viewStart, state.viewEnd, width / 100)) {
    const x = timeToX(time);
    context.fillRect(x, plotBottom, 1, 4);
    if (x < width - 25) context.fillText(text, x, plotBottom + 12);
  }
  context.textAlign = "left";
}

/**
 * Draws each call's outline and label, and updates `labelBoxes`.
 *
 * A label goes in the first row where it overlaps no other, or else in the row that ends earliest.
 */
function drawCalls(context, plotBottom) {
  const rowRightEdges = Array(LABEL_ROW_COUNT).fill(-Infinity);
  const calls = state.calls.toSorted((a, b) => a.start_s - b.start_s);
  labelBoxes = [];
  for (const savedCall of calls) {
    const isSelected = savedCall.id === state.selectedCall?.id;
    // The selected call has unsaved times while one of its edges is being dragged.
    const call = isSelected ? state.selectedCall : savedCall;
    const [left, right] = getInterval(call).map(timeToX);
    const text = formatCallLabel(call);
    context.fillStyle = context.strokeStyle = getClassColour(call.label);
    if (calls.length > MAX_LABELLED_CALL_COUNT && !isSelected) {
      context.fillRect(left, PLOT_MARGINS.top, Math.max(right - left, 1), 10);
      continue;
    }
    const labelRight = left + Math.max(context.measureText(text).width + 8, right - left);
    const freeRowIndex = rowRightEdges.findIndex((rightEdge) => rightEdge < left);
    const rowIndex = freeRowIndex < 0
      ? rowRightEdges.indexOf(Math.min(...rowRightEdges))
      : freeRowIndex;
    const top = PLOT_MARGINS.top + rowIndex * LABEL_ROW_HEIGHT;
    rowRightEdges[rowIndex] = labelRight;
    labelBoxes.push({ call, text, left, right: labelRight, top, bottom: top + LABEL_ROW_HEIGHT });
    context.setLineDash(call.decision || isSelected ? [] : [3, 4]);
    Object.assign(context, isSelected ? { strokeStyle: "white", lineWidth: 2 } : { lineWidth: 1 });
    context.strokeRect(left, top, right - left, plotBottom - top);
  }
  for (const { call, text, left, right, top } of labelBoxes) {
    context.globalAlpha = call.decision || call === state.selectedCall ? 1 : 0.8;
    context.fillStyle = getClassColour(call.label);
    context.fillRect(left, top, right - left, LABEL_ROW_HEIGHT - 2);
    Object.assign(context, { fillStyle: "black", globalAlpha: 1 });
    context.fillText(text, left + 4, top + LABEL_ROW_HEIGHT / 2);
  }
}

/** Returns a call's label, with a question mark unless it is reviewed or annotated. */
function formatCallLabel({ label, decision, status }) {
  if (decision === "not_a_call") return "✕";
  return label && (decision || status === "annotated") ? label : `${label} ?`.trim();
}

/** Draws the bar that shows the checked intervals and the view within the whole recording. */
function drawOverview() {
  const { context, width, height } = prepareCanvas($("#overview"));
  const toPixels = (seconds) => width * seconds / state.recording.duration_seconds;
  context.fillStyle = CHECKED_COLOUR;
  for (const [start, end] of state.checkedIntervals) {
    context.fillRect(toPixels(start), 3, Math.max(toPixels(end - start), 1), height - 6);
  }
  Object.assign(context, { strokeStyle: ACCENT_COLOUR, lineWidth: 2 });
  const viewWidth = Math.max(toPixels(getViewSeconds()), 2);
  context.strokeRect(toPixels(state.viewStart), 1, viewWidth, height - 2);
}

/** Describes the selection, or else the cursor, and the checked duration of the recording. */
function formatStatusLine() {
  const { selectedCall, selectedInterval, checkedIntervals, recording } = state;
  const [start, end] = selectedInterval ?? (selectedCall ? getInterval(selectedCall) : []);
  const positionText = end
    ? `${formatTime(start)} to ${formatTime(end)} (${formatDuration(end - start)})`
    : formatTime(state.cursorTime);
  const callTexts = selectedCall ? [selectedCall.label, formatCallState(selectedCall)] : [];
  const checkedSeconds = checkedIntervals.reduce(
    (total, [intervalStart, intervalEnd]) => total + intervalEnd - intervalStart,
    0,
  );
  const durationText = formatTime(recording.duration_seconds, 0);
  const progressText = `${formatTime(checkedSeconds, 0)} of ${durationText} checked`;
  return [positionText, ...callTexts, progressText].filter(Boolean).join(" · ");
}
