"""Outlet 1 of an APC strip in front of the mock machine, for snmpd's pass_persist."""

import sys
import urllib.request
from pathlib import Path

PASSWORD = Path("snmp-password").read_bytes()
STATE = ".1.3.6.1.4.1.318.1.1.12.3.5.1.1.4.1"
COMMAND = ".1.3.6.1.4.1.318.1.1.12.3.3.1.1.4.1"
READINGS = {"on": "integer\n1", "off": "integer\n2"}
RESULTS = {"accepted": "DONE", "busy": "resource-unavailable"}


def ask(action: str) -> str:
    with urllib.request.urlopen(
        f"http://127.0.0.1:8000/raw/{action}", PASSWORD
    ) as reply:
        return reply.read().decode()


def answer(verb: str) -> str:
    if verb == "PING":
        return "PONG"
    oid = input()
    if verb == "set":
        action = {"integer 1": "on", "integer 2": "off"}.get(input())
        if oid != COMMAND or action is None:
            return "not-writable"
        return RESULTS.get(ask(action), "inconsistent-value")
    if (verb, oid) == ("get", COMMAND):
        return oid + "\ninteger\n1"
    if (verb, oid) != ("get", STATE) or (state := ask("status")) == "failed":
        return "NONE"
    return oid + "\n" + READINGS.get(state, "string\n2")


while line := sys.stdin.readline():
    if line.strip():
        print(answer(line.strip()), flush=True)
