"""pyghmi's BMC in front of the mock machine. Usage: bmc.py PORT [17].

pyghmi serves only suite 3, but its session code takes any hash. With `17` it is bent into a BMC that serves only that
suite, as OpenBMC does.
"""

import hashlib
import hmac
import os
import sys
import types
import urllib.request
import uuid
from pathlib import Path

from pyghmi.ipmi import bmc
from pyghmi.ipmi.private import serversession

PASSWORD = Path("password").read_text().strip()
CODES = {"accepted": 0, "busy": 0xC0, "denied": 0xD4, "failed": 0xD5}


def ask(action):
    url = f"http://127.0.0.1:8000/raw/{action}"
    with urllib.request.urlopen(url, PASSWORD.encode()) as reply:
        return reply.read().decode()


class Bmc(bmc.Bmc):
    def get_system_guid(self):
        return uuid.UUID(ask("uuid"))

    def power_off(self):
        return CODES[ask("off")]

    def power_on(self):
        return CODES[ask("on")]

    def get_chassis_status(self, session):
        answer = ask("status")
        if answer in ("on", "off"):
            session.send_ipmi_response(data=[0x60 | (answer == "on"), 0, 0])
        elif answer == "garbage":
            session.send_ipmi_response(data=[0])
        elif answer == "endless":
            for length in range(500):
                junk = b"\x06\x00\xff\x07\x06\xc0" + os.urandom(length)
                self.serversocket.sendto(junk, session.sockaddr)
        else:
            session.send_ipmi_response(code=CODES[answer])


class Session(serversession.ServerSession):
    def handle_client_request(self, request):
        if (request["netfn"], request["command"]) == (6, 0x3C):
            Path("closed").write_bytes(b"yes")
        super().handle_client_request(request)


class Session17(Session):
    def create_open_session_response(self, request):
        response = super().create_open_session_response(request)
        self.currhashlen = 16
        if (request[12], request[20]) != (3, 4):
            return response[:1] + b"\x11" + response[2:8]
        response[16], response[24] = 3, 4
        return response

    def send_payload(self, payload=(), payload_type=None, *args, **kwargs):
        if payload_type == 0x15:
            proof = bytes(self.Rm + self.managedsessionid + self.uuiddata)
            payload = payload[:8] + hmac.digest(self.sik, proof, "sha256")[:16]
        super().send_payload(payload, payload_type, *args, **kwargs)


if sys.argv[2:] == ["17"]:
    serversession.hashlib = types.SimpleNamespace(sha1=hashlib.sha256)
    serversession.ServerSession = Session17
else:
    serversession.ServerSession = Session
Bmc({"admin": PASSWORD}, port=int(sys.argv[1]), address="127.0.0.1").listen()
