/** @file Playback of a span of a recording, at the speed that the user has selected. */

import { buildUrl, toSpan } from "./api.js";
import { $, showMessage } from "./page.js";

/** The audio before and after a call that is played in context. */
export const CONTEXT_SECONDS = 1.5;

/** The page's only audio element, so that starting a playback stops the previous one. */
export const audioPlayer = new Audio();
let playback = {};

/**
 * Plays `span`, with `marginSeconds` of audio before and after it.
 * @param {import("./api.js").Span} span
 */
export function playSpan(span, marginSeconds = 0) {
  const slowdownFactor = Number($("#speed").value);
  const startTime = Math.max((span.start_s ?? 0) - marginSeconds, 0);
  playback = { file: span.file, startTime, slowdownFactor };
  audioPlayer.src = buildUrl("/audio", {
    ...toSpan(span),
    margin_s: marginSeconds,
    slowed: slowdownFactor,
  });
  audioPlayer.play().catch((error) => {
    // An AbortError only means that playback was paused or replaced before it began.
    if (error.name !== "AbortError") showMessage("This audio cannot be played.", true);
  });
}

/** Returns the playback position in `file` in seconds, or null if that file is not playing. */
export const getPlaybackTime = (file) =>
  audioPlayer.paused || playback.file !== file
    ? null
    : playback.startTime + audioPlayer.currentTime / playback.slowdownFactor;
