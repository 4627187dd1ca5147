"""Interprets a final message that has no list. Only plain English is understood, and ambiguity costs one more turn."""

import re

_FLAGS = re.IGNORECASE | re.VERBOSE
_NOT = r"(?:\bnot|n['’]t|\bcannot|\bunable\ to|\bfailed\ to)"
_NOTHING_FOUND = re.compile(
    rf"""\b(?:no|zero|none\ of|neither)\ (?:[\w-]+\ ){{0,3}}?
            (?:doc(?:ument)?|result|evidence|information|passage|chunk|match|source|hit|mention|content)(?:e?s)?\b
      | \b(?:nothing|none)\ (?:[\w-]+\ ){{0,5}}?(?:found|relevant|useful|bears?|match|address|answers?|support)
      | \b(?:found|find|returned|yielded|holds?|contains?|has|is)\ (?:nothing|none)\b
      | {_NOT}\ (?:\w+\ ){{0,3}}?(?:find|locate|identify|retrieve|found\ any)\b
      | \b(?:corpus|collection|documents|results|search(?:es)?)\ (?:\w+\ ){{0,3}}?\w*{_NOT}\ (?:\w+\ ){{0,2}}?
            (?:contain|mention|cover|include|have|hold|return|yield|address|answer|relevant)
      | \b(?:search(?:es)?|list)\ (?:\w+\ ){{1,2}}(?:empty|unsuccessful)\b
      | \A\W*not\ found\W*\Z""",
    _FLAGS,
)
_LEAD_IN = re.compile(
    r"""[^.,;:!?\n]{0,40}  # The start of its own clause, or words about the search itself.
      | .*\b(?:search|look|review|check|examin|sorry|unfortunately|reflect|second\ thought|actually|draft).*""",
    _FLAGS | re.DOTALL,
)
_QUALIFIED = re.compile(
    r"""\b(?: else|others?|only|except|besides|apart|further|more|additional|(?:al)?though|however  # Something was.
            | yet|so\ far|let\ me|let['’]s|will|I['’]ll|continue|again )\b  # It has not finished.""",
    _FLAGS,
)
_POINTER = re.compile(r"\b(?:above|listed|analysis|here|these|those|done)\b", _FLAGS)
_DOUBT = re.compile(rf"{_NOT}\b|\b(?:no|none|nothing|empty|wrong|irrelevant|ignore|disregard)\b", _FLAGS)


def says_nothing_was_found(text: str) -> bool:
    """The text must say nothing else: "The lease is relevant. I found nothing else." contains an answer."""
    if not (said := _NOTHING_FOUND.search(text)) or _QUALIFIED.search(text):
        return False
    return bool(_LEAD_IN.fullmatch(text[: said.start()])) and not re.search(r"\bbut\b", text[said.end() :])


def points_to_the_draft(text: str) -> bool:
    """Whether it refers to a list in the analysis, as in "They are listed above"."""
    return bool(_POINTER.search(text)) and not _DOUBT.search(text)
