// One turn of the conversation, on the page.
import { element, updateChildren } from "./dom.js";
import { count, rate } from "./figures.js";
import { renderMarkdown } from "./markdown.js";

/** @typedef {{ message: import("./api.js").Message, notes: string[] }} Turn */

/** @param {import("./api.js").Timings} timings */
export function describeTimings(timings) {
  const notes = [
    `${count(timings.predicted_n)} tokens at ${rate(timings.predicted_per_second)}`,
    `read ${count(timings.prompt_n)} at ${rate(timings.prompt_per_second)}`,
    `${count(timings.cache_n)} cached`,
  ];
  if (timings.draft_n) {
    notes.push(`${count(timings.draft_n_accepted ?? 0)} of ${count(timings.draft_n)} drafts accepted`);
  }
  return notes;
}

/**
 * Returns the turn's node, and a function that brings it up to date while the turn grows.
 * @param {Turn} turn
 */
export function viewTurn({ message, notes }) {
  if (message.role === "user") {
    return {
      node: element("article", { className: "user", ariaLabel: "You", dir: "auto" }, [message.content]),
      update() {},
    };
  }
  const thoughts = element("div", { className: "markdown" });
  const reasoning = element("details", {}, [element("summary", {}, ["Reasoning"]), thoughts]);
  const answer = element("div", { className: "markdown answer" });
  const footer = element("footer");
  const update = () => {
    reasoning.hidden = !message.reasoning_content;
    if (reasoning.open) updateChildren(thoughts, renderMarkdown(message.reasoning_content ?? ""));
    updateChildren(answer, renderMarkdown(message.content));
    footer.textContent = notes.join(" · ");
  };
  reasoning.addEventListener("toggle", update);
  update();
  return {
    node: element("article", { className: "assistant", ariaLabel: "The model" }, [reasoning, answer, footer]),
    update,
  };
}
