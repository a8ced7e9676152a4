"""Indexes a folder and searches it: python search.py FOLDER PICTURE"""

import sys

import lookalike

client = lookalike.Client()
client.add(sys.argv[1])
for hit in client.search(sys.argv[2], k=5):
    print(hit.distance, hit.id)
