"""Prints suite17.json: a login, a request and a reply under cipher suite 17.

It follows sections 13.28 to 13.32 of IPMI 2.0 with Python's HMAC and OpenSSL's AES, and shares no code with the driver.
"""

import hmac
import json
import struct
import subprocess

PASSWORD = b"password"
ACCOUNT = b"\x13\x05admin"
CONSOLE, BMC = bytes.fromhex("a1a2a3a4"), bytes.fromhex("b1b2b3b4")
CONSOLE_NONCE, BMC_NONCE, GUID, IV = (bytes(range(n, n + 16)) for n in (0, 16, 32, 48))


def mac(key: bytes, *parts: bytes) -> bytes:
    return hmac.digest(key, b"".join(parts), "sha256")


SIK = mac(PASSWORD, CONSOLE_NONCE, BMC_NONCE, ACCOUNT)
K1, K2 = mac(SIK, b"\x01" * 20), mac(SIK, b"\x02" * 20)


def packet(session: bytes, head: str, body: str) -> bytes:
    parts = map(bytes.fromhex, (head, body))
    message = b"".join(part + bytes([-sum(part) % 256]) for part in parts)
    pad = -(len(message) + 1) % 16
    plain = message + bytes(range(1, pad + 1)) + bytes([pad])
    aes = ["openssl", "aes-128-cbc", "-nopad", "-K", K2[:16].hex(), "-iv", IV.hex()]
    payload = IV + subprocess.check_output(aes, input=plain)
    signed = b"\x06\xc0" + session + struct.pack("<IH", 7, len(payload)) + payload
    pad = -(len(signed) + 2) % 4
    signed += b"\xff" * pad + bytes([pad, 7])
    return b"\x06\x00\xff\x07" + signed + mac(K1, signed)[:16]


proof = mac(PASSWORD, CONSOLE, BMC, CONSOLE_NONCE, BMC_NONCE, GUID, ACCOUNT)
vectors = {
    "first": BMC + CONSOLE_NONCE + b"\x13\x00\x00\x05admin",
    "second": CONSOLE + BMC_NONCE + GUID + proof,
    "third": BMC + mac(PASSWORD, BMC_NONCE, CONSOLE, ACCOUNT),
    "fourth": CONSOLE + mac(SIK, CONSOLE_NONCE, BMC, GUID)[:16],
    "powerOff": packet(BMC, "2000", "81140200"),
    "statusOff": packet(CONSOLE, "8104", "20180100600000"),
}
print(json.dumps({name: value.hex() for name, value in vectors.items()}, indent=2))
