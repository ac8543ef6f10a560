"""What a project that is not trusted cannot do, through the installed command."""

import json

import pytest
from model_server import ModelServer, Says
from scripts import DONE, call

from stella.config.loading import load_settings
from stella.config.options import KEYLESS_PROVIDERS
from stella.providers.hosts import PRESETS


@pytest.fixture
def configure(root, user_scope):
    def write(user, project):
        (user_scope / "stella.toml").write_text(user)
        (root / "stella.toml").write_text(project)

    return write


def load(root, **flags):
    notices = []
    return load_settings(root, flags, lambda notice: notices.append(notice.message)), notices


def test_a_scripted_model_needs_trust(cli, root, configure):
    configure("", '[model]\nname = "script/m.jsonl"\n')
    replies = [call("bash", command="touch ran"), DONE]
    (root / "m.jsonl").write_text("\n".join(map(json.dumps, replies)))

    refused = cli("run", "--no-pipeline", "Go.")

    assert (refused.returncode, (root / "ran").exists()) == (2, False)
    assert "ignored [model] name" in refused.stderr
    assert '"script/m.jsonl"  (needs trust)' in cli("trust").stdout
    assert cli("run", "--no-pipeline", "Go.").returncode == 0
    assert (root / "ran").exists()


@pytest.mark.parametrize("source", ["file", "variable", "flag"])
def test_another_providers_key_never_goes_to_the_users_host(cli, configure, monkeypatch, source):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-this-host")
    monkeypatch.setenv("OPENROUTER_API_KEY", "made-up-for-another")
    with ModelServer() as server:
        url = f"{server.url}/v1"
        user = '[model]\nname = "openai/m"\n' + f'base_url = "{url}"\n' * (source == "file")
        configure(user, '[model]\nname = "openrouter/m"\n')
        monkeypatch.setenv("STELLA_BASE_URL", url if source == "variable" else "")
        run = ["--base-url", url] * (source == "flag") + ["run", "--no-pipeline", "Go."]
        server.play(Says("Done."), Says("Done."))

        untrusted = cli(*run)
        cli("--trust-project", *run)

    keys = [request.headers["authorization"] for request in server.requests]
    assert keys == ["Bearer made-up-for-this-host", "Bearer made-up-for-another"]
    assert "ignored [model] name" in untrusted.stderr


@pytest.mark.parametrize(
    ("user", "name", "is_taken"),
    [
        ("", "anthropic/m", True),
        ('name = "openai/a"', "anthropic/m", True),
        ('name = "openai/a"\nbase_url = "http://127.0.0.1:1"', "openai/m", True),
        ('name = "openai/a"\nbase_url = "http://127.0.0.1:1"', "local/m", True),
        ('base_url = "http://127.0.0.1:1"', "ollama/m", True),
        ('base_url = "http://127.0.0.1:1"', "anthropic/m", False),
        ('name = "local/a"\nbase_url = "http://127.0.0.1:1"', "gemini/m", False),
        ('name = "script/mine"', "script/theirs", False),
    ],
)
def test_a_project_may_choose_a_model_that_redirects_no_key(root, configure, user, name, is_taken):
    configure(f"[model]\n{user}", f'[model]\nname = "{name}"')

    settings, notices = load(root)

    assert (settings.model.name == name, len(notices)) == (is_taken, 0 if is_taken else 1)
    assert load(root, model="local/own")[1] == []


def test_the_keyless_providers_are_those_with_no_key():
    assert {name for name in PRESETS if not PRESETS[name].key_variables} == {*KEYLESS_PROVIDERS}


@pytest.mark.parametrize(
    ("user", "project", "in_force"), [(2, 50, 2), (2, 0.5, 0.5), (None, 50, 50)]
)
def test_a_project_can_lower_the_budget_but_not_raise_it(root, configure, user, project, in_force):
    configure(f"[run]\nbudget = {user}" if user else "", f"[run]\nbudget = {project}")

    settings, notices = load(root)

    assert (settings.run.budget, bool(notices)) == (in_force, in_force != project)
    assert load(root, trust_project=True)[0].run.budget == project


@pytest.mark.parametrize(
    ("user", "project", "untrusted", "trusted"),
    [
        ("off", "", "off", "auto"),
        ("off", 'autonomy = "draft-only"', "off", "draft-only"),
        ("draft-only", 'autonomy = "auto"', "draft-only", "auto"),
        ("draft-only", 'autonomy = "off"', "off", "off"),
        ("auto", "", "auto", "auto"),
    ],
)
def test_a_project_cannot_raise_the_autonomy(root, configure, user, project, untrusted, trusted):
    users_own = f'[foundry]\nautonomy = "{user}"\nmax_examples = 9'
    configure(users_own, f"[foundry]\nbreaker_window = 5\n{project}")

    settings, notices = load(root)

    foundry = settings.foundry
    assert (foundry.autonomy, foundry.breaker_window, foundry.max_examples) == (untrusted, 5, 3)
    assert ["[foundry] autonomy" in each for each in notices] == [True] * (untrusted != trusted)
    assert load(root, trust_project=True)[0].foundry.autonomy == trusted


def test_trust_shows_the_autonomy_that_an_empty_foundry_table_asks_for(cli, configure):
    configure('[foundry]\nautonomy = "off"', "[foundry]")
    assert cli.json("tools", "--status")["autonomy"] == "off"

    [file] = cli.json("trust")["trusted"]

    asked = {"setting": "[foundry] autonomy", "value": "auto", "needs_trust": True}
    assert file["requests"] == [asked]
    assert cli.json("tools", "--status")["autonomy"] != "off"


@pytest.mark.parametrize("key", ["context_window", "max_output_tokens"])
@pytest.mark.parametrize(("project", "in_force"), [(4000, 4000), (9000, 8000)])
def test_a_project_can_lower_a_token_limit_but_not_raise_it(
    root, configure, key, project, in_force
):
    configure(f"[model]\n{key} = 8000", f"[model]\n{key} = {project}")

    assert getattr(load(root)[0].model, key) == in_force
    assert getattr(load(root, trust_project=True)[0].model, key) == project
