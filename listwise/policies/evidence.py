"""The evidence budget: which of the ranked passages go into a generation prompt."""

from collections.abc import Sequence

from pydantic import PositiveInt

from listwise.text.cutting import Cutter
from listwise.text.fields import View
from listwise.text.narrowing import Keep
from listwise.text.safety import join_fields
from listwise.text.tokens import DEFAULT_ENCODING, load_tokenizer
from listwise.types.result import Citation, Evidence, Item
from listwise.types.values import Value, digest

# A shorter stub of a passage would mislead more than it informs.
_MIN_USEFUL_TOKENS = 32


class EvidenceBudget(Value):
    """Takes items from the top until a limit is reached. The last may be cut to fit."""

    max_passages: PositiveInt | None = None
    max_tokens: PositiveInt = 4000
    """For the whole of `Evidence.text`, labels included."""
    keep: Keep = "best_match"
    tokenizer: str = DEFAULT_ENCODING

    def load(self) -> None:
        load_tokenizer(self.tokenizer)

    def select(self, items: Sequence[Item], query: str, view: View) -> Evidence:
        count = load_tokenizer(self.tokenizer)
        cutter = Cutter(count, join_fields, query[:10_000], self.keep)
        citations: list[Citation] = []
        left = self.max_tokens
        for item in items[: self.max_passages]:
            label = _label(item)
            frame = count(f"\n\n[{label}] ") + 1
            fields, share = cutter.for_prompt(view.passage(item.candidate).fields, left - frame)
            text, cut = join_fields(fields), None
            tokens = round(cutter.measure(text, left - frame) / share)
            if tokens > left - frame:
                if left - frame < (_MIN_USEFUL_TOKENS if citations else 1):
                    break
                text, cut = cutter.cut(fields, tokens, left - frame)
                tokens = cut.tokens_after
            citations.append(Citation(label=label, id=item.id, text=text, tokens=tokens, cut=cut))
            left -= tokens + frame
            if cut:
                break
        evidence = Evidence(
            max_passages=self.max_passages,
            max_tokens=self.max_tokens,
            tokens=0,
            citations=tuple(citations),
        )
        return evidence.model_copy(update={"tokens": count(evidence.text)})


def _label(item: Item) -> str:
    """The same for one revision of a candidate in every request, wherever it ranks."""
    return "c" + digest([item.id, item.candidate.source_revision])[:8]
