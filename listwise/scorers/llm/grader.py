"""The LLM behind `listwise label`."""

from listwise.scorers.llm.scorer import LLM


class Grader(LLM):
    """Grades one passage a call. Its score is the grade's share of the top grade."""

    replies = ("grade",)


GRADER_KEYS = Grader.settings_type.model_fields.keys() - {"kind"}
