"""What a user states in a message, as against what they ask for, paste, quote or make up.

Nothing marks pasted text for certain, so whatever is doubtful is left out. It can still be found, and a compaction
keeps it. It only never counts as something that the user said of themselves. The cue phrases are English.
"""

import re
from collections.abc import Iterator

from everlog.log.sentences import purpose_of, sentence_spans

_MOST_TYPED = 2_000
"""Of a longer text, only the first paragraph is taken to be typed."""
_SET_OFF = (
    r"(?ms)(```|~~~|\"\"\"|''').*?(?:\1|\Z)|^(-{3,})[ \t\r]*$.*?(?:^-{3,}[ \t\r]*$|\Z)"
    r"|<([a-zA-Z][\w-]{0,30})[^<>\n]{0,200}>.*?</\3>|^(?:[ \t]*(?:>|//|\||\$ )|\t| {4})[^\n]*"
)
"""Code, block quotations, and text between rules or tags."""
_QUOTED = r"(?s)\"[^\"]*\"?|“[^”]*”?|«[^»]*»?|(?<!\w)['‘](?=\w).*?['’](?!\w)"
_QUOTED_WORDS = 3
"""A quotation this long is somebody's speech. A shorter one is a name or a term."""
_PRESENTS_TEXT = (
    r"(?im)\b(?:translat|proof-?read|summari[sz]|re-?writ|re-?word|re-?phras|paraphras|edit|polish|shorten|improv"
    r"|correct|check|review|critique|analy[sz]|classif|repl(?:y|ied)|respond|answer|continue|read"
    r"|think of|make of|thoughts on)"
    r"\w{0,4}\b[^.!?\n]{0,40}\b(?:(?:this|these)(?: \w+){0,4} ?(?::|[.?]?[ \r]*$)|the following|below|above)"
    r"|\b(?:wr[io]tes?|sa(?:id|ys)|sent|posted|replied|texted|reads|e-?mail|message|letter|review|draft|essay|story"
    r"|post|text|quote|excerpt|transcript|feedback|comments?|ticket|translate|proofread|summari[sz]e|rewrite"
    r"|here(?:'s| is))\b[^.!?\n:]{0,60}:(?=\s)"
    r"|\b(?:pretend|role-?play|in character|hypothetical(?:ly)?|let'?s say)\b|(?:^|(?<=[.!?] ))(?:imagine|suppose)\b"
    r"|^(?:dear [^\n]{1,40}|(?:hi|hello|hey) [\w ]{1,30},)[ \r]*$|^(?:from|subject|fwd?): "
    r"|^(?-i:[A-Z])\w{1,20}: [^\n]+\n+(?-i:[A-Z])\w{1,20}: "
)
"""A request to work on a text, a lead-in to one, make-believe, or the opening of a letter or of a dialogue."""
_MOST_CHARACTERS = 400
_TWO_WORDS = r"(?<!\w)[^\W\d].*\s[^\W\d]{2}|[^\x00-\u2fff]{4}|(?i:i\W?m \d)"
_OPENERS = (
    r"\W*(?:(?:ok(?:ay)?|alright|yeah|yes|yep|no|oh|ah|hm+|um+|so|and|but|also|then|now|first|just|maybe|well|btw|fyi"
    r"|by the way|actually|anyway|hi|hey|thanks|sorry)\b\W*)*"
)
_VERBS = (
    "add address ask book branch build change check close commit compare continue create debug delete deploy do draft"
    " explain file find fix format get give go have help implement investigate keep list log look make merge move open"
    " order pick plan pull push put raise read rebase recommend refactor remove rename reply rerun respond revert"
    " review rewrite run send set show start stop suggest summari[sz]e switch take tell test translate try update use"
    " write"
)
_REQUEST = (
    rf"{_OPENERS}(?:(?:{_VERBS.replace(' ', '|')})\b(?! (?:is|are|was|were|has|been|got|in my|from home|as an?)\b)"
    r"|[a-z]+(?<!ed) (?:me|us) (?:an?|the|some)\b|[a-z]+(?<!ed) (?:an?|the|some|this|these) [\w ]+ for (?:me|us)\W*$"
    r"|let'?s|let me|don'?t (?!like|eat|drink|have|own|drive)|(?:can|could|would|will|should|shall) (?:you|we|i)\b"
    r"|(?:what|which|where|who|why|how)(?:'s)? (?!i\b|we\b)|any (?:ideas|tips|suggestions|recommendations|advice)"
    r"|(?:i|we)(?:'d| would)? (?:also |still )?(?:need|want|like) you to|we (?:also |still )?(?:need to|should))"
    r"|.*(?:[?？]\W*$|\b(?:please|pls)\b|请)"
)
_RULE = (
    rf"(?:^{_OPENERS}|[,;:] |\b(?:i|we|you|please|should|must|to|and|but) )"
    r"(?:always|never(?! mind)|(?:don'?t|do not) ever)\b"
    r"|\b(?:from now on|in (?:the )?future|going forward|by default|as a rule|keep in mind|call me)\b"
    r"|\bremember(?: that|:|,| i\b| my| we)"
    rf"|^{_OPENERS}(?:every time|whenever|when you)\b"
    rf"|^(?:.* - )?{_OPENERS}(?:let'?s )?(?:keep|use|make sure|write|run)\b.*\b(?:each|every|everywhere)\b"
)
_CORRECTS = r"\b(?:told you|i said|again,|you forgot|you (?:didn'?t|keep)|instead|rather than)|, not \w"
_SAYS_HOW = r"\b(?:first|before|after|only|without|make sure|use|using|as an?|off|from)\b|\w: ?\w"
_CLAUSE = r"(?:(?![,;—–]| - | (?:so|but|and) (?:can|could|what|which|how|please)\b)[^?])+"
_ABOUT_ONESELF = rf"{_OPENERS}(?:(?:since|as|because|given(?: that)?) )?(?:i|my|we|our|as an?)\b"
_LASTING_CUES = {
    _RULE: 0.3,
    r"\b(?:prefer\w*|dislike|hate|avoid|allerg\w+|intoleran\w+|refuse|can'?t stand|aversion|favou?rite"
    r"|usually|no longer|any ?more|these days|for (?:\w+ )?years|no interest)\b"
    r"|\b(?:i|we) (?:\w+ly )?(?:live|work|own|use|only|love|speak|moved|switched|quit"
    r"|(?:do not|don'?t|can'?t|cannot|won'?t) (?:eat|drink|like|use|own|drive|wear|buy|enjoy|want to))\b"
    r"|\bi(?:'?m| am) (?:an? (?!bit|little)|from |based |vegetarian|vegan|pregnant|married|retired|\d)"
    r"|\bi(?: have|'ve got) (?:two|three|four|\d)|\bmy name is"
    r"|\b(?:my|our) (?:wife|husband|partner|son|daughter|kids|children|dog|cat)(?: is|'s| has| are)\b": 0.15,
    r"\b(?:i|we)(?:'ll| will|(?:'?m|'re| am| are| was| were|'ve been| have been) (?:\w+ )?(?:looking|thinking|planning"
    r"|trying|considering|wondering|going|having|hoping|leaning|getting|seeing|not sure|interested|curious|excited)"
    r"|(?: also)? (?:think|guess|wonder|need|want)|'d (?:like|love))\b"
    r"|\b(?:today|tonight|tomorrow|yesterday|right now|this (?:morning|afternoon|evening|week|weekend))\b": -0.3,
    r"\b(?:this|these|those|that one|your?)\b|^\W*(?:it|that|they)\b|\b(?:it|that|them)\W*$|://|#\d": -0.2,
    r"^(?!.*\b(?:i|im|my|me|we|our|us|always|never)\b)": -0.05,
}
"""What each kind of cue adds to how lasting a statement is. The negative ones tie it to the moment or to the chat."""


