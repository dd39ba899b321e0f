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

_SENTENCE = r"(?m)\S[^\n]*?(?:[.!?]+(?= )|[。！？]|(?=\r?$))"
_FILLER = r"^\W*(?:(?:ok(?:ay)?|now|next|first|then|good|great|perfect|so|but|and|hmm+|ah|oh|well|right)\b\W*){0,3}"
_AGENT_CUES: dict[Purpose, str] = {
    "reversal": (
        r"\b(?:i was wrong|my mistake|i (?:mis(?:read|understood|diagnosed)|take that back)|scratch that|turn(?:s"
        r"|ed) out|correction|(?:was|is)(?:n't| not) (?:actually |really )?the (?:cause|problem|issue|culprit)"
        r"|(?:real|actual) (?:cause|problem|issue|culprit)|reverted|rolled back|(?:switched|moved) (?:back|from"
        r"|away)|after all)\b"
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

_SPECIFIC = r"`|\d|\w[_/.]\w"
_AGENT_WORTH = {
    r"\b(?:because|since|so|why|caus\w+|due to|means|reason|to (?:avoid|prevent)|otherwise|instead|rather than)\b": 0.8,
    r"\b(?:but|however|(?:al)?though|only|still|yet|already|actually|unless|except)\b": 0.5,
    r"\b(?:not?|never|cannot|without|missing|lacks?|wrong|fail\w*|broke\w*|bugs?|hang\w*)\b|n't\b": 0.5,
    r"\b(?:pass(?:es|ed|ing)|works|fixed|committed|complete|done|added|(?:re)?moved|renamed|updated|now \w+s)\b": 0.3,
    r"\b(?:must|should|needs?|requires?|remain\w*|left|open)\b": 0.2,
    _SPECIFIC: 0.2,
}
_USER_WORTH = {
    r"\b(?:always|never|must|don'?t|do not|only|avoid|prefer|remember|from now on|make sure|instead|no longer)\b"
    r"|不要|不能|必须|总是|永远|记住|禁止|必ず|絶対|항상|절대": 1.5,
    r"^(?=.*\b(?:i|my|we|our)\b).*[^?]$": 0.7,
    r"\b(?:because|since|but|not|yesterday|tomorrow|ago|(?:last|next) (?:week|month|year|\w+day))\b": 0.4,
    _SPECIFIC: 0.3,
}
"""What each kind of cue adds to a sentence's worth: a reason, a contrast, a fault, an outcome, a rule, a fact."""
_STAKES = (
    # A decision.
    r"\b(?:decid(?:ed|es)|decisions?|agreed|chose|settled on|opted|approved|signed off|(?:we're|we are) going with"
    r"|(?:we|i)(?:'ll| will) (?:go with|use|switch|stay|keep)|from now on)\b|决定|決定"
    # Money and law. `$1` alone is a shell's argument.
    r"|[€£¥₹] ?\d|\$ ?\d[\d.,]*[\dkm]|\d ?(?:[€£元円]|(?:k )?(?:usd|eur|gbp|chf|jpy|euros?|dollars?|pounds)\b)"
    r"|\b(?:usd|eur|gbp|chf|jpy) ?\d|\b(?:(?:over)?paid|refunded|invoiced|(?:over|double.)charged|chargebacks?|overdue"
    r"|charged (?:\w+ )?twice|payroll|salary|fraud\w*|lawsuit|subpoena|gdpr|signed (?:\w+ ){1,2}(?:contract|lease))\b"
    r"|\b(?:invoice|payment|refund|bill|budget)s?\b[^.]{0,40}\b(?:sent|due|failed|declined|issued|doubled|exceeded)\b"
    # Security.
    r"|\b(?:security|breach\w*|vulnerab\w+|cve-\d+|exploit(?:ed)?|phish\w+|malware|ransomware|compromised|hacked"
    r"|unauthori[sz]ed|intrusion|attackers?|brute.force|stolen|(?:sql|command) injection|xss|suspicious)\b"
    r"|\b(?:leak|expos|rotat|revok)\w+\b[^.]{0,40}\b(?:keys?|tokens?|passwords?|credentials?|secrets?|access|data)\b"
    r"|\b(?:keys?|tokens?|passwords?|credentials?|secrets?|access|data)\b[^.]{0,40}\b(?:leaked|exposed|rotated|revoked)\b"
    r"|泄露|漏洞|付款|退款"
)
_UNDER_WAY = r"^(?:(?:next|now|then),? )?i(?:'m| am) (?:\w+ )?\w+ing\b|^see\b|^(?:also )?need to\b"
_NARRATION_WORTH = 0.3
_PLEASANTRIES = frozenset(
    """
    hi hey hello bye goodbye morning afternoon evening night later soon cheers thanks thank thx ty appreciate
    appreciated welcome please ok okay alright cool nice great good awesome amazing wonderful perfect excellent lovely
    sweet neat fun interesting helpful help helps glad happy wow oh ah haha lol hmm got gotcha see hear know makes sense
    right absolutely catch point question sounds looks really much lot totally well take care talk day going
    anything else there anytime problem worries luck
    i you it that this me your s m re ll a the to for of so very and is was are how have been do will no any time all
    """.split()
)
_MISHAP = (
    r"\b(?:expired|lapsed|failed|broke|crashed|timed out|went down|was down|took \w+ down|ran out|filled up|overflowed"
    r"|forgot|missed|leaked|overwrote|bounced|(?:was|were|got) (?:lost|rejected|corrupted|overwritten|full|late)"
    r"|outage|incident|mistake|accident(?:ally)?|went wrong)\b"
)
_SUPPOSES = r"\b(?:if|when|whenever|unless|would|could|should|might|will|no|not|never|none|nothing|0)\b[^.,;:]*$"
_REFERS_BACK = r"(?:th(?:at|is|ese|ose|ey)|it|its|so|but|however|instead|otherwise|then|both|also)\b"


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """The start and end of each sentence. A line break ends one too."""
    return [found.span() for found in re.finditer(_SENTENCE, text)]


def purpose_of(sentence: str, *, by_user: bool) -> Purpose | None:
    plain = _plain(sentence).strip()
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


def worth(sentence: str, *, by_user: bool) -> float:
    """How much someone who takes over would miss it: 0 for small talk, 1 for an ordinary sentence, and up to 5."""
    if is_small_talk(sentence):
        return 0
    plain = _plain(sentence).strip()
    cues = _USER_WORTH if by_user else _AGENT_WORTH
    value = 1 + sum(weight for cue, weight in cues.items() if re.search(cue, plain))
    purpose = purpose_of(sentence, by_user=by_user)
    if purpose == "narration" or (not by_user and re.match(_UNDER_WAY, plain)):
        return value * _NARRATION_WORTH
    return value + 0.5 * (purpose in ("conclusion", "reversal")) + has_stakes(plain)


def has_stakes(sentence: str) -> bool:
    """Whether it tells of a decision, money, the law or security, which are asked about long afterwards."""
    return re.search(_STAKES, _plain(sentence)) is not None


def is_small_talk(text: str) -> bool:
    """Whether it is only a greeting, thanks or the like. One word of any other kind makes it more than that."""
    words = re.findall(r"\w+", text[:200].lower())
    is_verdict = re.match(r"(?i)\W*(?:no\b(?! (?:problem|worries))|do\b|please do)", text)
    return len(text) <= 200 and _PLEASANTRIES.issuperset(words) and not is_verdict


def tells_of_mishap(sentence: str) -> bool:
    """Whether it reports that something went wrong, and does not ask, deny or suppose so."""
    plain = sentence[:400].lower()
    found = re.search(_MISHAP, plain)
    return found is not None and "?" not in plain and not re.search(_SUPPOSES, plain[: found.start()])


def refers_back(sentence: str) -> bool:
    """Whether it makes sense only after the sentence before it."""
    return re.match(_REFERS_BACK, sentence[:20].lower()) is not None


def _plain(sentence: str) -> str:
    """Its start, in the form that the cues are written for."""
    return sentence[:400].lower().replace("’", "'")


@cache
def _cues(by_user: bool) -> list[tuple[Purpose, re.Pattern[str]]]:
    return [(purpose, re.compile(cues)) for purpose, cues in (_USER_CUES if by_user else _AGENT_CUES).items()]
