#compdef cairn-server cairnctl cairn-bench
# Completes from the programs' own --help, so it is never stale.

local word command program=${~words[1]}
local -a help commands options

help=("${(@f)$($program --help 2>/dev/null)}")
commands=(${(f)"$(print -rl -- "$help[@]" | sed -n '/^Commands:/,/^$/ s/^  \([a-z-]*\)  */\1:/p')"})
for word in $words[2,CURRENT-1]; do
    [[ -z $command && -n ${(M)commands:#$word:*} ]] && command=$word
done
[[ -n $command ]] && help=("${(@f)$($program $command --help 2>/dev/null)}")

# An option's line, such as "  --output, -o FILE", and the next one, which describes it.
options=(${(f)"$(print -rl -- "$help[@]" | awk '/^  --/ {
    name = $1
    value = sub(/,$/, "", name) ? $3 : $2
    getline
    sub(/^ */, "")
    gsub(/[][:]/, "\\\\&")
    action = value == "DIR" ? "_directories" : value ~ /^(FILE|LAYOUT)$/ ? "_files" : " "
    gsub(/:/, "\\:", value)
    print "*" name (value ~ /^[A-Z]/ ? "=[" $0 "]:" value ":" action : "[" $0 "]")
}')"})

if [[ -n $command ]]; then
    options+=('*:file:_files')
elif (($#commands)); then
    options+=('1: :{_describe command commands}')
fi
_arguments -S : $options
