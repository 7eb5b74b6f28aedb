"""The HTTP client: the machine's certificates, proxies and netrc, with time-outs and a memory for dead hosts."""

from __future__ import annotations

import os
import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from urllib3 import BaseHTTPResponse, Retry

from .hosts import Hosts, RouteFailure
from .limits import Limits
from .retry import MAX_WAIT_SECONDS, retry_after
from .routes import Route, host_of, is_loopback, printable

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_SYSTEM_STORES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


class _Retry(Retry):
    """Honours Retry-After up to our cap."""

    def get_retry_after(self, response: BaseHTTPResponse) -> float:
        return retry_after(response.headers)

    def increment(self, *args: Any, **options: Any) -> Any:
        response = options.get("response")
        too_long = response is not None and self.get_retry_after(response) > MAX_WAIT_SECONDS
        return Retry.increment(self.new(total=0) if too_long else self, *args, **options)


def make_session() -> requests.Session:
    """Return a client for other parts of buildkit. It repeats a failed read twice, and raises only requests' errors."""
    retry = _Retry(
        total=2,
        connect=0,
        other=0,
        backoff_factor=0.2,
        allowed_methods=("GET", "HEAD"),
        status_forcelist=(429, 500, 502, 503, 504),
        raise_on_status=False,
    )
    return HttpSession(Route(""), hosts=None, limits=Limits(), retry=retry)


class HttpSession(requests.Session):
    """Serves one route, so an origin may adjust it for its own URLs."""

    def __init__(self, route: Route, *, hosts: Hosts | None, limits: Limits, retry: Retry | int = 0) -> None:
        super().__init__()
        self._route = route
        self._timeout = (limits.connect_seconds, limits.silence_seconds)
        if route.proxy:  # little lies behind these, so one lost packet must not end the run
            self._timeout = (2 * limits.connect_seconds, limits.proxy_silence_seconds)
            retry = Retry(total=1, read=False, other=0, respect_retry_after_header=False)
        self.max_redirects = limits.redirects
        self.headers["User-Agent"] = f"buildkit {requests.utils.default_user_agent()}"
        stores = [*(os.environ.get(name) for name in _CA_VARIABLES), *filter(os.path.isfile, _SYSTEM_STORES)]
        self.verify = next(filter(None, stores), True)
        for prefix in ("http://", "https://"):
            self.mount(prefix, _Adapter(hosts, retry))

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """As in pip, a login in the URL beats .netrc, and may be a token alone."""
        parts = urlsplit(request.url or "")
        if parts.username and not request.auth:
            request.auth = (unquote(parts.username), unquote(parts.password or ""))
        return super().prepare_request(request)

    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        """As in pip, conda and apt, what their own configuration says beats the variables."""
        own = {} if requests.utils.should_bypass_proxies(url, None) else self.proxies
        return super().merge_environment_settings(url, {**own, **(proxies or {})}, stream, verify or self.verify, cert)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Every request passes here, and every redirect."""
        url = request.url or ""
        if is_loopback(url):
            options["proxies"] = {}
        elif not self._route.may_leave:
            raise RouteFailure(f"it redirects to {host_of(url)}, and upstream is not among the origins allowed")
        return super().send(request, **{**options, "timeout": options.get("timeout") or self._timeout})

    def get_redirect_target(self, resp: requests.Response) -> str | None:
        if resp.is_redirect:
            resp.raw.close()  # requests would read the body into memory, however long
        return super().get_redirect_target(resp)


class _Adapter(requests.adapters.HTTPAdapter):
    def __init__(self, hosts: Hosts | None, retry: Retry | int) -> None:
        super().__init__(max_retries=retry)
        self._hosts = hosts

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        if self._hosts is None:
            return super().send(request, *args, **options)
        url = request.url or ""
        self._hosts.check(url)
        try:
            response = super().send(request, *args, **options)
        except (requests.ConnectionError, requests.Timeout) as error:
            # A server that hangs up or talks nonsense was reached, and deserves another try.
            if isinstance(root := _root(error), OSError) and not isinstance(root, ConnectionResetError):
                self._hosts.give_up(url, explain(error))
                self._hosts.check(url)
            raise
        self._hosts.answered(url)
        return response


def explain(error: BaseException) -> str:
    """Return the cause of a network error without the layers that the libraries wrap it in."""
    root = _root(error)
    if isinstance(root, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({root.verify_message}); "
            "name your company's CA in SSL_CERT_FILE or REQUESTS_CA_BUNDLE"
        )
    text = "no answer in time" if isinstance(root, TimeoutError) else getattr(root, "strerror", None) or str(root)
    text = printable(text.strip()[:200])
    return f"through the proxy: {text}" if isinstance(error, requests.exceptions.ProxyError) else text


def _root(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
            break
        error = inner
    return error
