"""fakepve on 127.0.0.1:8006, with the machine w1 on the host pve2. Usage: pve.py UUID.

GET /test?NAME=JSON on port 8080 changes the machine or its cluster, and answers with its
state. fakepve keeps no requested state for HA, so that one resource is served here.
"""

import asyncio
import json
import sys
from pathlib import Path

from aiohttp import web
from fakepve import FakePve

SECRET = Path("password").read_text().strip()
HA = {"state": "started"}


class Cluster(FakePve):
    async def _generic(self, request: web.Request) -> web.StreamResponse:
        if not request.path.endswith("/cluster/ha/resources/vm:101"):
            return await super()._generic(request)
        HA.update(await request.post())
        return web.json_response({"data": HA if request.method == "GET" else None})


pve = Cluster(password=SECRET, host="127.0.0.1")
pve.apitokens["root@pam!picket"] = SECRET
pve.ha_delay = 0.3
pve.add_vm(100, "other", status="running")
smbios = {"smbios1": f"manufacturer=UVVFTQ==,uuid={sys.argv[1]},base64=1"}
vm = pve.add_vm(101, "w1", node="pve2", status="running", config=smbios)


async def change(request: web.Request) -> web.Response:
    for name, text in request.query.items():
        value = json.loads(text)
        if name == "online":
            pve.nodes["pve2"]["online"] = value
        elif name == "quorate":
            pve.quorate = value
        else:
            setattr(vm, name, value)
    return web.Response(text=f"{vm.status} {HA['state']}")


async def main() -> None:
    await pve.start("cert.pem", "key.pem")
    app = web.Application()
    app.router.add_get("/test", change)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 8080).start()
    await asyncio.Event().wait()


asyncio.run(main())
