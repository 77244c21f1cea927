"""Secrets in pairs, prose, markup and argument lists, and ordinary text that looks alike."""

import time

import pytest

from plainserve.failure.causes import RULES
from plainserve.text.redaction import clean

FAKE_SECRETS = ["v4b1d0e77a2c", "Zq8xK2mPw7Lr", "not-A-real_0ne", "qZxWvKrTpLmN", "ab/C3+dE9fGh=="]
PAIRS = [
    "('Authorization', 'X')",
    "[(b'x-api-key', b'X'), (b'accept', b'*/*')]",
    "('HF_TOKEN', 'X')",
    '[\\"HF_TOKEN\\",\\"X\\"]',
    'os.environ.setdefault("TOKEN_FOR_HUB", "X")',
    "HTTPBasicAuth('me', 'X')",
    "EnvVar{Name:HF_TOKEN,Value:X,ValueFrom:nil,}",
    'v1.EnvVar{Name:"HF_TOKEN", Value:"X"}',
    "V1EnvVar(name='DB_PASSWORD_2', value='X')",
    "- name: HF_TOKEN value: X - name: PORT",
    "HF_TOKEN -> X",
    "(HF_TOKEN, X)",
]
PROSE = [
    "invalid API key: X",
    "Invalid token X",
    "Invalid token 'X'.",
    "access key X is not valid",
    "The AWS Access Key Id X does not exist",
    "Incorrect API key provided: X. See the docs",
    "the password is X, it says",
    'login with password "X" failed',
    "machine hub login me password X",
    "client secret X has expired",
    "wrong secret X",
    "Invalid key X",
    "the token (X) was revoked",
    "bad credentials: X",
    "HF_TOKEN is set to X",
    "ENV TOKEN_FOR_HUB X",
    "'X' is not a valid API key",
    "X is an invalid token",
    "**token**: X",
    "the password for user me is X",
    "Password for 'https://example.com': X",
    "the secret is X",
]
MARKUP = [
    "<SecretAccessKey>X</SecretAccessKey>",
    "<Code>Denied</Code><AWSAccessKeyId>X</AWSAccessKeyId><RequestId>7</RequestId>",
    "<SignatureProvided>X</SignatureProvided>",
    '<wsse:Password Type="text">X</wsse:Password>',
    "<token><![CDATA[X]]></token>",
    "&lt;SessionToken&gt;X&lt;/SessionToken&gt;",
    "\\u003cSessionToken\\u003eX\\u003c/SessionToken\\u003e",
    "cut off at <Password>X",
    "<key>password</key><string>X</string>",
    '<password value="X"/>',
    '<input type="password" value="X">',
    '<add key="ApiKey" value="X"/>',
    "{&quot;token&quot;:&quot;X&quot;}",
]
ARGUMENTS = [
    "docker login -u me -p X",
    "helm registry login example.com -p=X -u me",
    "Command '['docker', 'login', '-u', 'me', '-p', 'X']' returned 1",
    "[sshpass -p X ssh host]",
    "mysql -u root -pX models",
    "redis-cli -h cache -a X ping",
    "['curl', '-u', 'me:X', 'https://example.com']",
    "server -token X -port 80",
    "server --token-for-hub X --port 80",
    "aws configure set aws_secret_access_key X",
    "['aws', 'configure', 'set', 'aws_secret_access_key', 'X']",
    "mc alias set store https://example.com me X",
    "htpasswd -bc users me X",
    "echo X | docker login --password-stdin",
    "skopeo copy --src-creds X a b",
]
NAMES = [
    "TOKEN_FOR_HUB=X",
    "AZURE_STORAGE_SAS=X",
    "SECRET_KEY_BASE=X next",
    "OPENAI_API_KEY_2=X",
    "DB_PASSWORD_PROD: X",
    "WANDB_KEY=X",
    "KEY_FOR_API=X",
    "TOKENFORHUB=X",
    "VAULT_SECRET_ID=X",
    "API_TOKENS=X",
    "{'githubTokenReadOnly': 'X'}",
    "password_for_registry='X'",
]


@pytest.mark.parametrize("form", PAIRS + PROSE + MARKUP + ARGUMENTS + NAMES)
def test_the_secret_goes_and_the_rest_stays(form):
    expected = form.replace("X", "[redacted]")
    assert [clean(form.replace("X", secret)) for secret in FAKE_SECRETS] == [expected] * 5
    assert clean(expected) == expected


@pytest.mark.parametrize(
    "form",
    [
        "('Authorization', 'Token X')",
        "('password', 'X')",
        "auth=('me', 'X')",
        "{'credentials': ('me', ')X'), 'port': 1}",
        "invalid API key: X",
        "<Password>X</Password>",
        "docker login -p 'a X' host",
        "TOKEN_FOR_HUB=X",
    ],
)
def test_a_plain_word_goes_where_its_place_leaves_no_doubt(form):
    assert "swordfish" not in clean(form.replace("X", "swordfish"))


