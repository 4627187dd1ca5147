"""Watches, with strace, whom a command and all its descendants try to reach. It blocks nothing."""

import ipaddress
import re
from typing import NamedTuple

_INTERNET = re.compile(r'sin6?_port=htons\((\d+)\),[^}]*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')
_UNIX = re.compile(r'sun_path=@?"([^"]*)"')
_RESOLVERS = ("/run/systemd/resolve/", "/run/avahi-daemon/", "/run/mdnsd")
_DNS = 53


class Peer(NamedTuple):
    address: str
    port: int | None
    """None for a Unix socket."""

    @property
    def is_outside(self):
        """A resolver on this machine counts, since it passes the question on."""
        if self.port is None:
            return any(resolver in self.address for resolver in _RESOLVERS)
        address = ipaddress.ip_address(self.address)
        return self.port == _DNS or not (getattr(address, "ipv4_mapped", None) or address).is_loopback


def traced(log, *command):
    """It ends when the last descendant has. A datagram needs no `connect`, so sends are watched too."""
    calls = "--trace=execve,connect,sendto,sendmsg,sendmmsg"
    return ["strace", "--follow-forks", "--seccomp-bpf", calls, "--signal=none", "--output", log, *command]


def peers_in(trace):
    return {
        *(Peer(address, int(port)) for port, address in _INTERNET.findall(trace)),
        *(Peer(path, None) for path in _UNIX.findall(trace)),
    }
