# Completion for heron in fish. Commands and flags are read from the program's own help.

function __heron_offers
    set -l words (commandline -opc)
    set -l heron (string replace -r '^~/' "$HOME/" -- $words[1])
    if test (count $words) = 1
        echo --help
        $heron --help | sed -n '/^Usage:/,/^$/p' | string replace -rf '^  heron ([a-z-]+).*' '$1'
        return
    end
    set -l help ($heron $words[2] --help 2>/dev/null)
    set -l subcommands (string match -ar "'heron [a-z]+ \K[a-z]+(?=')" -- $help)
    if test (count $words) = 2
        string join \n -- $subcommands
    else if contains -- $words[3] $subcommands
        set help ($heron $words[2..3] --help)
    end
    if string match -q -- '-*' (commandline -ct)
        string match -r '^  \K(?:-[^ ]+, )*-[^ ]+' -- $help | string split ', '
    end
end

complete -c heron -n __fish_is_first_arg -f
complete -c heron -a '(__heron_offers)'
