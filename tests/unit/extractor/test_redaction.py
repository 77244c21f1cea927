"""Every secret here is fake, and is put together at run time so that no scanner trips on it."""

import base64
import hashlib
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plainserve.text.redaction import clean
from plainserve_extractor.diagnosis.logs import last_line
from plainserve_extractor.public import diagnose
from tests.unit.extractor import statuses

HEX = hashlib.sha256(b"fake").hexdigest()
RANDOM = base64.b64encode(hashlib.sha512(b"fake").digest()).decode()
VALUE = "v" + HEX[:11]
HF_TOKEN = "hf" + "_" + HEX[:34]


def pem(edge):
    return f"-----{edge} " + "PRIVATE KEY-----"


@pytest.mark.parametrize(
    "secret",
    [
        HF_TOKEN,
        "AK" + "IA" + HEX[:16].upper(),
        RANDOM[:40],
        "gh" + "p_" + HEX[:36],
        "github" + "_pat_" + HEX,
        "sk" + "-proj-" + HEX[:40],
        "nvapi" + "-" + HEX,
        "AI" + "za" + HEX[:35],
        ".".join(["ey" + "J" + HEX[:20], HEX[20:40], HEX[40:]]),
        f"{pem('BEGIN')}\n{HEX}\n{pem('END')}",
    ],
    ids=lambda secret: secret[:3],
)
def test_secret_is_known_by_its_shape(secret):
    assert clean(f"refused '{secret}' twice") == "refused '[redacted]' twice"


FORMS = [
    ("HF_TOKEN={} next", "HF_TOKEN={} next"),
    ("export AWS_SECRET_ACCESS_KEY='{} two' next", "export AWS_SECRET_ACCESS_KEY='{}' next"),
    ("password: {}", "password: {}"),
    ("Invalid token: {} given", "Invalid token: {} given"),
    ("PGPASSWORD={},x&y next", "PGPASSWORD={} next"),
    ('{{"secretKey":"a\\"{}","n":1}}', '{{"secretKey":"{}","n":1}}'),
    ('{{\\"hf_token\\": \\"{}\\"}} next', '{{\\"hf_token\\": \\"{}\\"}} next'),
    ("{{'api_key': ['{0}', '{0}'], 'port': 0}}", "{{'api_key': {}, 'port': 0}}"),
    ("Args(token=b'{}', port=1)", "Args(token=b'{}', port=1)"),
    ("environ['HF_TOKEN'] = '{}'", "environ['HF_TOKEN'] = '{}'"),
    ('{{"name":"HF_TOKEN","value":"{}"}}', '{{"name":"HF_TOKEN","value":"{}"}}'),
    ("--api-key {0} {0} --port 80", "--api-key {} --port 80"),
    ("--hf-token={} --port 80", "--hf-token={} --port 80"),
    ("['--api-key', '{}', '--port']", "['--api-key', '{}', '--port']"),
    ("'Authorization: Token {}' next", "'Authorization: {}' next"),
    ("sent Bearer {} next", "sent Bearer {} next"),
    ("sent Basic {}== next", "sent Basic {} next"),
    ("X-Api-Key: {} next", "X-Api-Key: {} next"),
    ("curl -u me:{} next", "curl -u me:{} next"),
    ("https://me:{}@host/path", "https://{}@host/path"),
    ("redis://:p/@{}@host:6379", "redis://{}@host:6379"),
    ("https://{}@host/repo.git", "https://{}@host/repo.git"),
    ("'https://b/a?X-Amz-Date=1&X-Amz-Signature={}' next", "'https://b/a?{}' next"),
    ("https://b/a?sv=1&sig={}: 403", "https://b/a?{}: 403"),
    ("AccountName=a;AccountKey={}==", "AccountName=a;AccountKey={}"),
]


@pytest.mark.parametrize(("form", "expected"), FORMS)
def test_secret_is_known_by_its_place(form, expected):
    assert clean(form.format(VALUE)) == expected.format("[redacted]")


@pytest.mark.parametrize("form", [form for form, _ in FORMS] + ["the " + "hf" + "_{0}{0}"])
def test_no_reader_lets_a_secret_through(form):
    text = "ValueError: " + form.format(VALUE)
    quoted = [
        last_line(text),
        diagnose(text).evidence,
        statuses.scheduling(text).evidence,
        statuses.image_pull("ErrImagePull", text).evidence,
        statuses.container_config(text).evidence,
        statuses.container_start(text).evidence,
        statuses.pod_event(text).evidence,
    ]
    assert all("[redacted]" in line and VALUE not in line for line in quoted)


@pytest.mark.parametrize("splitter", ["\x1b[0m", "\\x1b[1;31m", "\x00", "\u200b", "\u202e"])
def test_a_split_secret_is_redacted(splitter):
    assert clean(splitter.join(HF_TOKEN)) == "[redacted]"
    assert clean(f"pass{splitter}word={VALUE}") == "password=[redacted]"


@pytest.mark.parametrize("ending", ["", "\n" + pem("END")], ids=["open", "closed"])
def test_a_key_over_several_log_lines_is_not_quoted(ending):
    log = f"ValueError: bad key:\n{pem('BEGIN')}\n{HEX}\n{VALUE}{ending}\n"
    assert diagnose(log).evidence == "ValueError: bad key: [redacted]"
    assert last_line(log) == "[redacted]"


@pytest.mark.parametrize(
    "text",
    [
        'secret "hf-token" not found',
        "couldn't find key token in Secret ns/x",
        "max_num_batched_tokens=512, tokenizer=meta-llama/Llama-3.1-8B, tokenizer_mode=auto",
        "eos_token='</s>', pad_token_id=0, hf_token=None, api_key='', token=True",
        f"ghcr.io/acme/auth:v1@sha256:{HEX}",
        f"docker://registry:5000/vllm@sha256:{HEX}",
        "pod d008251e-002c-4077-94b2-d13849b580c4 on disk-pressure-node-pool-0123456789",
        "failed to fetch anonymous token: unexpected status: 401 Unauthorized",
        "failed to fetch oauth token: connection refused",
        "open /var/run/secrets/token: permission denied",
        "no basic auth credentials, and a Bearer token is needed",
        "argument --api-key: expected at least one argument",
        "--api-key --port 80",
        "https://auth.example/token?scope=repository%3Avllm%3Apull&service=registry",
        "hf_hub_download of Qwen3OmniMoeThinkerForConditionalGenerationModel",
        "untolerated taint {key: value}",
        "modèle 模型",
    ],
)
def test_harmless_text_is_kept(text):
    assert clean(text) == text


def test_terminal_controls_are_removed():
    text = "\x1b]0;title\x07\x1b[31ma\x1b[0m\r\n\tb\x08\u2066\ud800\u2028c\x9b2J"
    assert clean(text) == "a b c"


def test_the_cut_comes_after_redaction_and_between_characters():
    assert clean("a" * 10 + " " + HF_TOKEN, 21) == "a" * 10 + " [redacted]"
    assert clean("模" * 10, 11) == "模模..."


@settings(max_examples=200)
@given(st.text(st.characters(codec=None)), st.integers(0, 60))
def test_any_text_becomes_one_bounded_line(text, limit):
    line = clean(text, limit)
    assert len(line.encode()) <= limit
    assert not {unicodedata.category(character) for character in line} & {"Cc", "Cf", "Zl", "Zp"}


@settings(max_examples=200)
@given(st.text(), st.text())
def test_a_token_is_redacted_whatever_surrounds_it(before, after):
    assert HEX[:34] not in clean(f"{before} see {HF_TOKEN}{after}")
