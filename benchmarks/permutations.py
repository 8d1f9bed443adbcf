"""How often a real server's model names each of 20 labels once, and what each further try adds.

python benchmarks/permutations.py http://127.0.0.1:8080/v1
"""

import argparse
import logging
import random
from collections import Counter
from pathlib import Path

from listwise import LLM, Reranker
from listwise.files import read_requests

SAMPLE = Path(__file__).parents[1] / "examples" / "judged.jsonl"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--requests", type=int, default=12)
    parser.add_argument("--temperature", type=float, default=0.0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)

    requests = [request for _, request in read_requests(SAMPLE)]
    texts = sorted({each.text for request in requests for each in request.candidates})
    llm = LLM(
        options.model, base_url=options.base_url, options={"temperature": options.temperature}
    )
    reranker, stories = Reranker(llm, deadline=600), Counter()
    for number in range(options.requests):
        shown = random.Random(number).sample(texts, 20)
        result = reranker.rerank(requests[number % len(requests)].query, shown)
        stories[", then ".join(call.outcome for call in result.calls)] += 1
    for story, count in stories.most_common():
        print(f"{count:3}  {story}")
