/** @file Pointer input on the timeline: selecting, resizing calls, scrolling and zooming. */

import { $, enqueueAction } from "./page.js";
import { labelBoxes } from "./plot.js";
import {
  centreView,
  getInterval,
  getPlotWidth,
  getViewSeconds,
  selectCall,
  selectInterval,
  setView,
  state,
  timeToX,
  xToTime,
  zoomView,
} from "./timeline-state.js";

const EDGE_TOLERANCE_PIXELS = 5;
const CALL_TOLERANCE_PIXELS = 2;
const DRAG_THRESHOLD_PIXELS = 2;
const WHEEL_ZOOM_RATE = 0.002; // the natural logarithm of the zoom factor, per unit of `deltaY`

/** Returns 0 if `x` is on the selected call's start, 1 if it is on its end, and otherwise null. */
function findEdgeIndex(x) {
  const distances = state.selectedCall
    ? getInterval(state.selectedCall).map((time) => Math.abs(timeToX(time) - x))
    : [];
  const minDistance = Math.min(...distances);
  return minDistance <= EDGE_TOLERANCE_PIXELS ? distances.indexOf(minDistance) : null;
}

/** Returns the call whose label is at the point, or else the shortest call at `x`, or null. */
function findCallAtPoint(x, y) {
  const labelBox = labelBoxes.findLast(({ left, right, top, bottom }) =>
    left <= x && x <= right && top <= y && y < bottom
  );
  const callsAtX = state.calls.filter((call) => {
    const [left, right] = getInterval(call).map(timeToX);
    return left - CALL_TOLERANCE_PIXELS <= x && x <= right + CALL_TOLERANCE_PIXELS;
  });
  const [shortestCall] = callsAtX.sort((a, b) => (a.end_s - a.start_s) - (b.end_s - b.start_s));
  return labelBox?.call ?? shortestCall ?? null;
}

/**
 * Handles the pointer and the wheel on the plot and on the overview bar.
 * @param {(call: import("./api.js").Call, interval: number[]) => Promise<void>} resizeCall
 *   Saves the new interval of a call after one of its edges was dragged.
 */
export function addPointerListeners(resizeCall) {
  const [plot, overview] = [$("#plot"), $("#overview")];
  let drag = null;
  plot.onpointerdown = (event) => {
    if (!state.recording || event.button) return;
    plot.setPointerCapture(event.pointerId);
    drag = {
      startX: event.offsetX,
      startTime: xToTime(event.offsetX),
      edgeIndex: findEdgeIndex(event.offsetX),
      call: state.selectedCall,
    };
  };
  plot.onpointermove = ({ offsetX: x }) => {
    if (!drag) return plot.classList.toggle("on-edge", findEdgeIndex(x) !== null);
    drag.hasMoved ||= Math.abs(x - drag.startX) > DRAG_THRESHOLD_PIXELS;
    if (!drag.hasMoved) return;
    if (drag.edgeIndex === null) return selectInterval(drag.startTime, xToTime(x));
    const [start, end] = getInterval(drag.call)
      .with(drag.edgeIndex, xToTime(x))
      .sort((a, b) => a - b);
    selectCall({ ...drag.call, start_s: start, end_s: end });
    drag.newInterval = [start, end];
  };
  plot.onpointerup = ({ offsetX: x, offsetY: y }) => {
    // A release without a press on the plot is not a click.
    const { hasMoved, newInterval, call } = drag ?? { hasMoved: true };
    drag = null;
    if (newInterval) {
      selectCall(call);
      enqueueAction(() => resizeCall(call, newInterval));
    } else if (!hasMoved) {
      state.cursorTime = xToTime(x);
      selectCall(findCallAtPoint(x, y));
    }
  };
  plot.onwheel = (event) => {
    event.preventDefault();
    const isHorizontal = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (isHorizontal) {
      setView(state.viewStart + getViewSeconds() * (event.deltaX || event.deltaY) / getPlotWidth());
    } else {
      zoomView(Math.exp(WHEEL_ZOOM_RATE * event.deltaY), xToTime(event.offsetX));
    }
  };
  overview.onpointerdown = overview.onpointermove = (event) => {
    if (!event.buttons || !state.recording) return;
    overview.setPointerCapture(event.pointerId);
    centreView(state.recording.duration_seconds * event.offsetX / overview.clientWidth);
  };
}
