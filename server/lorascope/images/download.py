"""Fetching a picture over HTTP, without letting a client reach private addresses through us."""

import asyncio
import ipaddress
import socket
import zlib
from importlib.metadata import version

import httpx

from lorascope.errors import ImageDownloadError, ImageUrlError, quoted
from lorascope.images import limits

GZIP_OR_ZLIB = zlib.MAX_WBITS + 32


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return ip.is_global and not ip.is_multicast


class _PublicTransport(httpx.AsyncHTTPTransport):
    """Connects to the very address that it checked, so DNS cannot answer differently later."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        host = request.url.raw_host.decode()
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        if not all(map(is_public, addresses)):
            raise ImageUrlError(
                f"The host {quoted(host)} is not a public address: send the image as a data URL, "
                "or start the server with --allow-private-media."
            )
        pinned = httpx.Request(
            request.method,
            request.url.copy_with(host=addresses[0]),
            headers=request.headers,
            extensions={**request.extensions, "sni_hostname": host},
        )
        return await super().handle_async_request(pinned)


class Downloader:
    def __init__(self, allow_private: bool) -> None:
        # Pooled by address, a connection that one host's certificate opened could serve another.
        unpooled = httpx.Limits(max_keepalive_connections=0)
        transport = httpx.AsyncHTTPTransport if allow_private else _PublicTransport
        self._transport = transport(limits=unpooled)
        self._headers = {
            "user-agent": f"lorascope/{version('lorascope')}",
            "accept": "image/*,*/*;q=0.8",
            "accept-encoding": "identity",
        }

    async def download(self, url: str) -> bytes:
        try:
            async with asyncio.timeout(limits.DOWNLOAD_SECONDS):
                return await self._follow(httpx.URL(url))
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError, OverflowError) as error:
            raise ImageUrlError("The image URL, or a redirect from it, is malformed.") from error
        except TimeoutError as error:
            raise _failure(f"it took more than {limits.DOWNLOAD_SECONDS:g} seconds") from error
        except (httpx.HTTPError, OSError) as error:
            raise _failure(f"the connection failed ({type(error).__name__})") from error

    async def _follow(self, url: httpx.URL) -> bytes:
        # Not through httpx's client, which keeps cookies and reads a redirect's body unbounded.
        for _ in range(limits.MAX_REDIRECTS + 1):
            if not url.host or not 0 < (url.port or 80) < 2**16:
                raise httpx.InvalidURL("no host or port")
            request = httpx.Request("GET", url, headers=self._headers)
            response = await self._transport.handle_async_request(request)
            try:
                if not response.has_redirect_location:
                    return await _read_body(response)
                url = url.join(response.headers["location"])
            finally:
                await response.aclose()
        raise _failure(f"it redirects more than {limits.MAX_REDIRECTS} times")


async def _read_body(response: httpx.Response) -> bytes:
    if not response.is_success:
        raise _failure(f"its server answered {response.status_code}")
    limits.check_bytes(int(response.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in response.aiter_raw():  # httpx would inflate it without a bound.
        body += chunk
        limits.check_bytes(len(body))
    match response.headers.get("content-encoding", "").strip().lower():
        case "gzip" | "deflate":  # Object stores send what they hold, whatever we accept.
            return await asyncio.to_thread(_inflate, body)
        case _:
            return bytes(body)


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
