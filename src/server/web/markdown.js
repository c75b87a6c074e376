// The Markdown that models write, as DOM nodes. Any beginning of a text renders, since replies arrive in pieces.
import { element } from "./dom.js";
import { renderInline } from "./inline.js";

const FENCE = /^( *)(`{3,}(?!.*`)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_]) *(?:\1 *){2,}$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(\d{1,9})?((?<=\d)[.)]|(?<!\d)[-*+])(?: +|$)/;
const ALIGNMENT = /^(:?)-+(:?)$/;
const MAX_DEPTH = 16; // of quotes and lists; what is deeper stays as it was written

/**
 * A reader takes the block that starts at `lines[start]`, if that is of its kind.
 * @typedef {(lines: string[], start: number, depth: number) => { node: HTMLElement, end: number } | undefined} Reader
 */

/** @param {string} line */
const indentOf = (line) => line.search(/[^ ]|$/);

/** @param {string} line @param {number} most */
const dedent = (line, most) => line.slice(Math.min(most, indentOf(line)));

/** @param {string[]} lines @param {number} start @param {(line: string, at: number) => unknown} belongs */
function endOfRun(lines, start, belongs) {
  while (start < lines.length && belongs(lines[start], start)) start++;
  return start;
}

/** @param {string} line */
function cellsOf(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** @param {string[]} lines @param {number} at */
function startsTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return false;
  const alignments = cellsOf(lines[at + 1]);
  return alignments.length === cellsOf(lines[at]).length && alignments.every((cell) => ALIGNMENT.test(cell));
}

/** @param {string} line */
const isProse = (line) => line.trim() && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((opening) => opening.test(line));

/** @type {Reader} */
function readCode(lines, start) {
  const [, indent, fence] = FENCE.exec(lines[start]) ?? [];
  if (!fence) return;
  const end = endOfRun(lines, start + 1, (line) => !(/^(`+|~+)$/.test(line.trim()) && line.includes(fence)));
  const code = lines.slice(start + 1, end).map((line) => dedent(line, indent.length) + "\n").join("");
  return { node: element("pre", { tabIndex: 0 }, [element("code", {}, [code])]), end: end + 1 };
}

/** @type {Reader} */
function readHeading(lines, start) {
  const [, level, title] = HEADING.exec(lines[start]) ?? [];
  if (level) {
    return { node: element(/** @type {"h1"} */ (`h${level.length}`), {}, renderInline(title)), end: start + 1 };
  }
}

/** @type {Reader} */
function readRule(lines, start) {
  if (RULE.test(lines[start])) return { node: element("hr"), end: start + 1 };
}

/** @type {Reader} */
function readQuote(lines, start, depth) {
  const end = endOfRun(lines, start, (line) => QUOTE.test(line));
  const quoted = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  if (quoted.length) return { node: element("blockquote", {}, readBlocks(quoted, depth + 1)), end };
}

/** @type {Reader} */
function readList(lines, start, depth) {
  const [, , number, sign] = ITEM.exec(lines[start]) ?? [];
  if (!sign) return;
  const node = number ? element("ol", { start: Number(number) }) : element("ul");
  let end = start;
  for (let item; (item = ITEM.exec(lines[end] ?? "")) && item[3] === sign && !RULE.test(lines[end]);) {
    const [{ length: width }, indent] = item;
    const first = end;
    // Models indent by two under "1." as well, which CommonMark would not take for nesting.
    end = endOfRun(
      lines,
      first + 1,
      (line, at) => !line.trim() || indentOf(line) >= indent.length + 2 || (isProse(line) && lines[at - 1].trim()),
    );
    const rest = lines.slice(first + 1, end).map((line) => dedent(line, width));
    node.append(element("li", {}, readBlocks([lines[first].slice(width), ...rest], depth + 1)));
  }
  return { node, end };
}

/** @type {Reader} */
function readTable(lines, start) {
  if (!startsTable(lines, start)) return;
  const alignments = cellsOf(lines[start + 1]).map((cell) =>
    !cell.endsWith(":") ? "left" : cell.startsWith(":") ? "center" : "right"
  );
  /** @param {"th" | "td"} tag @param {string} line */
  const row = (tag, line) =>
    element(
      "tr",
      {},
      cellsOf(line).map((cell, i) => element(tag, { className: alignments[i] ?? "" }, renderInline(cell))),
    );
  const end = endOfRun(lines, start + 2, (line) => line.includes("|"));
  const head = element("thead", {}, [row("th", lines[start])]);
  const body = element("tbody", {}, lines.slice(start + 2, end).map((line) => row("td", line)));
  return { node: element("table", { tabIndex: 0 }, [head, body]), end };
}

/** @param {string[]} lines @param {number} start */
function readParagraph(lines, start) {
  const end = endOfRun(lines, start + 1, (line, at) => isProse(line) && !startsTable(lines, at));
  const text = lines.slice(start, end).map((line) => line.trim()).join("\n");
  return { node: element("p", { dir: "auto" }, renderInline(text)), end };
}

const READERS = [readCode, readHeading, readRule, readQuote, readList, readTable];

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {HTMLElement[]}
 */
function readBlocks(lines, depth) {
  if (depth > MAX_DEPTH) return [element("p", {}, [lines.join("\n")])];
  const nodes = [];
  for (let start = 0; (start = endOfRun(lines, start, (line) => !line.trim())) < lines.length;) {
    let block;
    for (const read of READERS) block ??= read(lines, start, depth);
    block ??= readParagraph(lines, start);
    nodes.push(block.node);
    start = block.end;
  }
  return nodes;
}

/** @param {string} text */
export const renderMarkdown = (text) => readBlocks(text.split(/\r\n|[\n\r\u2028\u2029]/), 0);
