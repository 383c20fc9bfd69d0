"""An SSH server on 127.0.0.1:22 that runs commands for the key that it writes to `ssh-key`."""

import asyncio
import os
from pathlib import Path

import asyncssh


async def run(session: asyncssh.SSHServerProcess) -> None:
    (its_input, input_end), (output_end, its_output) = os.pipe(), os.pipe()
    program = await asyncio.create_subprocess_shell(
        session.command, stdin=its_input, stdout=its_output
    )
    os.close(its_input)
    os.close(its_output)
    await session.redirect(stdin=input_end, stdout=output_end)
    session.exit(await program.wait())


async def main() -> None:
    host, user, stranger = (asyncssh.generate_private_key("ssh-ed25519") for _ in "abc")
    user.write_private_key("ssh-key")
    stranger.write_private_key("other-key")
    Path("known-hosts").write_bytes(b"127.0.0.1 " + host.export_public_key())
    Path("other-hosts").write_bytes(b"127.0.0.1 " + stranger.export_public_key())
    allowed = asyncssh.import_authorized_keys(user.export_public_key().decode())
    await asyncssh.listen(
        "127.0.0.1",
        22,
        server_host_keys=[host],
        authorized_client_keys=allowed,
        process_factory=run,
        encoding=None,
    )
    await asyncio.Event().wait()


asyncio.run(main())
