"""Rebuild everlog's copy of gitleaks' rules from a release's config/gitleaks.toml, or from its executable.

    python scripts/refresh_secret_rules.py path/to/gitleaks v8.26.0

Then update the version in NOTICE, and run tests/masking.
"""

import json
import re
import sys
import tomllib
from pathlib import Path

TARGET = Path(__file__).parent.parent / "src/everlog/core/masking/gitleaks.json"
REPLACED = {"generic-api-key", "private-key", "jwt", "curl-auth-header", "curl-auth-user"}
"""masking/rules.py has its own for these, made for conversations rather than for source files."""
EDITS = {
    # Text before a vendor's name is never part of the secret, and matching it is slow.
    r"[\w.-]{0,50}?": "",
    # In prose a key may end at any punctuation, and in JSON text it may follow an escape.
    r"""(?:[\x60'"\s;]|\\[nr]|$)""": r"(?:[^\w-]|$)",
    r"\b(": r"(?:\b|\\[nrt])(",
    # The first group is taken for the secret, so Sonar's label must not be one.
    "(login|token)": "(?:login|token)",
}


def converted(rule: dict) -> dict:
    pattern = rule["regex"]
    for old, new in EDITS.items():
        pattern = pattern.replace(old, new)
    # gitleaks only has to find a secret. Where its first group is a mere part of one, hide all of it.
    is_partial = rule["id"] in ("jwt-base64", "microsoft-teams-webhook")
    return {
        "id": rule["id"],
        "keywords": rule["keywords"],
        "pattern": f"({pattern})" if is_partial else pattern,
        "group": rule.get("secretGroup", 0),
        "entropy": rule.get("entropy", 0),
        "allowed": [regex for allowed in rule.get("allowlists", []) for regex in allowed.get("regexes", [])],
    }


def main(source: str, version: str) -> None:
    [config] = re.findall(rb'title = "gitleaks config"[^\0]*', Path(source).read_bytes())
    rules = tomllib.loads(config.decode())["rules"]
    # A rule with a path is about one kind of file, and a client id is public.
    kept = [r for r in rules if "path" not in r and r["id"] not in REPLACED and not r["id"].endswith("-client-id")]
    lines = ",\n".join(json.dumps(converted(rule)) for rule in kept)
    credit = json.dumps(f"gitleaks {version}, MIT licence, Copyright (c) 2019 Zachary Rice. See NOTICE.")
    TARGET.write_text(f'{{"source": {credit}, "rules": [\n{lines}\n]}}\n', "utf-8", newline="\n")
    print(f"Kept {len(kept)} of {len(rules)} rules.")


if __name__ == "__main__":
    main(*sys.argv[1:])
