#compdef heron
# Completion for heron in zsh. Commands and flags are read from the program's own help.

local heron=${(Q)~words[1]} help
local -a offers

if ((CURRENT == 2)); then
    compadd -- --help $($heron --help | sed -n '/^Usage:/,/^$/s/^  heron \([a-z-]*\).*/\1/p')
    return
fi

help=$($heron $words[2] --help 2>/dev/null)
offers=($(grep -o "'heron $words[2] [a-z]*'" <<<$help | tr -d "'" | cut -d ' ' -f 3))
if ((CURRENT > 3)); then
    ((offers[(Ie)$words[3]])) && help=$($heron $words[2,3] --help)
    offers=()
fi

if [[ $PREFIX == -* ]]; then
    compadd -- $(grep -oE '^  (-[^ ]+, )*-[^ ]+' <<<$help | tr -d ,)
else
    _alternative "commands:command:($offers)" 'files:file:_files'
fi
