# Completion for heron in bash. Commands and flags are read from the program's own help.

_heron() {
    local heron=${1/#\~\//$HOME/} current=$2 command=${COMP_WORDS[1]} help words
    if ((COMP_CWORD == 1)); then
        words="--help $("$heron" --help | sed -n '/^Usage:/,/^$/s/^  heron \([a-z-]*\).*/\1/p')"
    else
        help=$("$heron" "$command" --help 2>/dev/null)
        words=$(grep -o "'heron $command [a-z]*'" <<<"$help" | tr -d "'" | cut -d ' ' -f 3)
        if ((COMP_CWORD > 2)); then
            ! grep -qxFe "${COMP_WORDS[2]}" <<<"$words" || help=$("$heron" "$command" "${COMP_WORDS[2]}" --help)
            words=
        fi
        if [[ $current == -* ]]; then
            words=$(grep -oE '^  (-[^ ]+, )*-[^ ]+' <<<"$help" | tr -d ,)
        elif [[ -n $(compgen -f -- "$current") ]]; then
            words= # bash offers files only where we offer nothing
        fi
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _heron heron
