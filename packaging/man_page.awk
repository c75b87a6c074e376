# Turns heron's help into roff. The input is the overview, then each command's help after a line "@command NAME".

BEGIN {
    HELP_COLUMN = 30 # as in src/cli/flags/args.c
    print ".TH HERON 1 \"\" \"heron " version "\""
    print ".SH NAME\nheron \\- run language models on your own machine\n.SH DESCRIPTION"
}

# Users copy flags and examples from the page, so hyphens and quotes must stay ASCII.
function escaped(text) {
    gsub(/\\/, "\\\\e", text)
    gsub(/-/, "\\\\-", text)
    gsub(/'/, "\\\\(aq", text)
    return "\\&" text
}

function trimmed(text) {
    gsub(/^ +| +$/, "", text)
    return text
}

# The state is "heading", "gap", "prose", "verbatim" or "options".
function enter(next_state) {
    if (state == "verbatim" && next_state != "verbatim")
        print ".fi"
    if (state == "gap" && next_state ~ /prose|verbatim/)
        print ".PP"
    if (state != "verbatim" && next_state == "verbatim")
        print ".nf"
    state = next_state
}

/^@command / {
    enter("heading")
    print ".SH \"HERON " toupper(substr($0, 10)) "\""
    next
}

/^$/ {
    enter("gap")
    next
}

/^(Options|Examples|Environment):$/ {
    enter("heading")
    print ".SS " substr($0, 1, length($0) - 1)
    if ($0 == "Options:")
        state = "options"
    next
}

# Spellings that reach the help's column have their line to themselves.
state == "options" && /^  -/ {
    alone = substr($0, HELP_COLUMN, 1) != " " || $0 ~ /^  (-[^ ]+, )*-[^ ]+( [^ ]+)? ?$/
    print ".TP\n\\fB" escaped(trimmed(alone ? $0 : substr($0, 1, HELP_COLUMN))) "\\fR"
    if (!alone)
        print escaped(substr($0, HELP_COLUMN + 1))
    next
}

state == "options" {
    print escaped(trimmed($0))
    next
}

{
    enter(/^  / ? "verbatim" : "prose")
    print escaped($0)
}

END {
    enter("heading")
}
