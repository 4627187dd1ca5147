#!/bin/sh
# Searches with curl, and records the answer that was given.
#
#   LEAFSCAR_URL=http://HOST:PORT LEAFSCAR_TOKEN=... examples/curl.sh
#
# For the local stack, `leafscar status` gives the URL, and the file `token` in its home the token.
set -eu

call() {
  curl --silent --show-error --fail-with-body "$LEAFSCAR_URL/leafscar.v1.$1" --data "$2" \
    --header "authorization: Bearer $LEAFSCAR_TOKEN" --header "content-type: application/json" \
    --header "leafscar-user: ines" --header "leafscar-user-groups: legal,staff"
  echo
}

found=$(call SearchService/RunSearch '{
  "corpus": "'"${1:-demo}"'",
  "query": "What is the cap on liability?",
  "topK": 3,
  "labels": {"matter": "2024-017"}
}')
printf '%s\n' "$found"

run=$(printf '%s' "$found" | grep -o 'runs/[a-z2-7]*' | head -n 1)
call SearchService/RecordAnswer '{"run": "'"$run"'", "text": "See the three passages."}'
