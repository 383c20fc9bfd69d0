// Serves govmomi's simulator on 127.0.0.1:443. Usage: vsphere-simulator vcenter|esxi UUID.
//
// One machine gets that UUID and the name w1. GET /test?PROPERTY=VALUE on port 8080 changes it or its host, as a
// failure would, and answers with its power state.
package main

import (
	"crypto/tls"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	model := simulator.VPX()
	if os.Args[1] == "esxi" {
		model = simulator.ESX()
	}
	must(0, model.Create())
	machines := simulator.Map.All("VirtualMachine")
	machine, other := machines[0].(*simulator.VirtualMachine), machines[1].(*simulator.VirtualMachine)
	machine.Name, machine.Config.Uuid, machine.Summary.Config.Uuid = "w1", os.Args[2], os.Args[2]
	host := simulator.Map.Get(*machine.Runtime.Host).(*simulator.HostSystem)
	host.Name, host.Summary.ManagementServerIp, host.Runtime.DasHostState = "esx1", "", nil
	machine.Runtime.DasVmProtection = nil

	password := strings.TrimSpace(string(must(os.ReadFile("password"))))
	model.Service.TLS = &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair("cert.pem", "key.pem"))}}
	model.Service.Listen = &url.URL{Host: "127.0.0.1:443", User: url.UserPassword("picket", password)}
	model.Service.NewServer()

	changes := map[string]func(string){
		"power":      func(to string) { machine.Runtime.PowerState = types.VirtualMachinePowerState(to) },
		"connection": func(to string) { machine.Runtime.ConnectionState = types.VirtualMachineConnectionState(to) },
		"host":       func(to string) { host.Runtime.ConnectionState = types.HostSystemConnectionState(to) },
		"hostUuid":   func(to string) { host.Summary.Hardware.Uuid = to },
		"manager":    func(to string) { host.Summary.ManagementServerIp = to },
		"ha":         func(to string) { host.Runtime.DasHostState = &types.ClusterDasFdmHostState{State: to} },
		"copy":       func(to string) { other.Summary.Config.Uuid = to },
	}
	http.HandleFunc("/test", func(reply http.ResponseWriter, request *http.Request) {
		for property, values := range request.URL.Query() {
			changes[property](values[0])
		}
		fmt.Fprint(reply, machine.Runtime.PowerState)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:8080", nil))
}
