/** @file The timeline's state: its recording, visible interval and selection. Times are seconds. */

import { getJson } from "./api.js";
import { $, clamp, coalesceLoads, updateUrlHash } from "./page.js";
import { fetchSpectrogram } from "./spectrogram.js";

/** The space around the spectrogram for the axes, in CSS pixels. */
export const PLOT_MARGINS = { left: 46, bottom: 20, top: 8 };
const MIN_VIEW_SECONDS = 0.002;
const [MIN_IMAGE_PIXELS, MAX_IMAGE_PIXELS] = [16, 2048];

/** The timeline's state. At most one of `selectedInterval` and `selectedCall` is set. */
export const state = {
  /** @type {?{path: string, name: string, duration_seconds: number, channel_count: number}} */
  recording: null,
  channel: 1,
  viewStart: 0,
  viewEnd: 10,
  /** @type {?import("./spectrogram.js").Spectrogram} */
  spectrogram: null,
  /** @type {import("./api.js").Call[]} The calls that overlap the view. */
  calls: [],
  /** @type {number[][]} The fully checked `[start, end]` intervals of the whole channel. */
  checkedIntervals: [],
  cursorTime: 0,
  /** @type {?number[]} The `[start, end]` that the user has dragged over or set with keys. */
  selectedInterval: null,
  /** @type {?import("./api.js").Call} */
  selectedCall: null,
  /** Draws the timeline. timeline.js sets it, which avoids an import cycle with plot.js. */
  draw() {},
};

/** Returns the span from `start` to `end` in the current recording and channel. */
export const createSpan = (start, end) => ({
  file: state.recording.path,
  channel: state.channel,
  start_s: start,
  end_s: end,
});

/** Returns the `[start, end]` of a span. A span without times covers the whole recording. */
export const getInterval = (span) => [
  span.start_s ?? 0,
  span.end_s ?? state.recording.duration_seconds,
];

/** Returns the duration of the visible interval. */
export const getViewSeconds = () => state.viewEnd - state.viewStart;

/** Returns the width of the spectrogram in CSS pixels. */
export const getPlotWidth = () => $("#plot").clientWidth - PLOT_MARGINS.left;

/** Converts a time to an x coordinate on the plot's canvas. */
export const timeToX = (time) =>
  PLOT_MARGINS.left + getPlotWidth() * (time - state.viewStart) / getViewSeconds();

/** Converts an x coordinate on the plot's canvas to a time within the recording. */
export const xToTime = (x) =>
  clamp(
    state.viewStart + getViewSeconds() * (x - PLOT_MARGINS.left) / getPlotWidth(),
    0,
    state.recording.duration_seconds,
  );

/** Returns whether the user has switched recording or channel since `span` was requested. */
const isStaleRequest = (span) =>
  span.file !== state.recording.path || span.channel !== state.channel;

const loadSpectrogram = coalesceLoads(async () => {
  const span = createSpan(state.viewStart, state.viewEnd);
  const plotHeight = $("#plot").clientHeight - PLOT_MARGINS.bottom - PLOT_MARGINS.top;
  const [width, height] = [getPlotWidth(), plotHeight].map((pixels) =>
    clamp(Math.round(pixels), MIN_IMAGE_PIXELS, MAX_IMAGE_PIXELS)
  );
  const spectrogram = await fetchSpectrogram(span, width, height);
  if (isStaleRequest(span)) return;
  state.spectrogram = spectrogram;
  state.draw();
  // Tests and benchmarks wait for this attribute.
  const { viewStart, viewEnd } = spectrogram;
  $("#plot").dataset.shows = `${viewStart.toFixed(3)} ${viewEnd.toFixed(3)}`;
});

/** Fetches the calls in the view and the checked intervals, and draws them. */
export const loadCalls = coalesceLoads(async () => {
  const span = createSpan(state.viewStart, state.viewEnd);
  const { calls, checked: checkedIntervals } = await getJson("stretch", span);
  if (isStaleRequest(span)) return;
  Object.assign(state, { calls, checkedIntervals });
  state.selectedCall = calls.find((call) => call.id === state.selectedCall?.id) ??
    state.selectedCall;
  state.draw();
});

/**
 * Shows `viewSeconds` of the recording from `start`, clamped to the recording's duration.
 *
 * The previous spectrogram is shifted and scaled until the new one has loaded.
 * @returns {Promise<void>} Resolves when the calls have loaded.
 */
export function setView(start, viewSeconds = getViewSeconds()) {
  const { recording, channel } = state;
  viewSeconds = Math.min(Math.max(viewSeconds, MIN_VIEW_SECONDS), recording.duration_seconds);
  state.viewStart = clamp(start, 0, recording.duration_seconds - viewSeconds);
  state.viewEnd = state.viewStart + viewSeconds;
  updateUrlHash({ file: recording.path, channel, first: state.viewStart, length: viewSeconds });
  state.draw();
  loadSpectrogram();
  return loadCalls();
}

/** Shows `viewSeconds` of the recording with `time` in the middle. */
export const centreView = (time, viewSeconds = getViewSeconds()) =>
  setView(time - viewSeconds / 2, viewSeconds);

/** Multiplies the view's duration by `factor`, and keeps `anchorTime` at the same x coordinate. */
export const zoomView = (factor, anchorTime) =>
  setView(anchorTime - (anchorTime - state.viewStart) * factor, getViewSeconds() * factor);

/** Switches to a recording and channel. If either changes, the data and selection are cleared. */
export async function openRecording(file, channel) {
  const recording = file === state.recording?.path
    ? state.recording
    : await getJson("recording", { file });
  channel = clamp(channel ?? state.channel, 1, recording.channel_count);
  if (recording === state.recording && channel === state.channel) return;
  Object.assign(state, {
    recording,
    channel,
    spectrogram: null,
    calls: [],
    checkedIntervals: [],
    selectedInterval: null,
    selectedCall: null,
  });
}

/** Selects `call`, or clears the selection if it is null. */
export function selectCall(call) {
  Object.assign(state, { selectedCall: call, selectedInterval: null });
  state.draw();
}

/** Selects the interval between two times in either order. Equal times clear the selection. */
export function selectInterval(timeA, timeB) {
  Object.assign(state, {
    selectedCall: null,
    selectedInterval: timeA === timeB ? null : [Math.min(timeA, timeB), Math.max(timeA, timeB)],
  });
  state.draw();
}
