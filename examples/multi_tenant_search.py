"""A documentation search for several tenants: from bm25s to cited evidence. Needs bm25s."""

import socket

import bm25s

from listwise import LLM, Candidate, Identity, Query, Reranker
from listwise.policies import EvidenceBudget, Freshness, SourceCap, fuse


def page(page_id, title, text, updated="2026-05-01", **access):
    source, metadata = page_id.partition("#")[0], {"updated_at": updated}
    return Candidate(
        id=page_id, title=title, text=text, source_id=source, metadata=metadata, **access
    )


PAGES = [
    page("guide#1", "Backups", "How long backups are kept depends on your contract.", "2023-01-10"),
    page(
        "guide#2",
        "Backups",
        "A backup runs every night, and takes as long as it needs.",
        "2023-01-10",
    ),
    page("logs", "Audit logs", "Audit logs are kept for 90 days. They are not backups."),
    page("acme-contract", "Retention", "Your backups are kept for 35 days.", tenant="acme"),
    page(
        "acme-2025",
        "Retention",
        "Your backups are kept for 7 days.",
        tenant="acme",
        valid_until="2026-01-01T00:00Z",
    ),
    page(
        "acme-draft",
        "Retention",
        "Your backups are kept for 60 days.",
        tenant="acme",
        status="draft",
    ),
    page(
        "acme-legal",
        "Legal hold",
        "Backups in the lawsuit are kept for ever.",
        tenant="acme",
        allowed_groups=["legal"],
    ),
    page("globex-contract", "Retention", "Your backups are kept for 14 days.", tenant="globex"),
]


def retrieve(query):
    """Two channels, fused. A real retriever filters by tenant too; this shows the backstop."""
    channels = {}
    for field in ("title", "text"):
        index = bm25s.BM25()
        index.index(
            bm25s.tokenize([getattr(each, field) for each in PAGES], show_progress=False),
            show_progress=False,
        )
        [found], [scores] = index.retrieve(
            bm25s.tokenize(query, show_progress=False), k=len(PAGES), show_progress=False
        )
        channels[field] = [
            PAGES[position].model_copy(update={"score": float(score)})
            for position, score in zip(found, scores, strict=True)
            if score > 0
        ]
    return fuse(channels)


def answer(reranker, tenant):
    query = Query(text="How many days are my backups kept?", as_of="2026-06-01T00:00Z")
    identity = Identity(tenant=tenant, groups={"staff"})
    result = reranker.rerank(query, retrieve(query.text), identity=identity)
    print(f"\n{tenant}: {result.status}, reason {result.reason}, ordered by {result.ordered_by}")
    print(f"filtered: {result.filtered}\n{result.evidence.text}")


settings = {
    "policies": [Freshness(weight=0.1), SourceCap(limit=1)],
    "evidence": EvidenceBudget(max_passages=2, max_tokens=200),
}
with Reranker(**settings) as local:
    answer(local, "acme")
    answer(local, "globex")

# An LLM server that accepts connections and never answers. Filters and policies hold all the same.
with socket.create_server(("127.0.0.1", 0)) as silent:
    llm = LLM("any", base_url=f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
    with Reranker(llm, deadline=0.5, **settings) as stuck:
        answer(stuck, "acme")
