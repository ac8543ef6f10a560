#!/usr/bin/env bash
# Written by Stella's foundry. After an edit, run: stella tools --adopt wc

check_stella_input() {
    [[ "$2" =~ $3 ]] || { echo "$1 must be $4" >&2; exit 64; }
}
check_stella_input path "$STELLA_INPUT_PATH" '^[^-+@!(]' 'a path that starts with none of -+@!( (put ./ before it)'

exec </dev/null
wc -l "$STELLA_INPUT_PATH"
