"""Notes each ranking that a recorded scorer had a part in."""

from listwise.reranker import Reranker
from listwise.testing.records import Ranking
from listwise.text.fields import View
from listwise.text.safety import for_terminal
from listwise.transport.supervision import supervision
from listwise.types.request import Request
from listwise.types.result import Result


def note_ranking(reranker: Reranker, request: Request, result: Result) -> None:
    recordings = list(filter(None, (each.recording for each in reranker.settings.scorers)))
    if not (recordings and (supervisor := supervision())):
        return
    for call in result.every_call:
        for recording in recordings if call.reused == "cache" else ():
            recording.note_if_held(call.input_digest)  # run alone, this test would read it
    view = View(reranker.settings.fields)  # so that hidden fields stay out of the file
    ranking = Ranking(
        query=for_terminal(view.query(request.query)),
        model=result.revisions.model,
        status=f"{result.status} ({result.reason})" if result.reason else result.status,
        items=[
            f"[{each.id}] {for_terminal(view.passage(each.candidate).text[:1000], 80)}"
            for each in result.items
        ],
    )
    supervisor.note("ranking", ranking.model_dump())