def statements_in(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each sentence that states something or sets a rule, and of each such clause of a request."""
    for start, end in own_sentences(text):
        sentence, spans = _plain(text[start:end]), [(start, end)]
        if is_request(sentence) and not is_rule(sentence):
            clauses = (found for found in re.finditer(_CLAUSE, sentence) if not is_request(found[0]))
            told = (found for found in clauses if re.match(_ABOUT_ONESELF, found[0]))
            spans = [(start + found.end() - len(found[0].lstrip()), start + found.end()) for found in told]
        yield from ((a, b) for a, b in spans if b - a <= _MOST_CHARACTERS and re.search(_TWO_WORDS, text[a:b]))


def is_request(sentence: str) -> bool:
    """Whether it asks a question, or asks for something to be done."""
    return re.match(_REQUEST, _plain(sentence[:_MOST_CHARACTERS])) is not None


def is_question(sentence: str) -> bool:
    """Whether it asks for an answer. "Can you fix it?" does not."""
    plain = _plain(sentence[:_MOST_CHARACTERS])
    asks = (
        "?" in plain
        or "？" in plain
        or re.match(rf"{_OPENERS}(?:what|which|where|who|why|how|remind me|tell me)\b", plain)
    )
    return bool(asks) and not re.match(
        rf"{_OPENERS}(?:(?:can|could|would|will) (?:you|we)\b(?! (?:remind|recall|remember|tell))|let)", plain
    )


def rule_likeness(sentence: str) -> float:
    """How much it reads like a way of working: under 1 for a question or a report, and 1 for a plain instruction."""
    plain = _plain(sentence[:_MOST_CHARACTERS])
    is_correction = purpose_of(sentence, by_user=True) == "rejection" or re.search(_CORRECTS, plain)
    is_instruction = is_request(plain.rstrip("?？ ")) and not is_question(plain)
    if not (is_instruction or is_correction or lasting_cues(plain) > 0):
        return 0.3
    return 1 + 0.5 * bool(is_correction) + 0.5 * bool(re.search(_SAYS_HOW, plain)) + is_rule(sentence)


def is_rule(sentence: str) -> bool:
    """Whether it says outright that it holds for the future."""
    return "?" not in sentence and re.search(_RULE, _plain(sentence[:_MOST_CHARACTERS])) is not None


def lasting_cues(statement: str) -> float:
    """Above 0 if its wording says that it will still hold in weeks, and below 0 if it says otherwise."""
    plain = _plain(statement)
    return sum(weight for cue, weight in _LASTING_CUES.items() if re.search(cue, plain))


def _plain(text: str) -> str:
    """As long as `text`, so that offsets carry over. Only İ grows in lower case."""
    return text.replace("İ", "i").lower().replace("’", "'")


def own_sentences(text: str) -> list[tuple[int, int]]:
    """The start and end of each sentence that the user wrote in their own voice, without a list's marker."""
    if len(text) > _MOST_TYPED:
        text = text[:_MOST_TYPED].rpartition("\n\n")[0].partition("\n\n")[0]
    others = [found.span() for found in re.finditer(_SET_OFF, text)]
    others += (found.span() for found in re.finditer(_QUOTED, text) if len(found[0].split()) >= _QUOTED_WORDS)
    if presented := re.search(_PRESENTS_TEXT, text):
        # The text may come before or after, so only what leads up to this in its own paragraph is the user's.
        others += [(0, text.rfind("\n\n", 0, presented.start())), (presented.start(), len(text))]
    own = ((start, end) for start, end in sentence_spans(text) if not any(a < end and start < b for a, b in others))
    return [(end - len(re.sub(r"^(?:[-*•]|\d+\)) +", "", text[start:end])), end) for start, end in own]
