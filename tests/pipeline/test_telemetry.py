from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from listwise import Reranker
from listwise.pipeline import telemetry
from tests.support.helpers import llm, passages
from tests.support.server import error, perfect


def test_spans_nest_under_the_callers_and_hold_no_text(server, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    monkeypatch.setattr(telemetry, "tracer", lambda: tracer)
    server.script.extend([perfect, error(401)])

    with tracer.start_as_current_span("search"):
        Reranker(llm(server)).rerank("private", passages(30), trace_id="t1")

    good, bad, request, search = exporter.get_finished_spans()
    assert good.parent.span_id == bad.parent.span_id == request.context.span_id
    assert request.parent.span_id == search.context.span_id
    assert bad.attributes["listwise.reason"] == request.attributes["listwise.reason"] == "auth"
    assert (request.attributes["listwise.trace_id"], request.attributes["listwise.calls"]) == (
        "t1",
        2,
    )
    for span in (good, bad, request):
        assert "private" not in span.to_json()
        assert "value=" not in span.to_json()
