"""Replays real recordings, good and bad, as an application's tests would, with no server."""

from pathlib import Path

from listwise import LLM, ReplayMiss, Reranker
from listwise.files import read_requests

FIXTURES = Path(__file__).parents[1] / "fixtures"
[(_, request)] = read_requests(FIXTURES / "twelve.jsonl")

for prompt in ("rank@1", "brackets@1"):
    reranker = Reranker(LLM("smollm2-135m", prompt=prompt, replay=FIXTURES / "smollm2"))
    result = reranker.rerank(request.query, request.candidates)
    print(prompt, result.status, [call.outcome for call in result.calls])

try:
    reranker.rerank("What does error 428 mean in the upload API?", request.candidates)
except ReplayMiss as miss:
    print(miss)
