/** @file Keyboard commands and their buttons. Keys pressed in a form field run no command. */

import { $, createKeyButton, enqueueAction } from "./page.js";

/**
 * @typedef {object} Command
 * @property {string[]} keys The values of `KeyboardEvent.key` that run it, in lower case.
 * @property {(hasShift: boolean) => unknown} execute
 * @property {string} [caption] The text of its button. A command without a caption has no button,
 *   and repeats while its key is held down.
 * @property {string} [keyName] The key shown on the button. The default is the first of `keys`.
 * @property {boolean} [isImmediate] Whether it bypasses the action queue.
 */

const FORM_FIELD_SELECTOR = "input, select";

/**
 * Creates a button for each command that has a caption.
 * @param {Command[]} commands
 */
export function createCommandButtons(commands) {
  return commands.filter((command) => command.caption).map((command) =>
    createKeyButton(
      command.keyName ?? command.keys[0]?.toUpperCase(),
      command.caption,
      () => dispatchCommand(command, false),
    )
  );
}

function dispatchCommand({ execute, isImmediate }, hasShift) {
  if (isImmediate) execute(hasShift);
  else enqueueAction(() => execute(hasShift));
}

/**
 * Binds the keys to commands. Controls lose the focus after use, so that commands work again.
 * @param {() => Command[]} getCommands Returns the commands that are currently available.
 */
export function addKeyboardListeners(getCommands) {
  let isPointerInput = false;
  const blurActiveElement = () => document.activeElement?.blur();

  document.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    isPointerInput = false;
    if ($("dialog").open) return;
    if (event.target.matches(FORM_FIELD_SELECTOR)) {
      if (["enter", "escape"].includes(key)) blurActiveElement();
      return;
    }
    if (event.target.matches("button") && [" ", "enter"].includes(key)) return;
    if (event.altKey || ((event.ctrlKey || event.metaKey) && !["z", "y"].includes(key))) return;
    const findCommand = () => getCommands().find((command) => command.keys.includes(key));
    const command = findCommand();
    if (command) event.preventDefault();
    if (event.repeat && command?.caption) return; // auto-repeat must not label further calls
    // A queued command is looked up again when it runs, because an earlier action in the queue may
    // switch the view or add a class.
    if (command?.isImmediate) command.execute();
    else enqueueAction(() => findCommand()?.execute(event.shiftKey));
  });
  document.addEventListener("pointerdown", () => isPointerInput = true);
  document.addEventListener(
    "change",
    () => isPointerInput && !$("dialog").open && blurActiveElement(),
  );
  document.addEventListener(
    "click",
    ({ target, detail: clickCount }) => clickCount && target.closest("button")?.blur(),
  );
  $("dialog").onclose = blurActiveElement;
}
