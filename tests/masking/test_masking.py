import random
import string
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlog.core.masking import mask
from everlog.core.masking.rules import all_rules

ALNUM = string.ascii_letters + string.digits
COMMIT = "9fceb02d0ae598e95dc970b74767f19372d61af8"
UUID = "53ea1606-cf60-417b-928a-068324ecc7b3"


def made_up(length, alphabet=ALNUM, seed=0):
    return "".join(random.Random(f"{length}:{seed}").choices(alphabet, k=length))


KEYS = [
    "sk-ant-" + "api03-" + made_up(95),
    "sk-" + "proj-" + made_up(48),
    "sk-" + made_up(32, "0123456789abcdef"),
    "ghp" + "_" + made_up(36),
    "ghp" + "_" + made_up(44),
    "github" + "_pat_" + made_up(82),
    "AK" + "IA" + made_up(16, string.ascii_uppercase + string.digits),
    "AI" + "za" + made_up(35),
    "sk_" + "live_" + made_up(24),
    "xox" + "b-" + made_up(12, string.digits) + "-" + made_up(13, string.digits) + "-" + made_up(24),
    "dop" + "_v1_" + made_up(64, "0123456789abcdef"),
    "AKC" + "p" + made_up(69),
    "cmV" + "md" + made_up(59),
    "AB" + "SK" + made_up(130, ALNUM + "+/") + "=",
    "bedrock-" + "api-key-" + made_up(200, ALNUM + "+/"),
    "HRKU" + "-AA" + made_up(58, ALNUM + "-_"),
    "ntn" + "_" + made_up(11, string.digits) + made_up(35),
    "squ" + "_" + made_up(40, "0123456789abcdef"),
    "pat" + made_up(14) + "." + made_up(64, "0123456789abcdef"),
    "SG" + "." + made_up(22) + "." + made_up(43),
    "ey" + "J" + made_up(30) + ".ey" + "J" + made_up(60) + "." + made_up(43),
]
BODY = [made_up(64, ALNUM + "+/", seed) for seed in range(4)] + ["Zk9q3w=="]
BEGIN, END = "-----BEGIN RSA " + "PRIVATE KEY-----", "-----END RSA " + "PRIVATE KEY-----"


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:6])
def test_a_key_is_hidden_wherever_it_stands(key):
    for place in ["{}", "Use {}.", "({})", "密钥是{}谢谢", '"a\\n{}\\n"', "\0\ud800 {} \udfff", "?k={}&x=1"]:
        assert mask(place.format(key)) == place.format("[secret]")


@pytest.mark.parametrize("prefix", ["sk-ant-" + "api03-", "sk-" + "proj-", "sk-"])
def test_a_key_of_any_length_is_hidden(prefix):
    for length in range(40, 101):
        assert mask(prefix + made_up(length, ALNUM + "-_")) == "[secret]"


@pytest.mark.parametrize(
    ("place", "secret"),
    [
        ("postgres://app:{}@db.internal:5432/app", "s3cr@t!"),
        ("redis://:{}@localhost", "hunter"),
        ("Authorization: Bearer {}", made_up(30)),
        ("Authorization: Bearer {}", UUID),
        ('-H "authorization: Basic {}"', "dXNlcjpodW50ZXIy"),
        ("curl -s -u admin:{} https://example.com", "hunter2"),
        ('password = "{}"', "hunter"),
        ('password = "{}"', "correct horse battery staple"),
        ('password: str = "{}"', "hunter2"),
        ("config['db_password'] = '{}'", "pässwörd1"),
        ('{{\\"password\\": \\"{}\\"}}', "hunter2"),
        ("export DB_PASSWORD={}\n", "swordfish"),
        ("  password: {}\n", "Tr0ub4dor"),
        ("Server=db;Password={};", "Tr0ub4dor"),
        ("LOOKER_CLIENT_SECRET={}", made_up(24)),
        ("sonar.login={}", made_up(40)),
        ("aws_secret_access_key = {}", made_up(40, ALNUM + "+/")),
        ("GITHUB_TOKEN={}", COMMIT),
        ("HEROKU_API_KEY={}", UUID),
        ("API key: {}", made_up(32)),
        ("token: {}", made_up(400)),
        ("token: 'or password={}'", "Tr0ub4dor"),
        ("DB_PASSWORD={}", "k9&Lm2pQ7zXw"),
        ("PGPASSWORD={} psql", "s3cr3t!(x)Y"),
        ("API_KEY={}\n", "Zx4;Vb8Nw1Ty6R"),
        ("PASSWORD={}", "Tr0ub;4dor&3xyz"),
        ("PASSWORD={}&&make", "Ab3(x9Lq"),
        ("?password={}&user=u1", "Tr0ub4dor"),
        ("  password: {}\n", "k9,Lm2|pQ7"),
        ("my password is {}.", "Hunter2xq9Z"),
        ('The password for the staging db is "{}", thanks', "Tr0ub;4dor"),
        ("my api key is {}", made_up(24)),
        ("my API key is {}", made_up(24, string.ascii_letters)),
        ("login --password {} --verbose", "Hunter2xq9Z"),
        ("login --api-key '{}'", made_up(24)),
        ("mysql -u root -p{} app", "Hunter2xq9Z"),
        ("sshpass -p {} ssh host", "Hunter2xq9Z"),
        ("密码\uff1a{}。", "Hunter2xq9Z"),
        ("我的密码是{}", "Hunter2xq9Z"),
        ("- name: DB_PASSWORD\n  value: {}\n", "Hunter2xq9Z"),
        ('  12\t- name: DB_PASSWORD\n  13\t  value: "{}"', "Hunter2xq9Z"),
        ('{{"name": "API_KEY", "value": "{}"}}', made_up(24)),
        ("datadog = {}", made_up(40, string.ascii_lowercase + string.digits)),
    ],
)
def test_a_secret_is_known_by_its_place(place, secret):
    assert mask(place.format(secret)) == place.format("[secret]")


