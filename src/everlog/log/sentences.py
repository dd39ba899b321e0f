"""What a sentence is for: a conclusion or narration, a proposal, or the user's verdict on one.

Unlike who spoke, this is a judgement, and this is the one place that makes it. It goes by English cue phrases, so a
sentence in another language has no purpose, and is treated as ordinary. tests/log/test_sentences.py measures it.
"""

import re
from functools import cache
from typing import Literal

Purpose = Literal["reversal", "rejection", "acceptance", "proposal", "narration", "conclusion"]

ERROR_LINE = re.compile(
    r"^[^\n]{0,160}?(?:\b(?:FAIL|FAILED|ERROR|FATAL)\b"
    r"|\b(?:\w{0,40}Error|\w{0,40}Exception|error|fatal|panic)(?: \w{1,12})?:"
    r"|\b[1-9]\d{0,5} (?:failed|errors?)\b|\[rejected]|command not found|Permission denied|No such file)[^\n]{0,200}",
    re.M,
)
"""A line of a tool's output that reports an error."""

_SENTENCE = r"(?m)\S[^\n]*?(?:[.!?]+(?= )|[。！？]|$)"
_FILLER = r"^\W*(?:(?:ok(?:ay)?|now|next|first|then|good|great|perfect|so|but|and|hmm+|ah|oh|well|right)\b\W*){0,3}"
_AGENT_CUES: dict[Purpose, str] = {
    "reversal": (
        r"\b(?:i was wrong|my mistake|i (?:mis(?:read|understood|diagnosed)|take that back)|scratch that|turn(?:s"
        r"|ed) out|correction|(?:was|is)(?:n't| not) (?:actually |really )?the (?:cause|problem|issue|culprit)"
        r"|(?:real|actual) (?:cause|problem|issue|culprit)|reverted|rolled back|(?:switched|moved) (?:back|from"
        r"|away)|no longer|after all)\b"
    ),
    "proposal": (
        r"\b(?:i(?:'d| would)? (?:propose|suggest|recommend)|my (?:recommendation|suggestion)|(?:shall|should) (?:i"
        r"|we)|want me to|would you (?:like|prefer|rather)|do you (?:want|prefer)|we could|how about|option (?:\d"
        r"|[a-c]\b)|which (?:\w+ )?(?:do|would) you|let me know|sounds? (?:good|ok|right)\?|ok to\b)"
    ),
    "narration": (
        rf"{_FILLER}(?:let me|let's|let us|i'll|i will|i'm (?:going to|now)|i am going to|(?:i|we) (?:also "
        r"|still )?need to|time to)\b|^\W*(?:now|next),? (?!i (?:see|under|have|know)|it|the|we have)\w"
        r"|^\w+ing\b.*(?:\.\.\.|…|:)$"
    ),
    "conclusion": (
        r"\b(?:because|caused?|causes|due to|so that|that's why|which (?:is why|means)|instead|decided|found|fixed"
        r"|resolved|confirm(?:s|ed)|(?:pass|passes|passing|works) now|now (?:pass|passes|works)|however"
        r"|the (?:issue|problem|bug|fix|reason|answer|culprit) (?:is|was))\b"
    ),
}
_USER_CUES: dict[Purpose, str] = {
    "reversal": (
        r"^\W*actually\b|\b(?:changed my mind|on second thought|scratch that|after all|revert|roll (?:it "
        r"|that )?back|no longer|not anymore|(?:switch|switched|switching|go|going) (?:back|from|away)"
        r"|forget (?:that|about))\b"
    ),
    "rejection": (
        r"^\W*(?:(?:hmm+|um+|ok|oh|ah)\W+)?(?:no\b(?! (?:problem|worries|idea))|nope|nah|wait|stop|hold on"
        r"|please don'?t|don'?t|do not|not (?:that|yet|now|quite|really)|let's not|i(?:'d| would) rather"
        r"|i don'?t (?:want|think|like)|neither|leave (?:it|that)|skip (?:it|that)|that(?:'s| is| was) (?:not"
        r"|wrong)|(?:that|it) (?:won'?t|doesn'?t|didn'?t))\b"
    ),
    "acceptance": (
        r"^\W*(?:yes|yeah|yea|yep|yup|y|sure|ok|okay|agreed|correct|exactly|approved|lgtm|perfect|do it|please do"
        r"|ship it|go (?:ahead|for it|with)|let'?s (?:do|go with|try) |(?:sounds|looks) (?:good|great|right|fine)"
        r"|that works|option \w|the (?:first|second|third|last|latter|former)|(?:\d|[a-d])\W*(?:please\W*)?$)(?:\b"
        r"|(?<=\W))"
    ),
}
"""The first purpose whose cues match is the sentence's."""


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """The start and end of each sentence. A line break ends one too."""
    return [found.span() for found in re.finditer(_SENTENCE, text)]


def purpose_of(sentence: str, *, by_user: bool) -> Purpose | None:
    plain = sentence[:400].lower().replace("’", "'").strip()
    return next((purpose for purpose, cues in _cues(by_user) if cues.search(plain)), None)


def purposes_in(text: str, *, by_user: bool) -> set[Purpose]:
    """For a short text. It is narration if a third of it is, and a verdict only by its first sentence."""
    found: set[Purpose] = set()
    narrated = 0
    for at, sentence in enumerate(text[start:end] for start, end in sentence_spans(text)):
        purpose = purpose_of(sentence, by_user=by_user)
        if purpose == "narration":
            narrated += len(sentence)
        elif purpose and not (at and purpose in ("acceptance", "rejection")):
            found.add(purpose)
    return found | {"narration"} if narrated * 3 > len(text) else found


@cache
def _cues(by_user: bool) -> list[tuple[Purpose, re.Pattern[str]]]:
    return [(purpose, re.compile(cues)) for purpose, cues in (_USER_CUES if by_user else _AGENT_CUES).items()]
