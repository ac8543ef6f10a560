"""Language models behind one protocol, `Provider`: a hosted model, or a scripted one."""

from stella.config.settings import ModelSettings
from stella.providers.hosted import HostedProvider
from stella.providers.hosts import find_endpoint
from stella.providers.messages import Provider
from stella.providers.scripted import ScriptedProvider


def open_provider(settings: ModelSettings) -> Provider:
    """The model that the settings name, or else the first with a key. Nothing is sent yet."""
    if settings.name and settings.name.startswith("script/"):
        return ScriptedProvider(settings.name.removeprefix("script/"))
    return HostedProvider(find_endpoint(settings))
