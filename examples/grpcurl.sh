#!/bin/sh
# Makes a corpus, ingests and searches with grpcurl, from the .proto files alone.
#
#   LEAFSCAR_ADDRESS=HOST:PORT LEAFSCAR_TOKEN=... examples/grpcurl.sh
#
# For the local stack, the files `address` and `token` in its home hold the two values.
set -eu

# For a service with TLS, replace -plaintext with -cacert FILE.
call() {
  grpcurl -plaintext -import-path "$(dirname "$0")/../proto" -proto "leafscar/v1/$1.proto" \
    -expand-headers -H 'authorization: Bearer ${LEAFSCAR_TOKEN}' -d "$3" "$LEAFSCAR_ADDRESS" "leafscar.v1.$2"
}

call corpus CorpusService/CreateCorpus '{"name": "example"}'

call corpus CorpusService/Ingest '{
  "corpus": "example",
  "documents": [
    {"id": "lease", "text": "The lease of the north warehouse ends in March 2031."},
    {"id": "canteen", "text": "The canteen closes at three on Fridays."}
  ]
}'

# Each event as it is committed, and last the run with its results.
call search SearchService/Search '{"corpus": "example", "query": "When does the lease end?", "topK": 1}'
