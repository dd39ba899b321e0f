"""How well a sentence's purpose is judged. The sentences and their labels are model-written."""

import pytest

from everlog.log.sentences import has_stakes, purpose_of, sentence_spans

BY_AGENT = {
    "narration": [
        "Let me look at the failing test.",
        "Now I'll update the lock file.",
        "Okay, let's run the suite again.",
        "First I need to see how the router is wired.",
        "Checking the logs...",
        "Next, the migration script:",
        "I'm going to read the config.",
        "Good. Time to commit.",
        "On to the second file.",
        "I should read the handler before changing it.",
    ],
    "conclusion": [
        "The build broke because the image has no compiler.",
        "The bug is an off-by-one in the pager.",
        "I used a queue instead, since threads leaked.",
        "All 212 tests pass now.",
        "That timeout is caused by the proxy.",
        "I found two callers that skip the check.",
        "The cache key omits the locale, which is why French users saw English.",
        "This confirms that the index is unused.",
        "We decided to keep the old endpoint.",
        "The worker never closes its connection.",
    ],
    "proposal": [
        "Shall I open a pull request?",
        "I'd recommend the second approach.",
        "Want me to add a test for it?",
        "We could split the table by month.",
        "Option 2 keeps the API as it is.",
        "Would you prefer a flag or a setting?",
        "Let me know if that suits you.",
        "One way out is to vendor the library.",
    ],
    "reversal": [
        "I was wrong about the lock.",
        "It turns out the file is generated.",
        "DNS wasn't the problem.",
        "The real cause is the clock.",
        "I reverted the change to the parser.",
        "Scratch that, the flag is ignored.",
    ],
    None: [
        "The function takes two arguments.",
        "Here is the list of routes.",
        "Paris has many small museums.",
        "It is stored in the users table.",
        "Thanks for the details.",
        "There are three files in the folder.",
    ],
}
BY_USER = {
    "acceptance": ["yes please", "Sounds good", "go ahead", "ok do that", "2", "the second one", "LGTM", "fine by me"],
    "rejection": [
        "no, keep it",
        "Don't touch the schema",
        "wait, that's the prod config",
        "that didn't work",
        "I'd rather use SQLite",
        "nope",
        "leave it as it is",
        "too complicated",
    ],
    "reversal": ["Actually use tabs", "I changed my mind about the name", "revert that", "we no longer use Redis"],
    None: [
        "Add a test for the parser",
        "What does this flag do?",
        "no problem",
        "Notes go in docs/",
        "yesterday's run",
    ],
}


@pytest.mark.parametrize(("labelled", "by_user"), [(BY_AGENT, False), (BY_USER, True)])
def test_most_purposes_are_recognised_and_none_is_mistaken(labelled, by_user):
    pairs = [(label, purpose_of(text, by_user=by_user)) for label, texts in labelled.items() for text in texts]
    assert [pair for pair in pairs if pair[1] not in (pair[0], None)] == []
    assert sum(label == judged for label, judged in pairs) >= 0.85 * len(pairs)


def test_decisions_money_and_security_have_stakes_and_routine_work_has_none():
    with_stakes = [
        *("We settled on gRPC.", "Anna approved the redesign.", "We'll go with the managed database."),
        *("The AWS bill doubled.", "Paid the hosting provider.", "A customer was charged twice.", "It costs 300 EUR."),
        *("Rotated the deploy token.", "Unauthorized login from a new address.", "Patched CVE-2024-3094."),
    ]
    without = ["Fixed lint in auth.py.", "The script prints $1.", "The lexer reads a token.", "Fixed a memory leak."]
    assert [text for text in with_stakes + without if has_stakes(text)] == with_stakes


def test_sentences_end_at_stops_and_lines_and_not_inside_names():
    text = "See app.py first. Is v1.2 out?\n- yes\n好。再见"
    found = [text[start:end] for start, end in sentence_spans(text)]
    assert found == ["See app.py first.", "Is v1.2 out?", "- yes", "好。", "再见"]
