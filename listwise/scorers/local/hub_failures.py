"""Says why a download from the Hugging Face hub failed, and what to do about it.

The client wraps most causes in one error, so the whole chain is searched. Its own messages are not
quoted: they can hold a proxy's password or a signed address.
"""

import errno
import os
import re
import ssl
from collections.abc import Iterator
from urllib.request import getproxies

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NO_ACCESS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)
_PROXY_SETTINGS = "Check HTTPS_PROXY, ALL_PROXY and NO_PROXY"


def why_download_failed(error: BaseException) -> str:
    chain = list(_chain(error))
    # A later error may only wrap an earlier one, so the most telling kinds are sought first.
    for explain in (_answer, _setup, _disk, _network):
        if reason := next(filter(None, map(explain, chain)), None):
            return reason
    return f"the download failed with {type(chain[-1]).__name__}. Try again"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _answer(error: BaseException) -> str | None:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "the model is gated. Accept its terms on its page, and set HF_TOKEN"
    if isinstance(error, errors.DisabledRepoError):
        return "the hub has disabled this model. Choose another"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the model has no such revision. Check the revision"
    if isinstance(error, errors.FileMetadataError):
        return "what answered is not the hub. Check HF_ENDPOINT, and any proxy or sign-in page"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return "there is no such model, or it is private. Check the name, or set HF_TOKEN"
    if status in (401, 403):
        return f"access was refused ({status}). Check HF_TOKEN, and that no firewall blocks the hub"
    if status == 407:
        return f"the proxy wants a password. {_PROXY_SETTINGS}"
    if status == 429:
        return "the hub's rate limit is reached. Set HF_TOKEN for a higher one, or try again later"
    return f"the hub answered with the status {status}. Try again later" if status else None


def _setup(error: BaseException) -> str | None:
    from huggingface_hub import errors

    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it is not cached, and offline mode is on. Unset HF_HUB_OFFLINE for one run"
    if isinstance(error, errors.HFValidationError):
        return "that is not a model's name, which looks like OWNER/MODEL. Check the name"
    if isinstance(error, ImportError) and "socks" in str(error).lower():
        return "a SOCKS proxy is set, which needs one more package. Run `pip install socksio`"
    if isinstance(error, ValueError) and "proxy" in str(error).lower():
        return f"a proxy's address must start with http, https or socks5. {_PROXY_SETTINGS}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            "the server's certificate is not trusted. If a proxy inspects your traffic, set "
            "SSL_CERT_FILE to its authority's certificate"
        )
    if isinstance(error, ssl.SSLError):
        return "the TLS connection failed. Check SSL_CERT_FILE, HF_ENDPOINT and any proxy"
    return None


def _disk(error: BaseException) -> str | None:
    from huggingface_hub import constants

    # Large files come through a Rust library, whose errors give the number only in words.
    in_words = re.search(r"\(os error (\d+)\)", str(error))
    code = int(in_words[1]) if in_words else getattr(error, "errno", None)
    cache = f"the model cache, {constants.HF_HUB_CACHE},"
    if code in _NO_ROOM:
        return f"the disk of {cache} is full. Make room, or set HF_HOME to another folder"
    # A firewall can refuse a socket with the same numbers, but then no file is named.
    if code in _NO_ACCESS and (in_words or getattr(error, "filename", None)):
        return f"{cache} is not writable ({os.strerror(code)}). Set HF_HOME to a folder that is"
    return None


def _network(error: BaseException) -> str | None:
    # By name, since the client's releases differ in the HTTP library that they use.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "ProxyError" in kinds:
        return f"the proxy refused the connection. {_PROXY_SETTINGS}"
    if kinds.isdisjoint({"TransportError", "ConnectionError", "TimeoutError"}):
        return None
    what = "timed out" if kinds & {"TimeoutException", "TimeoutError"} else "failed"
    if getproxies().keys() & {"https", "http", "all"}:
        return f"the connection {what}, and a proxy is set. {_PROXY_SETTINGS}, and the network"
    return f"the connection {what}. Check the network"
