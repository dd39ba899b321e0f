"""What counts as a secret: gitleaks' rules for vendors' keys, and ours for newer keys and for shapes of no vendor."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable
from functools import partial

MARK = "[secret]"

Check = Callable[[bytes, bytes], bool]
"""Whether a candidate is a secret, given it and the part of the match before it."""

_HASH_OR_UUID = rb"(?i)[0-9a-f]{40}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PLACEHOLDER = (
    rb"(?i)\[secret|\$\{|\$\(|\{\{|\*\*\*|\.\.\.|\xe2\x80\xa6|xxxx|your[-_ ]|redacted|placeholder"
    rb"|^(?:\$(?-i:[A-Z_][A-Z0-9_]*|[a-z_]+)|<.*>|\{.*\}|%\w*%?|%\(\w+\)s|~?/[\w./-]*/[\w.-]*|true|false|null|none)$"
    rb"|^[a-z _-]*password[a-z _.:-]*$|^(?:pass|secret|string|token)$"
)
_CODE = rb"[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w{0,30})+!?|[*&!@][A-Za-z_.]+|[A-Za-z_]+[.!?:*]*"
_VARIABLE_NAME = rb"[A-Z]+[0-9]?(?:_[A-Z]+[0-9]?)+"
_SETTING = rb"[A-Z_]+="
_CHARACTER_RUN = rb"[A-Z]?[a-z]+|[A-Z]+|[0-9]+"
_CALL = rb"[!*&$@]*[\w.:?]*[(\[<{]"
_EXPRESSION = rb"[,;&|]\w+[=:]|[=-]>|\.\w+\(|^![01]\b"
_CAMEL_CASE = rb"[a-z]*(?:[A-Z]+[a-z]{2,})*[A-Z]*"
_WORD = rb"(?:[A-Za-z]+[0-9]{0,4}|[0-9]+[a-z]*)"
_TECHNICAL_TERM = (
    rb"(?i:base[0-9]{2}|sha[0-9]|md5|aes|utf|argon2|pbkdf2|[ehr]s[0-9]{3}|ed25519|x509|oauth|rot13|u?int[0-9])[\w-]*"
    rb"|[0-9]+\+?[a-z]+|[$~./-]*%s(?:[-_./:=@]+%s)+" % (_WORD, _WORD)
)
_WORD_START = r"(?:\b|\\[nrt])"
"""The start of a word, which in JSON text may follow an escape."""
_KEY_MARKER = r"[ A-Z0-9]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_BASE64 = "[A-Za-z0-9+/=]"
_NAMES = ["password", "passwd", "passphrase", "_pass", "_pwd", "secret", "token", "key"]
_ASSIGNED = (
    r"(?i:pass(?:word|wd|phrase)|(?-i:_PASS|_PWD)|secret(?:[_-]?key(?:_base)?)?|(?:(?:access|api|auth|bot|refresh)[_-]?)?token"
    r"|(?:api|access|account|auth|encryption|master|private|signing)[ _-]?key)"
    r"""(?:\\?["']\]?)?(?:: ?\w{1,12} =|[ \t]{0,20}(?::=|=>|=|:))[ \t]{0,20}"""
)
_LABEL = r"(?i:pass(?:word|wd|phrase|code)|_pass|_pwd|secret|token|(?:api|access|secret|private)[ _-]?key)"
_PROSE_LABELS = ["password", "passphrase", "passcode", "secret", "token", "key"]
_CJK_LABELS = ["密码", "密碼", "口令", "密钥", "パスワード", "비밀번호"]
_CJK_IS = "[:=]|\uff1a|是|为|為|は|는"
_QUOTE = r"""(?:\\?["'`])?"""
_VALUE = (
    r"""([^\s"'`\\=:\x80-\xff][^\s"'`\\\x80-\xff]{3,99}?)"""
    r"""(?:[,;&][\w-]+=|&&|\|\||</|[.,;:?&|)}\]]*(?:[\s"'`\\\x80-\xff]|$))"""
)
"""Up to the next space, less the punctuation of the sentence, command or query string around it."""
_PREFIXES = ["sk-", "gsk_", "xai-", "hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "whsec_"]
_PREFIXES += ["xoxb-", "xoxp-", "AIza", "ya29.", "GOCSPX-", "sb_secret_", "tvly-", "nvapi-", "pplx-", "npm_", "evl_"]
_PREFIXES += ["AKCp", "cmVmd", "HRKU-", "ntn_", "squ_", "sqp_", "sqa_"]


class Rule:
    """`pattern` is RE2, and runs only on text that holds one of the lower-case `keywords`.

    The secret is in `group`; with none, in the first group that matched, or else the whole match.
    """

    def __init__(self, keywords: list[str], pattern: str, is_secret: Check, group: int = 0) -> None:
        self.keywords, self.pattern, self.is_secret, self.group = keywords, pattern, is_secret, group


def _entropy(value: bytes) -> float:
    return -sum(count / len(value) * math.log2(count / len(value)) for count in Counter(value).values())


def _looks_random(value: bytes) -> bool:
    """Names are made of words, which are long runs of one kind of character. Keys switch often."""
    runs = re.findall(_CHARACTER_RUN, value)
    return len(runs) - len(re.findall(rb"[-_./]", value)) >= max(4, len(value) / 5)


def _is_not_placeholder(value: bytes, prefix: bytes = b"") -> bool:
    return not re.search(_PLACEHOLDER, value)


def _is_vendor_key(entropy: float, allowed: list[str], value: bytes, prefix: bytes) -> bool:
    if re.fullmatch(_HASH_OR_UUID, value) or any(re.search(pattern.encode(), value) for pattern in allowed):
        return False
    # Some rules know a key only by a vendor's name before it, as in "linear = someLongIdentifier".
    return _entropy(value) > entropy and (len(prefix) <= 2 or _looks_random(value))


def _is_prefixed_key(value: bytes, prefix: bytes) -> bool:
    return _entropy(value) > 3 and (_looks_random(value) or bool(re.search(rb"^sk-(?:ant|proj)-|[^\W_]{20}", value)))


def _is_credential(value: bytes, prefix: bytes) -> bool:
    is_name = re.fullmatch(_VARIABLE_NAME, value) or re.fullmatch(rb"[A-Z]?[a-z_.-]+(?:[A-Z][a-z]{2,})*", value)
    return not is_name and _is_not_placeholder(value)


def _is_key_body(value: bytes, prefix: bytes) -> bool:
    """Code that handles keys has the same two markers, with no key between them."""
    return bool(re.search(rb"[A-Za-z0-9+/]{40}", value) or re.fullmatch(rb"[A-Za-z0-9+/=\s\\]{16,}", value))


def _is_assigned_secret(value: bytes, prefix: bytes) -> bool:
    """The less random a value looks, the more evidence its variable's name and its quotes have to give."""
    name, is_quoted = prefix.lower(), prefix.endswith((b'"', b"'"))
    is_setting = bool(re.fullmatch(_SETTING, prefix))
    if not _is_not_placeholder(value) or re.fullmatch(_VARIABLE_NAME, value) or value != value.strip():
        return False
    if name.startswith((b"pass", b"_pass", b"_pwd")):
        if is_quoted:
            return b" " not in value or b"=" in prefix
        return is_setting or (len(value) >= 6 and value.isascii() and not re.fullmatch(_CODE, value))
    if b" " in value or not value.isascii() or b"://" in value or len(value) < 8:
        return False
    if name.startswith(b"token") and not is_setting:  # Parsers, pages and models have tokens too.
        return len(value) >= 16 and _looks_random(value) and not re.fullmatch(_HASH_OR_UUID, value)
    is_mixed = bool(re.search(rb"[0-9]", value) and re.search(rb"[A-Za-z]", value))
    return _looks_random(value) or ((is_quoted or is_setting) and (is_mixed or b"secret" in name))


def _looks_like_password(value: bytes) -> bool:
    """Letters with digits, or a long jumble of letters. Not a word, a name made of words, or a way to store one."""
    if len(value) < 6 or not _is_not_placeholder(value) or b"://" in value or re.fullmatch(_TECHNICAL_TERM, value):
        return False
    if re.search(rb"[0-9]", value):
        return bool(re.search(rb"[A-Za-z]", value))
    return len(value) >= 12 and _looks_random(value) and not re.search(rb"[./_]|^" + _CAMEL_CASE + b"$", value)


def _is_labelled_secret(value: bytes, prefix: bytes) -> bool:
    """A label in a sentence or a command is weak evidence, so the value itself has to look like a password."""
    if not _looks_like_password(value) or re.match(_CALL, value):
        return False
    is_key = re.search(rb"(?i)token|key|secret", prefix) and not re.search(rb"(?i)pass|pwd", prefix)
    return not is_key or (len(value) >= 12 and _looks_random(value) and not re.fullmatch(_HASH_OR_UUID, value))


def _is_punctuated_secret(value: bytes, prefix: bytes) -> bool:
    """An assigned value with punctuation in it that could also end it, or make it code."""
    if not re.search(rb"[,;&|()<>{}\[\]]", value) or re.search(_EXPRESSION, value):
        return False
    is_jumbled_setting = re.fullmatch(_SETTING, prefix) and not re.search(rb"[a-z]{4}", value)
    is_code = re.match(_CALL, value) and not is_jumbled_setting
    return not is_code and _looks_like_password(value) and _is_assigned_secret(value, prefix)


_OWN_RULES = [
    # Vendors change the length of their keys sooner than their prefixes.
    Rule(
        [prefix.lower() for prefix in _PREFIXES],
        rf"{_WORD_START}((?:{'|'.join(map(re.escape, _PREFIXES))})[\w-]{{20,}})",
        lambda value, prefix: _is_prefixed_key(value, prefix) and not re.fullmatch(rb"[a-z_]+", value),
    ),
    Rule(
        ["akia", "asia"], rf"{_WORD_START}((?:AKIA|ASIA)[A-Z0-9]{{16}})\b", lambda value, prefix: _entropy(value) > 2.5
    ),
    Rule(["absk", "bedrock-api-key-"], rf"{_WORD_START}((?:ABSK|bedrock-api-key-){_BASE64}{{40,}})", _is_prefixed_key),
    Rule(["pat"], rf"{_WORD_START}(pat\w{{14}}\.[0-9a-f]{{64}})", _is_prefixed_key),  # Airtable
    Rule(["eyj"], r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w.-]*[\w-]", lambda value, prefix: True),
    Rule(["private key"], rf"-----BEGIN{_KEY_MARKER}\s*((?:-{{0,4}}[^-])+?)\s*-{{5,}}END", _is_key_body),
    # Output that was cut short has only one of a private key's markers.
    Rule(["private key"], rf"-----BEGIN{_KEY_MARKER}\s*((?:[^-]{{0,16}}?{_BASE64}{{40,}})+)", _is_key_body),
    Rule(["private key"], rf"((?:{_BASE64}{{40,}}[\s\\]+)+{_BASE64}*)\s*-----END{_KEY_MARKER}", _is_key_body),
    Rule(["://"], r"""://[^\s:/@"'<>\[]*:([^\s/"'<>]+)@[\w\[]""", _is_not_placeholder),
    Rule(["curl"], r"""\bcurl\b[^\n|;]*? (?:-u ?|--user[ =])["']?[^\s:"']*:([^\s"']{3,})""", _is_not_placeholder),
    Rule(["bearer"], r"\b(?i:bearer)[ \t]+([\w.~+/-]{11,}[\w+/]=*)", _is_credential),
    Rule(
        ["authorization"],
        r"""(?i:authorization\\?["']?\]? ?[:=,] ?\\?["']?(?:basic|bearer|token|bot|apikey) )([\w.~+/-]{6,}=*)""",
        _is_credential,
    ),
    Rule(_NAMES, _ASSIGNED + r'\\?"((?:[^"\\\r\n]|\\[^"\r\n]){4,}?)\\?"', _is_assigned_secret, group=1),
    Rule(_NAMES, _ASSIGNED + r"'([^'\r\n]{4,})'", _is_assigned_secret, group=1),
    # The length is bounded because a rejected value is searched again.
    Rule(
        _NAMES,
        _ASSIGNED
        + r"""([^\s"'`,;&|\\()<>{}\[\]=:][^\s"'`,;&|\\()<>{}\[\]\x80-\xff]{3,199})(?:[\s"'`,;&|\\)<}\]\x80-\xff]|$)""",
        _is_assigned_secret,
        group=1,
    ),
    Rule(_NAMES, _ASSIGNED + r"([\w+/.-]{200,}=*)", _is_assigned_secret),
    Rule(_NAMES, _ASSIGNED + _VALUE, _is_punctuated_secret, group=1),
    Rule(
        [f"{label} {word}" for label in _PROSE_LABELS for word in ("is", "was", "for")],
        rf"{_LABEL}(?: for(?: [\w.@-]+){{1,3}})? (?i:is|was)(?: now)?:? {_QUOTE}{_VALUE}",
        _is_labelled_secret,
    ),
    Rule(
        ["-pass", "-secret ", "-token ", "-key ", "-apikey "],
        rf"--(?:[a-z]+-)*{_LABEL} +{_QUOTE}{_VALUE}",
        _is_labelled_secret,
    ),
    Rule(
        ["mysql", "mariadb", "sshpass"],
        rf"\b(?:(?:mysql|mariadb)[^\n|;]*? -p|sshpass -p ?){_QUOTE}{_VALUE}",
        _is_labelled_secret,
    ),
    Rule(
        _CJK_LABELS,
        rf"(?:{'|'.join(_CJK_LABELS)}) ?(?:{_CJK_IS})+ ?{_QUOTE}{_VALUE}",
        _is_labelled_secret,
    ),
    # A list of names and values, as Kubernetes has. The second line may be escaped, numbered or part of a diff.
    Rule(
        ["value:", 'value"', "value\\"],
        rf"""{_LABEL}(?:[\s\d"',|+-]|\\[nrt"]|→)+value{_QUOTE}: *{_QUOTE}{_VALUE}""",
        _is_labelled_secret,
    ),
]


def all_rules() -> list[Rule]:
    with open(os.path.join(os.path.dirname(__file__), "gitleaks.json"), "rb") as file:
        vendors = json.load(file)["rules"]
    return _OWN_RULES + [
        Rule(
            rule["keywords"], rule["pattern"], partial(_is_vendor_key, rule["entropy"], rule["allowed"]), rule["group"]
        )
        for rule in vendors
    ]