@pytest.mark.parametrize(
    "text",
    [
        "\n".join([BEGIN, *BODY, END]),
        "\r\n".join([BEGIN, *BODY, END]),
        "\\n".join([BEGIN, *BODY, END]),
        "\n".join(f"{number:6}→{line}" for number, line in enumerate([BEGIN, *BODY, END])),
        "\n".join(f"-{line}" for line in [BEGIN, *BODY, END]),
        "\n".join([BEGIN, *BODY[:3]]),
        "\n".join([*BODY[1:], END]),
    ],
    ids=["plain", "crlf", "json", "numbered", "diff", "head", "tail"],
)
def test_a_private_key_is_hidden_line_by_line(text):
    hidden = mask(f"before:\n{text}\nafter it")
    assert not any(line[:8] in hidden for line in BODY)
    assert hidden.startswith("before:\n")
    assert hidden.endswith("\nafter it")
    assert hidden.count("\n") == text.count("\n") + 2


@pytest.mark.parametrize(
    "text",
    [
        f"sourcegraph and linear, commit {COMMIT}",
        f"token: {UUID}, heroku app = {UUID}, cache key: {COMMIT}",
        "token = getToken()",
        "password = os.environ['DB_PASSWORD']",
        "connect(password=password, api_key=settings.openai_api_key)",
        "password: string; secret: boolean; max_token = 100000000",
        "const accessToken = response2.data.accessToken;",
        'api_key = "YOUR_API_KEY"; password = "${DB_PASSWORD}"; token = "<token>"',
        '"password": "Enter your password"',
        "postgres://user:${PASSWORD}@host and http://localhost:8080/a@b and ssh://git@host:22",
        "The secret: practice. Reset your password: click the link. The bearer responsibilities are few.",
        "Authorization: Bearer $TOKEN",
        "task-management-and-scheduling-service, sk-learn-compatible-estimator-wrapper",
        "npm_config_registry_fallback_timeout and hf_hub_download_with_retries_v2",
        f'start = "{BEGIN}"\nend = "{END}"',
        "PWD=/home/dev/project",
        "if(r.password=null,t.at(-1)!=r.check)throw e;(t.errorToken=!0),null}else{x1()}",
        "the password is wrong, my password is in the vault, and the wifi password is on the fridge",
        "The password is base64-encoded. The password is SHA256. The password is 12-characters or 16chars.",
        "The token is RS256-signed, the secret is prod/db2, the api key is OPENAI_KEY_2, the token is v1.2.3.",
        "if password is None or token is tokens[12]: the password is getPasswordFromVault",
        "password=b64decode(raw2); API_KEY=sha256(seed1); token=parts[1].strip(); password: Optional[Str2]",
        "connect(password=pw,port=5432); f(password=p1, x); PASSWORD=$(pass show db2)",
        "mysql -p app; mysql -u root -p$DB_PASS; docker run mysql -p3306:3306; login --password-stdin --token FILE",
        "- name: DB_PASSWORD\n  valueFrom:\n- name: MAX_TOKEN\n  value: 100000\n- name: DB_PASS\n  value: $(PW2)",
        "密码\uff1a在冰箱上",
        "",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


PIECES = [*KEYS, *BODY, BEGIN, END, "password", "token", "secret", "=", ": ", '"', "'", "://", "@", "[secret]"]
PIECES += ["Bearer ", "curl -u a:", "\n", "\r", "\u2028", " ", "\0", "\ud800", "é", "hunter2", "\\", "-"]
PIECES += [" is ", "&", ";", "(", "--", " value: ", "mysql -p", "密码"]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_masking_again_changes_nothing_and_lines_stay(text):
    hidden = mask(text)
    assert mask(hidden) == hidden
    assert len(f"{hidden}.".splitlines()) == len(f"{text}.".splitlines())


def test_every_rule_compiles():
    keywords = " ".join(keyword for rule in all_rules() for keyword in rule.keywords)
    assert mask(keywords) == keywords


def test_importing_it_loads_no_rules():
    script = "import sys, everlog.core.masking; sys.exit('re2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
