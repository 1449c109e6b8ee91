"""Fetching an image over HTTP, without letting a client reach private addresses through us."""

import asyncio
import socket
import zlib
from contextlib import suppress
from importlib.metadata import version

import httpx

from lorascope.core.errors import ImageDownloadError, ImageUrlError
from lorascope.core.in_flight import Claim
from lorascope.media import limits
from lorascope.media.fetch.addresses import AddressPolicy

GZIP_OR_ZLIB = zlib.MAX_WBITS + 32
CONNECT_SECONDS = 5.0  # For each of a host's addresses.


class Downloader:
    def __init__(self, policy: AddressPolicy) -> None:
        self._policy = policy
        # Pooled by address, a connection that one host's certificate opened could serve another.
        self._transport = httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))
        self._headers = {
            "user-agent": f"lorascope/{version('lorascope')}",
            "accept": "image/*,*/*;q=0.8",
            "accept-encoding": "identity",
        }

    async def download(self, url: str, deadline: float, claim: Claim) -> bytes:
        try:
            async with asyncio.timeout_at(deadline):
                return await self._follow(httpx.URL(url), claim)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError, OverflowError) as error:
            raise ImageUrlError("The image URL, or a redirect from it, is malformed.") from error
        except TimeoutError as error:
            cause = f"the request's images took more than {limits.DOWNLOAD_SECONDS:g} seconds"
            raise _failure(cause) from error
        except (httpx.HTTPError, OSError) as error:
            raise _failure(f"the connection failed ({type(error).__name__})") from error

    async def _follow(self, url: httpx.URL, claim: Claim) -> bytes:
        # Not through httpx's client, which keeps cookies and reads a redirect's body unbounded.
        for _ in range(limits.MAX_REDIRECTS + 1):
            response = await self._get(url)
            try:
                if not response.has_redirect_location:
                    return await _read_body(response, claim)
                url = url.join(response.headers["location"])
            finally:
                await response.aclose()
        raise _failure(f"it redirects more than {limits.MAX_REDIRECTS} times")

    async def _get(self, url: httpx.URL) -> httpx.Response:
        """Connects to the very addresses that it checked, so DNS cannot answer otherwise later."""
        if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 2**16:
            raise httpx.InvalidURL("no scheme, host or port")
        host = url.raw_host.decode()
        self._policy.check_host(host)
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        *first, last = addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        self._policy.check_addresses(host, addresses)

        async def ask(address: str) -> httpx.Response:
            request = httpx.Request(
                "GET",
                url.copy_with(host=address),
                headers={"host": url.netloc.decode(), **self._headers},
                extensions={"sni_hostname": host, "timeout": {"connect": CONNECT_SECONDS}},
            )
            if url.userinfo:
                request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
            return await self._transport.handle_async_request(request)

        for address in first:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await ask(address)
        return await ask(last)


async def _read_body(response: httpx.Response, claim: Claim) -> bytes:
    if not response.is_success:
        raise _failure(f"its server answered {response.status_code}")
    limits.check_bytes(int(response.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in response.aiter_raw():  # httpx would inflate it without a bound.
        limits.check_bytes(len(body) + len(chunk))
        claim(len(chunk))
        body += chunk
    # Object stores send what they hold, whatever we accept.
    if response.headers.get("content-encoding", "").strip().lower() not in ("gzip", "deflate"):
        return bytes(body)
    content = await asyncio.to_thread(_inflate, body)
    claim(len(content))
    return content


def _inflate(body: bytearray) -> bytes:
    try:
        content = zlib.decompressobj(GZIP_OR_ZLIB).decompress(body, limits.MAX_BYTES + 1)
    except zlib.error as error:
        raise _failure("its compression is damaged") from error
    limits.check_bytes(len(content))
    return content


def _failure(cause: str) -> ImageDownloadError:
    # The URL is left out: its query may hold a signature.
    return ImageDownloadError(
        f"The image could not be downloaded, because {cause}: check the URL or send a data URL."
    )
