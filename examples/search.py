"""Finds passages by their embeddings, and then ranks the best with a cross-encoder.

python examples/search.py
"""

import numpy
from quire import LLM

QUERY = "What causes the tides?"
PASSAGES = [
    "Bread rises because yeast gives off carbon dioxide.",
    "Tide tables are printed for every large harbour.",
    "The gravity of the Moon pulls on the oceans, and makes them rise and fall in tides.",
    "A violin has four strings, tuned in fifths.",
]

embedder = LLM("sentence-transformers/all-MiniLM-L6-v2")
vectors = numpy.array([one.outputs.embedding for one in embedder.embed([QUERY, *PASSAGES])])
nearest = [PASSAGES[i] for i in numpy.argsort(vectors[1:] @ vectors[0])[-2:]]

reranker = LLM("cross-encoder/ms-marco-MiniLM-L6-v2")
scores = [one.outputs.score for one in reranker.score(QUERY, nearest)]
for score, passage in sorted(zip(scores, nearest, strict=True), reverse=True):
    print(f"{score:7.2f} {passage}")
