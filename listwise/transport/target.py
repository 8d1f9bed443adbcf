"""Where calls go, which key may go with them, and how hard they are tried."""

import os
import re
from ipaddress import ip_address
from typing import Annotated, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveFloat, SecretStr, model_validator

from listwise.errors import UsageError
from listwise.transport.retrying import Retries
from listwise.types.declaring import flag
from listwise.types.request import Name
from listwise.types.values import Count, Value

T = TypeVar("T")

# Clients refuse to start without a key, and would otherwise pick one up from the environment.
NO_KEY = "no-key"

_OPENAI_ORIGIN = ("https", "api.openai.com")

# These never go into a file or a pickle. Each has a twin, NAME_env, that names variables instead.
SECRET_SETTINGS = ("api_key", "headers")


def _header_names(headers: dict[str, T]) -> dict[str, T]:
    if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in headers):
        raise ValueError("a header's name may hold only letters, digits and hyphens")
    return {name.lower(): value for name, value in headers.items()}


Headers = Annotated[dict[str, T], AfterValidator(_header_names)]


class Target(Value):
    model: Name = flag(..., "Such as openai/NAME. Without it, the local cross-encoder.")
    base_url: str | None = flag(None, "A server of your own. It gets the model's name as it is.")
    provider: str | None = flag(None, "The provider whose protocol that server speaks.")
    api_key: SecretStr | None = Field(None, description="Prefer api_key_env.", exclude=True)
    api_key_env: str | None = flag(None, "The environment variable that holds the key.")
    headers: Headers[SecretStr] | None = Field(None, description="For a gateway.", exclude=True)
    headers_env: Headers[str] | None = Field(
        None, description="Further headers, each with the environment variable that holds it."
    )
    max_concurrency: Count | None = flag(
        None, "The most calls at once. The default depends on the server."
    )
    attempt_timeout: PositiveFloat | None = Field(None, description="Seconds for one call.")
    retries: Retries = Field(Retries(), description="How often to try again, and when to stop.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.api_key is not None and self.api_key_env is not None:
            raise ValueError("give api_key or api_key_env, not both")
        if self.api_key_env is not None and not self.api_key_env.isidentifier():
            raise ValueError("api_key_env takes the name of an environment variable, not a key")
        if not all(map(str.isidentifier, (self.headers_env or {}).values())):
            raise ValueError("headers_env takes the names of environment variables, not values")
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
            return _sendable(self.api_key.get_secret_value())
        if self.is_users_server and not self.api_key_env:
            return NO_KEY
        variable = self.api_key_env or usual_variable
        if variable and not os.environ.get(variable, "").strip():
            raise missing_key(variable)
        return _sendable(os.environ[variable]) if variable else None

    def extra_headers(self) -> dict[str, str]:
        headers = {name: each.get_secret_value() for name, each in (self.headers or {}).items()}
        for name, variable in (self.headers_env or {}).items():
            if not os.environ.get(variable, "").strip():
                raise UsageError(f"Set {variable} in the environment, for the header {name}.")
            headers[name] = os.environ[variable]
        return {name: _sendable(value, f"The header {name}") for name, value in headers.items()}

    def refuse_secrets(self, action: str) -> None:
        for name in SECRET_SETTINGS:
            if getattr(self, name):
                raise UsageError(
                    f"{action} this scorer would copy its {name}. Put the secret in an environment "
                    f"variable, and name that in {name}_env."
                )


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def missing_key(variable: str) -> UsageError:
    return UsageError(f"No API key: set {variable} in the environment, or pass api_key.")


def _sendable(secret: str, what: str = "The API key") -> str:
    secret = secret.strip()
    if not (secret.isascii() and secret.isprintable()):
        raise UsageError(f"{what} holds a character that cannot be sent; copy it again.")
    return secret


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