@pytest.mark.parametrize(
    "text",
    [
        "token ids must be below the vocabulary's size, and max tokens 4096 is too large",
        "prompt_token_ids=[1, 2], token_budget=8192, long_prefill_token_threshold=0",
        "Invalid token id 151936, token 128009 and token '<|im_end|>' at token 12.5ms",
        "print_info: EOS token = 2 '</s>', special token extra_id_0 is unknown",
        "tensor 'token_embd.weight' has the wrong shape; token_embd.weight: q4_K",
        "HF_TOKEN_PATH=/root/token TOKENIZERS_PARALLELISM=false MAX_TOKEN_LEN=131072",
        "token_type=opaque token_endpoint=https://example.com auth_mode=oauth2-proxy",
        'secret "creds-7g2h9k5m4b" not found, and neither is secret ml/hf-token2',
        "couldn't find key HF_TOKEN2 in Secret ml/creds; secretName: hf-token-2",
        "Missing key model.layers.0.mlp.W1 and key 'rope_theta'; key qwen2.context_length",
        "set one of ('HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN') or ['token', 'revision', 'cache_dir']",
        "The token is invalid. Your token has expired, and password authentication failed",
        "API key required: the access key provided doesn't exist, credentials not-found",
        "usage: login <token> [<password> is asked for]",
        "<Code>InvalidAccessKeyId</Code><Key>model-00001.safetensors</Key>",
        "docker login example.com && docker run -p 8000:8000 -u 1000:1000 && mkdir -p /models",
        "mysql -p models",
        '{"name":"my-secret","example.com/role-id":"leader-0"}',
        "it needs a token, qwen2.5-7b is gated; no token for meta-llama/Llama-3.1-8B",
        "cannot get a token for ghcr.io/acme/vllm: 401 Unauthorized",
        "{'pass_config': {'fuse': True}, 'num_key_value_heads': 8}",
        "failed to load private key: permission denied",
        "float16 is not a valid key, and 151936 is not a valid token",
        "Invalid credentials in Authorization header",
        "token expired at 2026-03-04T10:00:01Z; token file /var/run/secrets/token",
    ],
)
def test_ordinary_text_is_kept(text):
    assert clean(text) == text


def test_no_example_of_a_cause_loses_a_word():
    examples = [" ".join(example.split()) for rule in RULES for example in rule.examples]
    assert [text for text in examples if clean(text, 10_000) != text] == []


@pytest.mark.parametrize("secret", ["hunter2hunter", "Zq8vLk2Pw9xTr4Ym7Bn3Cd5F", "p4ss/w@rd!"])
@pytest.mark.parametrize(
    "form",
    [
        "cannot reach redis:{}@cache:6379",
        "cannot reach :{}@cache:6379",
        "dsn='app:{}@tcp(db:3306)/models'",
        "git clone me:{}@git.example.com/a/b failed",
        "X-Hub-Key: {}",
        "sent {{'x-functions-key': '{}'}}",
        "Ocp-Apim-Key: {} was refused",
        "HTTP_X_HUB_KEY={}",
        "POST https://hooks.slack.com/services/T0123/B0456/{} failed",
        "POST hooks.slack.com/services/T0123/B0456/{}",
        "404 for url: https://discord.com/api/webhooks/1234/{}",
        "404 for url: https://chat.example.com/hooks/{}.",
    ],
)
def test_a_secret_without_a_scheme_in_a_key_header_or_in_a_hook(form, secret):
    cleaned = clean(form.format(secret))
    assert not any(piece in cleaned for piece in (secret[:4], secret[-4:]))
    assert clean(cleaned) == cleaned


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://h/v3/Zq8vLk2Pw9xTr4Ym7Bn3Cd5F/models", "https://h/v3/[redacted]/models"),
        ("https://h/bot12:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw/send", "https://h/[redacted]/send"),
        ("https://h/token/s3cr3t99/model.gguf", "https://h/token/[redacted]/model.gguf"),
    ],
)
def test_a_secret_in_a_path(url, shown):
    assert clean(f"cannot get {url}: timeout") == f"cannot get {shown}: timeout"


@pytest.mark.parametrize(
    "text",
    [
        "cannot pull vllm:v0.9@sha256:0a1b2c3d",
        "cannot pull registry.example.com:5000/team/vllm:v1@sha256:0a1b2c3d",
        "hf://Qwen/Qwen3-8B@main: the repository does not exist",
        "cannot clone git@git.example.com:team/models.git",
        "https://h/TheBloke/CapybaraHermes-2.5-Mistral-7B-GGUF/resolve/0a1b2c3d4e5f0a1b2c3d4e5f/a",
        "cannot read /opt/app/hooks/start.sh",
        'failed calling webhook "a.example.com": Post "https://hooks.default.svc:443/mutate"',
        "Idempotency-Key: 7f3a9c11",
    ],
)
def test_what_only_looks_like_those_stays(text):
    assert clean(text) == text


@pytest.mark.parametrize(
    "unit",
    [
        *("a", "a=", "token=", "token: is ", "token='\\", "://a:", "?.", "eyJ", "\x1b[", "-u "),
        *("token ", "token is ", "token for ", "echo ", "a-", "'a',", "'a', \"", "'token', '\\"),
        *("<a>", "<a ", "<token>x"),
        *("&lt;a&gt;", "name=a,value=", "name=a value='", "a=('", "&quot;a&quot;:'", "login "),
        *("login -p ", "login -p '", "login -p ,", "-u a:,", "mc alias set ", "x is not a ", "'x"),
        *("token_a=", "TOKEN_A=1,", "key:", "token=['", "<token>"),
    ],
)
def test_repetitive_input_takes_no_quadratic_time(unit):
    """A pattern that rescanned its input would take eight times as long on the one long line."""

    def seconds(length):
        started = time.process_time()
        for _ in range(24_000 // length):
            assert len(clean(unit * (length // len(unit)), length).encode()) <= length
        return time.process_time() - started

    short = seconds(3000)
    assert seconds(24_000) < 3 * short + 0.05


def test_a_huge_text_is_cut_to_its_limit():
    assert len(clean("token is " * 1_000_000, 200_000).encode()) <= 200_000
