"""Where calls go, which key may go with them, and how hard they are tried."""

import os
from ipaddress import ip_address
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, SecretStr, model_validator

from listwise.errors import UsageError
from listwise.transport.retrying import Retries
from listwise.types.declaring import flag
from listwise.types.request import Name
from listwise.types.values import Count, Value

# Clients refuse to start without a key, and would otherwise pick one up from the environment.
NO_KEY = "no-key"

_OPENAI_ORIGIN = ("https", "api.openai.com")


class Target(Value):
    model: Name = flag(..., "Such as openai/NAME. Without it, the local cross-encoder.")
    base_url: str | None = flag(None, "A server of your own. It gets the model's name as it is.")
    provider: str | None = flag(None, "The provider whose protocol that server speaks.")
    api_key: SecretStr | None = Field(None, description="Prefer api_key_env.", exclude=True)
    api_key_env: str | None = flag(None, "The environment variable that holds the key.")
    max_concurrency: Count | None = flag(None, "Calls at once. By default what it can bear.")
    attempt_timeout: PositiveFloat | None = Field(None, description="Seconds for one call.")
    retries: Retries = Field(Retries(), description="How often to try again, and when to stop.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.api_key is not None and self.api_key_env is not None:
            raise ValueError("give api_key or api_key_env, not both")
        if self.api_key_env is not None and not self.api_key_env.isidentifier():
            raise ValueError("api_key_env takes the name of an environment variable, not a key")
        if self.base_url is not None:
            _check_url(self.url)
        return self

    @property
    def url(self) -> str:
        return (self.base_url or "").strip().rstrip("/")

    @property
    def is_users_server(self) -> bool:
        """Whether the user chose the address, so that no ambient credential is meant for it."""
        return bool(self.url) and urlsplit(self.url)[:2] != _OPENAI_ORIGIN

    @property
    def service(self) -> str | None:
        """The provider, whether it was named or implied. None for a plain server at `url`."""
        if self.provider or self.is_users_server:
            return self.provider
        return "openai" if self.url else self.model.split("/")[0] if "/" in self.model else None

    @property
    def served_name(self) -> str:
        return self.model.removeprefix(f"{self.service}/") if self.service else self.model

    def key(self, usual_variable: str | None = None) -> str | None:
        """The key to send. `usual_variable` holds the provider's, and is for no other server."""
        if not (self.service or self.url):
            raise UsageError(
                f"Say where {self.model!r} runs: add its provider, as in 'openai/{self.model}', "
                "or give a base_url."
            )
        if self.api_key:
            return _checked_key(self.api_key.get_secret_value())
        if self.is_users_server and not self.api_key_env:
            return NO_KEY
        variable = self.api_key_env or usual_variable
        if variable and not os.environ.get(variable, "").strip():
            raise missing_key(variable)
        return _checked_key(os.environ[variable]) if variable else None


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def missing_key(variable: str) -> UsageError:
    return UsageError(f"No API key: set {variable} in the environment, or pass api_key.")


def _checked_key(key: str) -> str:
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("The API key holds a character that cannot be sent; copy it again.")
    return key


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ValueError("base_url must look like http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("base_url must hold no credentials or query; use api_key_env for a key")
