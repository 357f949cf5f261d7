# shellcheck shell=bash
# Completes cairn-server, cairnctl and cairn-bench from their own --help, so it is never stale.

_cairn() {
    local program=${1/#\~\//$HOME/} current=$2 previous=$3 help commands word command='' words=''
    help=$("$program" --help 2>/dev/null)
    commands=$(sed -n '/^Commands:/,/^$/ s/^  \([a-z-]*\) .*/\1/p' <<<"$help")
    # Bash makes three words of --dir=x.
    [[ $current == = ]] && current=''
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ -z $command && -n $word && $'\n'$commands$'\n' == *$'\n'"$word"$'\n'* ]]; then
            command=$word
            help=$("$program" "$command" --help 2>/dev/null)
        fi
    done

    # What the previous word takes, from a line such as "  --output, -o FILE".
    case $(awk -v option="$previous" '/^  -/ {
               value = $1 ~ /,$/ ? $3 : $2
               if (value ~ /^[A-Z]/ && ($1 == option || $1 == option "," || $2 == option)) print value
           }' <<<"$help") in
    DIR) compopt -o dirnames 2>/dev/null ;;
    FILE | LAYOUT) compopt -o default 2>/dev/null ;;
    '')
        if [[ $current == -* || -z $commands ]]; then
            words=$(sed -n 's/^  \(--[a-z0-9-]*\).*/\1/p' <<<"$help")
        elif [[ -z $command ]]; then
            words=$commands
        else
            words=$(sed -n 's/^Checks: //p' <<<"$help")
            [[ -n $words ]] || compopt -o default 2>/dev/null
        fi
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -F _cairn cairn-server cairnctl cairn-bench
