import pytest

from everlog.log.statements import is_question, is_request, is_rule, statements_in


def stated(text):
    return [text[start:end] for start, end in statements_in(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I'm vegetarian. What's a good podcast?", ["I'm vegetarian."]),
        ("I’m coeliac, so can you find a bakery?", ["I’m coeliac"]),
        ("Since I don't drive, what is the best way to the coast?", ["Since I don't drive"]),
        ("About me:\r\n- I live in Porto\r\n- I have two cats", ["About me:", "I live in Porto", "I have two cats"]),
        ("Never force-push to main. Fix the tests.", ["Never force-push to main."]),
        ('I call my bike "Blue".', ['I call my bike "Blue".']),
        ("İİİ! I live in İzmir, can you find a dentist?", ["I live in İzmir"]),
        ("Fix the tests please", []),
        ("yes", []),
    ],
)
def test_a_statement_is_cut_out_in_the_users_own_words(text, expected):
    assert stated(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Proofread this: I am allergic to peanuts and I live in Oslo.",
        "I am allergic to peanuts and I live in Oslo.\n\nCan you translate the above?",
        'My sister said "I am allergic to peanuts" last night.',
        "She wrote: I am allergic to peanuts.",
        "> I am allergic to peanuts.\n\nWhat does that mean?",
        "```\nI am allergic to peanuts.\n```",
        "<document>\nI am allergic to peanuts.\n</document>",
        "Dear team,\n\nI am allergic to peanuts.\n\nBest wishes",
        "Pretend that you are a chef. I am allergic to peanuts.",
        "Guest: Good evening.\nWaiter: I am allergic to peanuts.",
        "What do you make of it?\n\n" + "I am allergic to peanuts. " * 100,
    ],
)
def test_pasted_quoted_or_made_up_text_is_not_a_statement(text):
    assert not any("peanuts" in each for each in stated(text))


def test_what_leads_up_to_pasted_text_is_still_the_users():
    assert stated("I work night shifts. Summarise the following: I am a pilot.") == ["I work night shifts."]


@pytest.mark.parametrize(
    ("sentence", "kinds"),
    [
        ("Which port does staging use?", (True, True, False)),
        ("Can you fix it?", (True, False, False)),
        ("ok, push and open a PR", (True, False, False)),
        ("From now on, indent with spaces.", (False, False, True)),
        ("Should we always squash?", (True, True, False)),
        ("Never mind that.", (False, False, False)),
    ],
)
def test_requests_questions_and_rules_are_told_apart(sentence, kinds):
    assert (is_request(sentence), is_question(sentence), is_rule(sentence)) == kinds
