"""Keeps users' text from becoming structure, in a prompt or on a terminal."""

import re
from collections.abc import Mapping

_LINE_BREAK = re.compile(r"\r\n?|[\v\f\x1c-\x1e\x85\u2028\u2029]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
_SURROGATE = re.compile(r"[\ud800-\udfff]+")
_LONG_GAP = re.compile(r"\s{41,}")

# A free-standing [2] reads as a label. A subscript, as in row[2], does not, and is left alone.
_LABEL = re.compile(r"\[(?<![\w\])]\[)(\d+)\]")

# Servers turn these into real control tokens wherever they stand. Ordinary HTML does not match.
_CHAT_MARKER = re.compile(
    r"""
    <(?= [|\uff5c]\w                                  # <|im_end|>, and DeepSeek's wide bars
       | /?\w{1,40}[|\uff5c]>                         # <turn|>
       | /?[A-Za-z]{0,20}_\w{1,60}>                   # <end_of_turn>, <tool_call>
       | /?(?:seed|minimax):\w{1,40}>
       | /?(?:s|bos|eos|unk|pad|sop|eop|think|SYS)>)
    | \[(?= /?(?:INST|THINK|gMASK|[A-Z]{2,20}_[A-Z_]{2,30})\] | \|\w{1,20}\|\])
    """,
    re.VERBOSE,
)


def without_controls(text: str) -> str:
    """Text that any encoder and terminal accepts."""
    if text.isprintable():
        return text
    return _SURROGATE.sub("\ufffd", _CONTROL.sub(" ", _LINE_BREAK.sub("\n", text)))


def plain(text: str) -> str:
    """Text that any tokenizer accepts too. Lines and indents stay, and huge gaps close up."""
    if text.isprintable() and " " * 41 not in text:  # then its only white space is the space
        return text.strip()
    text = without_controls(text)
    return _LONG_GAP.sub(lambda gap: "\n" if "\n" in gap[0] else " ", text).strip()


def for_prompt(text: str) -> str:
    """Text that cannot pose as a label, a section of the prompt or a chat turn.

    A prompt's own structure starts at the left margin, so indenting every further line leaves
    no delimiter to forge. Labels and chat markers get a space inside them and stay readable.
    """
    if "[" in (text := plain(text)) or "<" in text:
        text = _CHAT_MARKER.sub(r"\g<0> ", _LABEL.sub(r"[ \1 ]", text))
    return text.replace("\n", "\n  ")


def without_chat_markers(text: str) -> str:
    return _CHAT_MARKER.sub(r"\g<0> ", plain(text))


def for_terminal(text: str, width: int = 200) -> str:
    """One line of at most `width` characters, free of escape sequences."""
    line = " ".join(plain(text).split(maxsplit=width)[:width])
    return line if len(line) <= width else line[: width - 1] + "…"


def join_fields(fields: Mapping[str, str]) -> str:
    """Lay out fields that have been through `for_prompt`. The text itself needs no caption."""
    lines = (value if name == "text" else f"{name}: {value}" for name, value in fields.items())
    return "\n  ".join(filter(None, lines))
