"""Where calls go, and which key may go with them."""

import os
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import SecretStr

from listwise.errors import UsageError

# Clients refuse to start without a key, and would otherwise pick one up from the environment.
NO_KEY = "no-key"


@dataclass(frozen=True)
class Target:
    provider: str | None
    """None for a server that speaks OpenAI's protocol at `base_url`."""
    model: str
    base_url: str | None
    api_key: SecretStr | None
    api_key_env: str | None

    @classmethod
    def named(
        cls,
        model: str,
        provider: str | None,
        base_url: str | None,
        api_key: str | None,
        api_key_env: str | None,
    ) -> "Target":
        if api_key is not None and api_key_env is not None:
            raise UsageError("Give api_key or api_key_env, not both.")
        if api_key_env is not None and not api_key_env.isidentifier():
            raise UsageError("api_key_env takes the name of an environment variable, not a key.")
        if base_url is not None:
            base_url = _checked_url(base_url)
            if provider is None and urlsplit(base_url)[:2] == _OPENAI_ORIGIN:
                provider = "openai"
        elif provider is None and "/" in model:
            provider = model.partition("/")[0]
        name = model.removeprefix(f"{provider}/") if provider else model
        return cls(provider, name, base_url, SecretStr(api_key) if api_key else None, api_key_env)

    @property
    def speaks_openai(self) -> bool:
        return self.provider in (None, "openai")

    @property
    def is_users_server(self) -> bool:
        """Whether the user chose the address, so that no ambient credential is meant for it."""
        return self.base_url is not None and urlsplit(self.base_url)[:2] != _OPENAI_ORIGIN

    @property
    def is_loopback(self) -> bool:
        return is_loopback(urlsplit(self.base_url or "").hostname or "")

    def key(self) -> str | None:
        """The key to send. None leaves it to litellm, which knows each provider's variables."""
        if self.provider is None and self.base_url is None:
            raise UsageError(
                f"Say where {self.model!r} runs: add its provider, as in 'openai/{self.model}', "
                "or give a base_url."
            )
        if self.api_key:
            return _checked_key(self.api_key.get_secret_value())
        if self.is_users_server and not self.api_key_env:
            return NO_KEY
        variable = self.api_key_env or ("OPENAI_API_KEY" if self.speaks_openai else None)
        if variable and not os.environ.get(variable, "").strip():
            raise missing_key(variable)
        return _checked_key(os.environ[variable]) if variable else None


_OPENAI_ORIGIN = ("https", "api.openai.com")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def missing_key(variable: str) -> UsageError:
    return UsageError(f"No API key: set {variable} in the environment, or pass api_key.")


def _checked_key(key: str) -> str:
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("The API key holds a character that cannot be sent; copy it again.")
    return key


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.strip().isprintable() or " " in url.strip():
        raise UsageError("base_url must look like http://127.0.0.1:8080/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError("base_url must hold no credentials or query; use api_key_env for a key.")
    return parts.geturl().rstrip("/")
