#!/usr/bin/env bash
# Indexes a folder's JPEG files and searches them, with grpcurl and jq: search.sh FOLDER PICTURE
set -euo pipefail
server=${LOOKALIKE_SERVER:-127.0.0.1:50051}

call() {
  grpcurl -plaintext -emit-defaults -d @ "${server#http://}" "lookalike.v1.ImageSearch/$1"
}

# JSON carries bytes as base64.
encoded() {
  base64 <"$1" | tr -d '\n'
}

for file in "$1"/*.jpg; do
  encoded "$file" | jq --raw-input --arg id "$file" '{items: [{id: $id, image: .}]}'
done | call Insert | jq --raw-output '.errors[] | "\(.id): \(.error.message)"' >&2

encoded "$2" | jq --raw-input '{image: ., k: 5}' | call Search |
  jq --raw-output '.hits[] | "\(.distance) \(.id)"'
