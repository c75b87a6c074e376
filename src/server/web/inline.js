// Markdown within a line: code, links and emphasis. HTML is text like any other.
import { element } from "./dom.js";

// Any other scheme, such as javascript: or data:, makes no link.
const SCHEME = "(?:https?://|mailto:)";
const ADDRESS = String.raw`${SCHEME}(?:[^\s()<>]|\([^\s()]*\))+`;
const TOKEN = new RegExp(
  [
    String.raw`\\(?<escaped>[!-/:-@[-\x60{-~])`,
    String.raw`(?<!\x60)(?<ticks>\x60+)(?!\x60)(?<code>[^]*?[^\x60])\k<ticks>(?!\x60)`,
    String.raw`!?\[(?<label>(?:[^[\]]|\[[^[\]]*\])*)\]\((?<target>${ADDRESS})(?: +"[^"]*")?\)`,
    String.raw`<(?<bracketed>${SCHEME}[^\s<>]+)>`,
    String.raw`\b(?<bare>${ADDRESS})(?<![.,;:!?*_~'"\]])`,
    String.raw`(?<marks>\*+|_+|~+)`,
  ].join("|"),
  "gi",
);
const EMPHASIS = /^(\*{1,3}|_{1,3}|~~)$/;
const MAX_OPEN_MARKS = 16; // bounds the search for a partner, and the depth of the result

/** @typedef {{ marks: Text, index: number }} Opener marks that wait for a partner, and their place among the nodes */

/**
 * An image is a link too: fetching it would tell its host whatever the model put in the address.
 * @param {string} href
 * @param {(Node | string)[]} label
 */
function link(href, label) {
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/**
 * CommonMark's "flanking": whether marks between these characters cling to the inner one.
 * @param {string} inner
 * @param {string} outer
 */
function clings(inner, outer) {
  return /\S/.test(inner) && (/[^\p{P}\p{S}]/u.test(inner) || /[\s\p{P}\p{S}]/u.test(outer));
}

/**
 * Wraps the nodes since each opener that these marks close. Returns the marks that are left.
 * @param {string} marks
 * @param {(Node | string)[]} nodes
 * @param {Opener[]} openers
 */
function close(marks, nodes, openers) {
  while (marks) {
    const at = openers.findLastIndex((opener) => opener.marks.data[0] === marks[0]);
    if (at < 0) break;
    const opener = openers[at];
    const count = Math.min(2, marks.length, opener.marks.length);
    const tag = marks[0] === "~" ? "s" : count === 2 ? "strong" : "em";
    nodes.push(element(tag, {}, nodes.splice(opener.index + 1)));
    opener.marks.deleteData(0, count);
    openers.length = at + 1;
    marks = marks.slice(count);
  }
  return marks;
}

/**
 * @param {RegExpExecArray} match
 * @param {(Node | string)[]} nodes
 * @param {Opener[]} openers
 */
function addMarks({ 0: marks, index, input }, nodes, openers) {
  const before = input[index - 1] ?? " ", after = input[index + marks.length] ?? " ";
  const opens = clings(after, before), closes = clings(before, after);
  const isInWord = marks[0] === "_" && /[\p{L}\p{N}]{2}/u.test(before + after); // snake_case
  const isEmphasis = EMPHASIS.test(marks) && !isInWord;
  const left = new Text(isEmphasis && closes ? close(marks, nodes, openers) : marks);
  if (isEmphasis && opens && left.length) openers.push({ marks: left, index: nodes.length });
  if (openers.length > MAX_OPEN_MARKS) openers.shift();
  nodes.push(left);
}

/**
 * @param {string} text
 * @returns {(Node | string)[]}
 */
export function renderInline(text, isLabel = false) {
  /** @type {(Node | string)[]} */
  const nodes = [];
  /** @type {Opener[]} */
  const openers = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const { escaped, code, label, target, bracketed, bare, marks } = match.groups ?? {};
    nodes.push(text.slice(end, match.index));
    end = match.index + match[0].length;
    if (marks) addMarks(match, nodes, openers);
    else if (escaped) nodes.push(escaped);
    else if (code) nodes.push(element("code", {}, [code.replace(/^ (.+) $/, "$1")]));
    else if (isLabel) nodes.push(match[0]); // links do not nest
    else if (target) nodes.push(link(target, label ? renderInline(label, true) : [target]));
    else nodes.push(link(bracketed ?? bare, [bracketed ?? bare]));
  }
  nodes.push(text.slice(end));
  return nodes;
}
