"""Which model is chosen, and which key goes where. Only the loopback server is ever asked."""

import subprocess
import sys

import pytest
from model_server import Fails, Says

from stella.config.settings import ModelSettings
from stella.core.errors import ProviderError, UsageError
from stella.providers.hosts import find_endpoint

KEYED = ["anthropic", "openai", "openrouter", "gemini"]


@pytest.fixture
def every_key(monkeypatch):
    for provider in KEYED:
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", f"secret-of-{provider}.")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "secret-token")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "secret-admin")


@pytest.mark.parametrize("first", range(len(KEYED)))
def test_the_first_provider_with_a_key_is_used_and_has_a_price(connect, monkeypatch, first):
    for position, provider in enumerate(KEYED):
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "k" if position >= first else " ")

    provider = connect().provider

    assert provider.name.startswith(f"{KEYED[first]}/")
    assert provider.priced


@pytest.mark.parametrize(
    ("name", "url", "message"),
    [
        (None, None, r"(?s)ANTHROPIC_API_KEY.*ollama/NAME.*script/FILE.*stella demo"),
        ("anthropic/claude", None, "set ANTHROPIC_API_KEY"),
        ("gemini/flash", None, "set GEMINI_API_KEY"),
        ("gpt-4o", None, "PROVIDER/NAME.*anthropic, openai"),
        ("acme/big", None, "no known provider"),
        ("ollama/", None, "needs a name"),
        ("local/small", None, "add --base-url"),
        ("local/small", "127.0.0.1:8080", "not an http or https address"),
        ("local/small", "http://127.0.0.1:port", "not an http or https address"),
        ("local/small", "http://[::1", "not an http or https address"),
        ("local/small", "http://127.0.0.1:8080/v1?version=1", r"cannot have a \? or # part"),
        (None, "http://127.0.0.1:8080", "needs a model too"),
    ],
)
def test_settings_that_cannot_work_say_what_to_do(connect, name, url, message):
    with pytest.raises(UsageError, match=message):
        connect(name, url)


def test_a_key_that_no_header_can_hold_is_refused_without_showing_it(connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "“secret”")

    with pytest.raises(UsageError, match="OPENAI_API_KEY holds a character") as caught:
        connect("openai/gpt-4o")

    assert "secret" not in str(caught.value)


def test_a_placeholder_key_is_not_masked_in_a_hosts_message(server, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    server.play(Fails(400, "max_tokens is unexpected"))

    with pytest.raises(ProviderError, match="max_tokens is unexpected"):
        connect("openai/small", f"{server.url}/v1").ask()


@pytest.mark.parametrize("provider", KEYED)
def test_a_host_gets_its_own_key_and_no_other(server, connect, every_key, provider):
    server.play(Says("Hi."))

    connect(f"{provider}/model", f"{server.url}/v1/").ask()

    sent = [value for value in server.requests[0].headers.values() if "secret" in value]
    assert [value.removeprefix("Bearer ") for value in sent] == [f"secret-of-{provider}."]


@pytest.mark.parametrize("name", ["local/small", "ollama/small"])
@pytest.mark.parametrize("path", ["/v1", "/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_a_local_host_gets_no_key_at_all(server, connect, every_key, monkeypatch, name, path):
    monkeypatch.setenv("OPENAI_ORG_ID", "secret-organisation")
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, "X-Gateway: secret-gate\nAuthorization: Bearer secret-two")
    server.play(Says("Hi."))

    talk = connect(name, server.url + path)

    assert talk.ask().text == "Hi."
    [request] = server.requests
    assert request.path.startswith(path)
    assert "secret" not in str(request)
    assert not {"authorization", "x-api-key"} & set(request.headers)
    assert not talk.provider.priced


def test_a_base_url_variable_moves_only_its_own_provider(server, connect, every_key, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    server.play(Says("Hi."))

    assert find_endpoint(ModelSettings("openrouter/a/b")).host == "openrouter.ai"
    assert find_endpoint(ModelSettings("openai/gpt-4o")).url == f"{server.url}/v1"
    assert connect("openai/gpt-4o").ask().text == "Hi."


def test_openai_itself_is_spoken_to_in_the_responses_format(every_key):
    endpoint = find_endpoint(ModelSettings("openai/gpt-4o"))

    assert endpoint.format == "responses"
    assert "secret" not in repr(endpoint)


def test_a_scripted_model_loads_no_sdk_and_no_price_list(tmp_path):
    (tmp_path / "s.jsonl").write_text('{"text": "Hi."}')
    code = """
import sys, stella.agent
from stella.config.settings import ModelSettings
from stella.providers import open_provider
from stella.providers.messages import ModelRequest
open_provider(ModelSettings("script/s.jsonl")).reply(ModelRequest("", ()), print, None)
sys.exit(", ".join({"anthropic", "openai", "genai_prices"} & set(sys.modules)) or 0)
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False
    )

    assert (done.returncode, done.stderr) == (0, "")
    assert "Hi." in done.stdout
