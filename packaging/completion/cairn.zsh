#compdef cairn-server cairnctl cairn-bench
# Completes from the programs' own --help, so it is never stale.

local word command program=${~words[1]}
local -a help verbs specs

help=("${(@f)$($program --help 2>/dev/null)}")
verbs=(${(f)"$(print -rl -- "$help[@]" | sed -n '/^Commands:/,/^$/ s/^  \([a-z-]*\)  */\1:/p')"})
for word in $words[2,CURRENT-1]; do
    [[ -z $command && ${verbs[(I)${(b)word}:*]} != 0 ]] && command=$word
done
[[ -n $command ]] && help=("${(@f)$($program $command --help 2>/dev/null)}")

# An option's line, such as "  --output, -o FILE", and the next one, which describes it.
specs=(${(f)"$(print -rl -- "$help[@]" | awk '/^  --/ {
    name = $1
    value = sub(/,$/, "", name) ? $3 : $2
    getline
    sub(/^ */, "")
    gsub(/\[|\]|:/, "\\\\&")
    action = value == "DIR" ? "_directories" : value ~ /^(FILE|LAYOUT)$/ ? "_files" : " "
    gsub(/:/, "\\:", value)
    print "*" name (value ~ /^[A-Z]/ ? "=[" $0 "]:" value ":" action : "[" $0 "]")
}')"})

if [[ -n $command ]]; then
    specs+=('*:file:_files')
elif (($#verbs)); then
    specs+=('1: :{_describe command verbs}')
fi
_arguments -S : $specs
