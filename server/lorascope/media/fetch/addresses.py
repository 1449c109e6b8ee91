"""Where a client may send the server for an image."""

import ipaddress
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from lorascope.core.errors import ImageUrlError, quoted

NAT64 = ipaddress.ip_network("64:ff9b::/96")


@dataclass(frozen=True)
class AddressPolicy:
    allows_private: bool = False
    domains: Sequence[str] = ()  # If any, only these; and they may be private.

    def check_host(self, host: str) -> None:
        name = host.lower().rstrip(".")
        if self.domains and not any(fnmatchcase(name, domain) for domain in self.domains):
            raise ImageUrlError(
                f"The host {quoted(host)} is not in this server's --allowed-media-domains: "
                "send the image as a data URL."
            )

    def check_addresses(self, host: str, addresses: Iterable[str]) -> None:
        for address in map(_real_address, addresses):
            is_local = getattr(address, "is_site_local", False) or not address.is_global
            is_public = not (is_local or address.is_multicast or address.is_reserved)
            # Link-local addresses are where clouds keep a machine's credentials.
            is_allowed = (self.allows_private or self.domains) and not address.is_link_local
            if not (is_public or is_allowed or host in self.domains):
                flag = "" if address.is_link_local else "--allow-private-media or "
                raise ImageUrlError(
                    f"The host {quoted(host)} is not a public address: send the image as a data "
                    f"URL, or start the server with {flag}--allowed-media-domains."
                )


def _real_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """IPv6 has several ways to wrap an IPv4 address."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
