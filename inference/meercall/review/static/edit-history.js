/**
 * @file Saving of edits, and this tab's undo and redo stacks.
 *
 * Each step holds the changed rows of the corrections table, so it stays valid after the server
 * restarts. The stacks are kept in `sessionStorage`, under the path of the table.
 */

import { postJson } from "./api.js";
import { reviewSummary } from "./page.js";

const MAX_UNDO_STEP_COUNT = 200;
const MAX_STORED_CHARACTER_COUNT = 2e6; // browsers allow about five million
// Part of the error that `CorrectionsTable.apply` raises for a row that has changed.
const CONFLICT_PHRASE = "since been decided";

export const PAST_PARTICIPLES = { undo: "undone", redo: "redone" };

let cachedStacks;

function loadStacks() {
  cachedStacks ??= JSON.parse(sessionStorage.getItem(reviewSummary.saved_in)) ??
    { undo: [], redo: [] };
  return cachedStacks;
}

function storeStacks(undo, redo) {
  cachedStacks = { undo: undo.slice(-MAX_UNDO_STEP_COUNT), redo };
  const json = JSON.stringify(cachedStacks);
  sessionStorage.setItem(
    reviewSummary.saved_in,
    json.length < MAX_STORED_CHARACTER_COUNT ? json : "null",
  );
}

/**
 * Saves an edit, and pushes it onto the undo stack.
 * @param {object} edit The fields of the server's `ReviewEdit`.
 * @returns {Promise<number>} The number of rows that changed.
 */
export async function saveEdit(edit) {
  const changes = await postJson("edit", edit).catch((error) => {
    throw new Error(`Not saved: ${error.message}`);
  });
  if (changes.length) storeStacks([...loadStacks().undo, { changes, edit }], []);
  return changes.length;
}

/**
 * Applies the inverse of the top step of one stack, and moves that step to the other stack.
 * @param {"undo" | "redo"} direction The stack to take the step from.
 * @returns {Promise<?object>} The edit that was undone or redone, or null if the stack is empty.
 */
export async function revertLastStep(direction) {
  const { undo, redo } = loadStacks();
  const [sourceStack, targetStack] = direction === "undo" ? [undo, redo] : [redo, undo];
  const step = sourceStack.at(-1);
  if (!step) return null;
  const inverseChanges = step.changes
    .map(([before, after, rowIndex]) => [after, before, rowIndex])
    .reverse();
  const changes = await postJson("changes", inverseChanges).catch((error) => {
    // A conflicting step is discarded, because it would block every earlier step.
    if (error.message.includes(CONFLICT_PHRASE)) sourceStack.pop();
    storeStacks(undo, redo);
    throw new Error(`Not ${PAST_PARTICIPLES[direction]}: ${error.message}`);
  });
  sourceStack.pop();
  targetStack.push({ ...step, changes });
  storeStacks(undo, redo);
  return step.edit;
}
