# Generated from coordinator/src/kubernetes/resources.rs. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: picketspecs.picket.dev
spec:
  group: picket.dev
  names:
    categories:
    - picket
    kind: PicketSpec
    plural: picketspecs
    singular: picketspec
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.inForce
      name: In force
      type: boolean
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "What is asked of Picket. Deleting it changes nothing: the last spec stays in force."
        properties:
          spec:
            description: What an operator asks of a Picket cluster.
            properties:
              cluster:
                description: The name that `picket init` was given.
                nullable: true
                type: string
              defaults:
                description: Covers every node, listed or not. Its strings may hold `{node}`.
                nullable: true
                properties:
                  afterFence:
                    description: What happens to a machine that Picket switched off. `reboot` unless given.
                    enum:
                    - reboot
                    - stayOff
                    - replace
                    nullable: true
                    type: string
                  checks:
                    nullable: true
                    properties:
                      command:
                        description: The name of a program in the agent's --checks-dir.
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      disk:
                        description: A folder to write in.
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      interval:
                        description: How often the checks run. 5s unless given.
                        nullable: true
                        pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                        type: string
                      kubelet:
                        description: The kubelet's health URL, or true for the usual one.
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      nodeReady:
                        description: Whether a NotReady Node counts. True unless given.
                        nullable: true
                        type: boolean
                      runtime:
                        description: The container runtime's CRI socket, or true for containerd's.
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      timeout:
                        description: How long one check may take. 5s unless given.
                        nullable: true
                        pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                        type: string
                    type: object
                  controlPlane:
                    description: Taken from the Node's label unless given.
                    nullable: true
                    type: boolean
                  fence:
                    description: Levels, tried in order. The list replaces an inherited one whole.
                    items:
                      description: One way to switch a node off. Every device in it must read off.
                      properties:
                        agent:
                          description: A ClusterLabs fence agent.
                          nullable: true
                          properties:
                            name:
                              description: A program in the coordinators' `--agents-dir` whose name starts with `fence_`.
                              type: string
                            options:
                              additionalProperties:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              description: An empty value sets a flag.
                              type: object
                            secretOptions:
                              additionalProperties:
                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                type: string
                              description: Options whose values are read from files.
                              type: object
                            timeout:
                              nullable: true
                              type: string
                          required:
                          - name
                          type: object
                        all:
                          description: Devices that must be off together, such as the outlets of two power supplies.
                          items:
                            properties:
                              agent:
                                description: A ClusterLabs fence agent.
                                properties:
                                  name:
                                    description: A program in the coordinators' `--agents-dir` whose name starts with `fence_`.
                                    type: string
                                  options:
                                    additionalProperties:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    description: An empty value sets a flag.
                                    type: object
                                  secretOptions:
                                    additionalProperties:
                                      description: The name of a file inside the coordinators' `--secrets-dir`.
                                      type: string
                                    description: Options whose values are read from files.
                                    type: object
                                  timeout:
                                    nullable: true
                                    type: string
                                required:
                                - name
                                type: object
                              aws:
                                description: An EC2 instance.
                                properties:
                                  credentialsFile:
                                    description: >-
                                      In the form of `~/.aws/credentials`. Unless given, the AWS SDK's usual sources
                                      are used.
                                    nullable: true
                                    type: string
                                  endpoint:
                                    description: An `https://` or `http://` URL.
                                    nullable: true
                                    type: string
                                  instanceId:
                                    description: Taken from the Node's providerID unless given.
                                    nullable: true
                                    type: string
                                  region:
                                    description: The name of something in a cloud.
                                    nullable: true
                                    type: string
                                  replaceBy:
                                    description: "How `afterFence: replace` is done: `terminate` unless given."
                                    enum:
                                    - terminate
                                    - markUnhealthy
                                    nullable: true
                                    type: string
                                  timeout:
                                    nullable: true
                                    type: string
                                type: object
                              azure:
                                description: An Azure virtual machine, alone or in a scale set.
                                properties:
                                  authorityHost:
                                    description: Where tokens come from, in a sovereign cloud.
                                    nullable: true
                                    type: string
                                  clientId:
                                    description: The name of something in a cloud.
                                    nullable: true
                                    type: string
                                  clientSecretFile:
                                    description: "Unless given: the environment's client secret or workload identity, else the managed identity."
                                    nullable: true
                                    type: string
                                  endpoint:
                                    description: An `https://` or `http://` URL.
                                    nullable: true
                                    type: string
                                  resourceGroup:
                                    description: The name of something in a cloud.
                                    nullable: true
                                    type: string
                                  scaleSet:
                                    description: Only for a scale set with uniform orchestration.
                                    nullable: true
                                    type: string
                                  subscriptionId:
                                    description: The name of something in a cloud.
                                    nullable: true
                                    type: string
                                  tenantId:
                                    description: The name of something in a cloud.
                                    nullable: true
                                    type: string
                                  timeout:
                                    nullable: true
                                    type: string
                                  vm:
                                    description: >-
                                      The machine's name or, in `scaleSet`, its instance id. Taken from the Node's
                                      providerID unless given.
                                    nullable: true
                                    type: string
                                type: object
                              gce:
                                description: A Google Compute Engine instance.
                                properties:
                                  credentialsFile:
                                    description: >-
                                      A service account's key, in JSON. Unless given, Application Default Credentials
                                      are used.
                                    nullable: true
                                    type: string
                                  endpoint:
                                    description: An `https://` or `http://` URL.
                                    nullable: true
                                    type: string
                                  instance:
                                    description: Taken from the Node's providerID unless given.
                                    nullable: true
                                    type: string
                                  project:
                                    description: The name of something in a cloud.
                                    nullable: true
                                    type: string
                                  timeout:
                                    nullable: true
                                    type: string
                                  zone:
                                    description: The name of something in a cloud.
                                    nullable: true
                                    type: string
                                type: object
                              hetzner:
                                description: A server in Hetzner Cloud.
                                properties:
                                  endpoint:
                                    description: An `https://` or `http://` URL.
                                    nullable: true
                                    type: string
                                  server:
                                    description: The server's id. Taken from the Node's providerID unless given.
                                    nullable: true
                                    type: string
                                  timeout:
                                    nullable: true
                                    type: string
                                  tokenFile:
                                    description: An API token of the server's project, which may read and write.
                                    type: string
                                required:
                                - tokenFile
                                type: object
                              ipmi:
                                description: A BMC that speaks IPMI 2.0 over the network.
                                properties:
                                  address:
                                    description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                    type: string
                                  cipherSuite:
                                    description: 17 or 3. Unless given, 17 is tried first.
                                    maximum: 255.0
                                    minimum: 0.0
                                    nullable: true
                                    type: integer
                                  passwordFile:
                                    description: The name of a file inside the coordinators' `--secrets-dir`.
                                    type: string
                                  privilege:
                                    description: "`operator` unless given, which is the least that may switch power."
                                    enum:
                                    - operator
                                    - administrator
                                    nullable: true
                                    type: string
                                  skipIdentityCheck:
                                    description: >-
                                      For a BMC that reports another UUID or serial than its machine does. Swapped
                                      addresses then go unnoticed.
                                    type: boolean
                                  timeout:
                                    nullable: true
                                    type: string
                                  username:
                                    description: One line of text.
                                    type: string
                                required:
                                - address
                                - username
                                - passwordFile
                                type: object
                              libvirt:
                                description: A domain of a libvirt daemon.
                                properties:
                                  caFile:
                                    description: "For TLS: the CA of the daemon's certificate, in PEM."
                                    nullable: true
                                    type: string
                                  certificateFile:
                                    description: "For TLS: Picket's own certificate, in PEM."
                                    nullable: true
                                    type: string
                                  hosts:
                                    description: The BMC of the one host, which proves its VMs when it is dead.
                                    items:
                                      description: A hypervisor's host and its BMC, which is read and never switched.
                                      properties:
                                        ipmi:
                                          description: A BMC that speaks IPMI 2.0 over the network.
                                          nullable: true
                                          properties:
                                            address:
                                              description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                              type: string
                                            cipherSuite:
                                              description: 17 or 3. Unless given, 17 is tried first.
                                              maximum: 255.0
                                              minimum: 0.0
                                              nullable: true
                                              type: integer
                                            passwordFile:
                                              description: The name of a file inside the coordinators' `--secrets-dir`.
                                              type: string
                                            privilege:
                                              description: "`operator` unless given, which is the least that may switch power."
                                              enum:
                                              - operator
                                              - administrator
                                              nullable: true
                                              type: string
                                            skipIdentityCheck:
                                              description: >-
                                                For a BMC that reports another UUID or serial than its machine does. Swapped
                                                addresses then go unnoticed.
                                              type: boolean
                                            timeout:
                                              nullable: true
                                              type: string
                                            username:
                                              description: One line of text.
                                              type: string
                                          required:
                                          - address
                                          - username
                                          - passwordFile
                                          type: object
                                        name:
                                          description: As its cluster calls it. A host that is in no cluster needs none.
                                          nullable: true
                                          type: string
                                        redfish:
                                          description: A BMC that speaks Redfish.
                                          nullable: true
                                          properties:
                                            caFile:
                                              description: The certificates to trust, in PEM, in place of the host's.
                                              nullable: true
                                              type: string
                                            fingerprint:
                                              description: Trust exactly this certificate, whatever its names and dates.
                                              nullable: true
                                              type: string
                                            insecureSkipVerify:
                                              description: "The last resort: anyone on the path can then read the password and forge a proof."
                                              type: boolean
                                            passwordFile:
                                              description: The name of a file inside the coordinators' `--secrets-dir`.
                                              type: string
                                            skipIdentityCheck:
                                              description: >-
                                                For a BMC that reports another UUID or serial than its machine does. Swapped
                                                addresses then go unnoticed.
                                              type: boolean
                                            system:
                                              description: The system's id or path. Needed where the BMC has several.
                                              nullable: true
                                              type: string
                                            timeout:
                                              nullable: true
                                              type: string
                                            url:
                                              description: An `https://` or `http://` URL.
                                              type: string
                                            username:
                                              description: One line of text.
                                              type: string
                                          required:
                                          - url
                                          - username
                                          - passwordFile
                                          type: object
                                      type: object
                                    type: array
                                  keyFile:
                                    description: The private key of that certificate, or of the SSH user.
                                    nullable: true
                                    type: string
                                  knownHostsFile:
                                    description: "For SSH: the host's key, as `ssh-keyscan` prints it."
                                    nullable: true
                                    type: string
                                  timeout:
                                    nullable: true
                                    type: string
                                  uri:
                                    description: >-
                                      Such as `qemu:///system`, `qemu+tls://HOST/system` or
                                      `qemu+ssh://USER@HOST/system`.
                                    type: string
                                  vm:
                                    description: The domain's name or UUID.
                                    type: string
                                required:
                                - uri
                                - vm
                                type: object
                              proxmox:
                                description: A QEMU virtual machine in Proxmox VE.
                                properties:
                                  caFile:
                                    description: The certificates to trust, in PEM, in place of the host's.
                                    nullable: true
                                    type: string
                                  fingerprint:
                                    description: Trust exactly this certificate, whatever its names and dates.
                                    nullable: true
                                    type: string
                                  hosts:
                                    description: The hosts' BMCs, which prove the VMs of a dead host.
                                    items:
                                      description: A hypervisor's host and its BMC, which is read and never switched.
                                      properties:
                                        ipmi:
                                          description: A BMC that speaks IPMI 2.0 over the network.
                                          nullable: true
                                          properties:
                                            address:
                                              description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                              type: string
                                            cipherSuite:
                                              description: 17 or 3. Unless given, 17 is tried first.
                                              maximum: 255.0
                                              minimum: 0.0
                                              nullable: true
                                              type: integer
                                            passwordFile:
                                              description: The name of a file inside the coordinators' `--secrets-dir`.
                                              type: string
                                            privilege:
                                              description: "`operator` unless given, which is the least that may switch power."
                                              enum:
                                              - operator
                                              - administrator
                                              nullable: true
                                              type: string
                                            skipIdentityCheck:
                                              description: >-
                                                For a BMC that reports another UUID or serial than its machine does. Swapped
                                                addresses then go unnoticed.
                                              type: boolean
                                            timeout:
                                              nullable: true
                                              type: string
                                            username:
                                              description: One line of text.
                                              type: string
                                          required:
                                          - address
                                          - username
                                          - passwordFile
                                          type: object
                                        name:
                                          description: As its cluster calls it. A host that is in no cluster needs none.
                                          nullable: true
                                          type: string
                                        redfish:
                                          description: A BMC that speaks Redfish.
                                          nullable: true
                                          properties:
                                            caFile:
                                              description: The certificates to trust, in PEM, in place of the host's.
                                              nullable: true
                                              type: string
                                            fingerprint:
                                              description: Trust exactly this certificate, whatever its names and dates.
                                              nullable: true
                                              type: string
                                            insecureSkipVerify:
                                              description: "The last resort: anyone on the path can then read the password and forge a proof."
                                              type: boolean
                                            passwordFile:
                                              description: The name of a file inside the coordinators' `--secrets-dir`.
                                              type: string
                                            skipIdentityCheck:
                                              description: >-
                                                For a BMC that reports another UUID or serial than its machine does. Swapped
                                                addresses then go unnoticed.
                                              type: boolean
                                            system:
                                              description: The system's id or path. Needed where the BMC has several.
                                              nullable: true
                                              type: string
                                            timeout:
                                              nullable: true
                                              type: string
                                            url:
                                              description: An `https://` or `http://` URL.
                                              type: string
                                            username:
                                              description: One line of text.
                                              type: string
                                          required:
                                          - url
                                          - username
                                          - passwordFile
                                          type: object
                                      type: object
                                    type: array
                                  insecureSkipVerify:
                                    description: "The last resort: anyone on the path can then read the token and forge a proof."
                                    type: boolean
                                  otherUrls:
                                    description: More hosts of the same cluster, for when that one is down.
                                    items:
                                      description: An `https://` or `http://` URL.
                                      type: string
                                    type: array
                                  timeout:
                                    nullable: true
                                    type: string
                                  tokenFile:
                                    description: The name of a file inside the coordinators' `--secrets-dir`.
                                    type: string
                                  tokenId:
                                    description: "`USER@REALM!NAME`."
                                    type: string
                                  url:
                                    description: Any host of the cluster, such as `https://pve1:8006`.
                                    type: string
                                  vm:
                                    description: The VM's id or name.
                                    type: string
                                required:
                                - url
                                - tokenId
                                - tokenFile
                                - vm
                                type: object
                              redfish:
                                description: A BMC that speaks Redfish.
                                properties:
                                  caFile:
                                    description: The certificates to trust, in PEM, in place of the host's.
                                    nullable: true
                                    type: string
                                  fingerprint:
                                    description: Trust exactly this certificate, whatever its names and dates.
                                    nullable: true
                                    type: string
                                  insecureSkipVerify:
                                    description: "The last resort: anyone on the path can then read the password and forge a proof."
                                    type: boolean
                                  passwordFile:
                                    description: The name of a file inside the coordinators' `--secrets-dir`.
                                    type: string
                                  skipIdentityCheck:
                                    description: >-
                                      For a BMC that reports another UUID or serial than its machine does. Swapped
                                      addresses then go unnoticed.
                                    type: boolean
                                  system:
                                    description: The system's id or path. Needed where the BMC has several.
                                    nullable: true
                                    type: string
                                  timeout:
                                    nullable: true
                                    type: string
                                  url:
                                    description: An `https://` or `http://` URL.
                                    type: string
                                  username:
                                    description: One line of text.
                                    type: string
                                required:
                                - url
                                - username
                                - passwordFile
                                type: object
                              snmp:
                                description: An outlet of a power strip, or a port of a PoE switch.
                                properties:
                                  address:
                                    description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 161 unless given."
                                    type: string
                                  authPasswordFile:
                                    description: The name of a file inside the coordinators' `--secrets-dir`.
                                    nullable: true
                                    type: string
                                  authProtocol:
                                    description: "`sha1` unless given."
                                    enum:
                                    - md5
                                    - sha1
                                    - sha224
                                    - sha256
                                    - sha384
                                    - sha512
                                    nullable: true
                                    type: string
                                  communityFile:
                                    description: "For SNMP v2c: the community that may write."
                                    nullable: true
                                    type: string
                                  custom:
                                    description: For any other device whose outlet is an integer to read and an integer to write.
                                    nullable: true
                                    properties:
                                      commandOid:
                                        description: "`stateOid` unless given."
                                        nullable: true
                                        type: string
                                      offCommand:
                                        description: "`offState` unless given."
                                        nullable: true
                                        type: integer
                                      offState:
                                        type: integer
                                      onCommand:
                                        description: "`onState` unless given."
                                        nullable: true
                                        type: integer
                                      onState:
                                        type: integer
                                      stateOid:
                                        description: The outlet's state, with its index.
                                        type: string
                                    required:
                                    - stateOid
                                    - onState
                                    - offState
                                    type: object
                                  model:
                                    description: Whose MIB it speaks. Give this and `outlet`, or else `custom`.
                                    enum:
                                    - apc
                                    - eaton
                                    - raritan
                                    - cyberpower
                                    - poe
                                    nullable: true
                                    type: string
                                  outlet:
                                    description: An outlet's number, or `UNIT.NUMBER` in a chain or stack.
                                    nullable: true
                                    type: string
                                  privacyPasswordFile:
                                    description: Unless given, messages are signed and not encrypted.
                                    nullable: true
                                    type: string
                                  privacyProtocol:
                                    description: "`aes128` unless given."
                                    enum:
                                    - aes128
                                    - aes192
                                    - aes256
                                    nullable: true
                                    type: string
                                  timeout:
                                    nullable: true
                                    type: string
                                  username:
                                    description: For SNMP v3.
                                    nullable: true
                                    type: string
                                required:
                                - address
                                type: object
                              vsphere:
                                description: A virtual machine in vCenter, or on a lone ESXi host.
                                properties:
                                  caFile:
                                    description: The certificates to trust, in PEM, in place of the host's.
                                    nullable: true
                                    type: string
                                  fingerprint:
                                    description: Trust exactly this certificate, whatever its names and dates.
                                    nullable: true
                                    type: string
                                  hosts:
                                    description: The hosts' BMCs, which prove the VMs of a dead host.
                                    items:
                                      description: A hypervisor's host and its BMC, which is read and never switched.
                                      properties:
                                        ipmi:
                                          description: A BMC that speaks IPMI 2.0 over the network.
                                          nullable: true
                                          properties:
                                            address:
                                              description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                              type: string
                                            cipherSuite:
                                              description: 17 or 3. Unless given, 17 is tried first.
                                              maximum: 255.0
                                              minimum: 0.0
                                              nullable: true
                                              type: integer
                                            passwordFile:
                                              description: The name of a file inside the coordinators' `--secrets-dir`.
                                              type: string
                                            privilege:
                                              description: "`operator` unless given, which is the least that may switch power."
                                              enum:
                                              - operator
                                              - administrator
                                              nullable: true
                                              type: string
                                            skipIdentityCheck:
                                              description: >-
                                                For a BMC that reports another UUID or serial than its machine does. Swapped
                                                addresses then go unnoticed.
                                              type: boolean
                                            timeout:
                                              nullable: true
                                              type: string
                                            username:
                                              description: One line of text.
                                              type: string
                                          required:
                                          - address
                                          - username
                                          - passwordFile
                                          type: object
                                        name:
                                          description: As its cluster calls it. A host that is in no cluster needs none.
                                          nullable: true
                                          type: string
                                        redfish:
                                          description: A BMC that speaks Redfish.
                                          nullable: true
                                          properties:
                                            caFile:
                                              description: The certificates to trust, in PEM, in place of the host's.
                                              nullable: true
                                              type: string
                                            fingerprint:
                                              description: Trust exactly this certificate, whatever its names and dates.
                                              nullable: true
                                              type: string
                                            insecureSkipVerify:
                                              description: "The last resort: anyone on the path can then read the password and forge a proof."
                                              type: boolean
                                            passwordFile:
                                              description: The name of a file inside the coordinators' `--secrets-dir`.
                                              type: string
                                            skipIdentityCheck:
                                              description: >-
                                                For a BMC that reports another UUID or serial than its machine does. Swapped
                                                addresses then go unnoticed.
                                              type: boolean
                                            system:
                                              description: The system's id or path. Needed where the BMC has several.
                                              nullable: true
                                              type: string
                                            timeout:
                                              nullable: true
                                              type: string
                                            url:
                                              description: An `https://` or `http://` URL.
                                              type: string
                                            username:
                                              description: One line of text.
                                              type: string
                                          required:
                                          - url
                                          - username
                                          - passwordFile
                                          type: object
                                      type: object
                                    type: array
                                  insecureSkipVerify:
                                    description: "The last resort: anyone on the path can then read the password and forge a proof."
                                    type: boolean
                                  passwordFile:
                                    description: The name of a file inside the coordinators' `--secrets-dir`.
                                    type: string
                                  timeout:
                                    nullable: true
                                    type: string
                                  url:
                                    description: An `https://` or `http://` URL.
                                    type: string
                                  username:
                                    description: One line of text.
                                    type: string
                                  vm:
                                    description: The VM's BIOS UUID or name. Taken from the Node's providerID unless given.
                                    nullable: true
                                    type: string
                                required:
                                - url
                                - username
                                - passwordFile
                                type: object
                            type: object
                          nullable: true
                          type: array
                        aws:
                          description: An EC2 instance.
                          nullable: true
                          properties:
                            credentialsFile:
                              description: >-
                                In the form of `~/.aws/credentials`. Unless given, the AWS SDK's usual sources
                                are used.
                              nullable: true
                              type: string
                            endpoint:
                              description: An `https://` or `http://` URL.
                              nullable: true
                              type: string
                            instanceId:
                              description: Taken from the Node's providerID unless given.
                              nullable: true
                              type: string
                            region:
                              description: The name of something in a cloud.
                              nullable: true
                              type: string
                            replaceBy:
                              description: "How `afterFence: replace` is done: `terminate` unless given."
                              enum:
                              - terminate
                              - markUnhealthy
                              nullable: true
                              type: string
                            timeout:
                              nullable: true
                              type: string
                          type: object
                        azure:
                          description: An Azure virtual machine, alone or in a scale set.
                          nullable: true
                          properties:
                            authorityHost:
                              description: Where tokens come from, in a sovereign cloud.
                              nullable: true
                              type: string
                            clientId:
                              description: The name of something in a cloud.
                              nullable: true
                              type: string
                            clientSecretFile:
                              description: "Unless given: the environment's client secret or workload identity, else the managed identity."
                              nullable: true
                              type: string
                            endpoint:
                              description: An `https://` or `http://` URL.
                              nullable: true
                              type: string
                            resourceGroup:
                              description: The name of something in a cloud.
                              nullable: true
                              type: string
                            scaleSet:
                              description: Only for a scale set with uniform orchestration.
                              nullable: true
                              type: string
                            subscriptionId:
                              description: The name of something in a cloud.
                              nullable: true
                              type: string
                            tenantId:
                              description: The name of something in a cloud.
                              nullable: true
                              type: string
                            timeout:
                              nullable: true
                              type: string
                            vm:
                              description: >-
                                The machine's name or, in `scaleSet`, its instance id. Taken from the Node's
                                providerID unless given.
                              nullable: true
                              type: string
                          type: object
                        gce:
                          description: A Google Compute Engine instance.
                          nullable: true
                          properties:
                            credentialsFile:
                              description: >-
                                A service account's key, in JSON. Unless given, Application Default Credentials
                                are used.
                              nullable: true
                              type: string
                            endpoint:
                              description: An `https://` or `http://` URL.
                              nullable: true
                              type: string
                            instance:
                              description: Taken from the Node's providerID unless given.
                              nullable: true
                              type: string
                            project:
                              description: The name of something in a cloud.
                              nullable: true
                              type: string
                            timeout:
                              nullable: true
                              type: string
                            zone:
                              description: The name of something in a cloud.
                              nullable: true
                              type: string
                          type: object
                        hetzner:
                          description: A server in Hetzner Cloud.
                          nullable: true
                          properties:
                            endpoint:
                              description: An `https://` or `http://` URL.
                              nullable: true
                              type: string
                            server:
                              description: The server's id. Taken from the Node's providerID unless given.
                              nullable: true
                              type: string
                            timeout:
                              nullable: true
                              type: string
                            tokenFile:
                              description: An API token of the server's project, which may read and write.
                              type: string
                          required:
                          - tokenFile
                          type: object
                        ipmi:
                          description: A BMC that speaks IPMI 2.0 over the network.
                          nullable: true
                          properties:
                            address:
                              description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                              type: string
                            cipherSuite:
                              description: 17 or 3. Unless given, 17 is tried first.
                              maximum: 255.0
                              minimum: 0.0
                              nullable: true
                              type: integer
                            passwordFile:
                              description: The name of a file inside the coordinators' `--secrets-dir`.
                              type: string
                            privilege:
                              description: "`operator` unless given, which is the least that may switch power."
                              enum:
                              - operator
                              - administrator
                              nullable: true
                              type: string
                            skipIdentityCheck:
                              description: >-
                                For a BMC that reports another UUID or serial than its machine does. Swapped
                                addresses then go unnoticed.
                              type: boolean
                            timeout:
                              nullable: true
                              type: string
                            username:
                              description: One line of text.
                              type: string
                          required:
                          - address
                          - username
                          - passwordFile
                          type: object
                        libvirt:
                          description: A domain of a libvirt daemon.
                          nullable: true
                          properties:
                            caFile:
                              description: "For TLS: the CA of the daemon's certificate, in PEM."
                              nullable: true
                              type: string
                            certificateFile:
                              description: "For TLS: Picket's own certificate, in PEM."
                              nullable: true
                              type: string
                            hosts:
                              description: The BMC of the one host, which proves its VMs when it is dead.
                              items:
                                description: A hypervisor's host and its BMC, which is read and never switched.
                                properties:
                                  ipmi:
                                    description: A BMC that speaks IPMI 2.0 over the network.
                                    nullable: true
                                    properties:
                                      address:
                                        description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                        type: string
                                      cipherSuite:
                                        description: 17 or 3. Unless given, 17 is tried first.
                                        maximum: 255.0
                                        minimum: 0.0
                                        nullable: true
                                        type: integer
                                      passwordFile:
                                        description: The name of a file inside the coordinators' `--secrets-dir`.
                                        type: string
                                      privilege:
                                        description: "`operator` unless given, which is the least that may switch power."
                                        enum:
                                        - operator
                                        - administrator
                                        nullable: true
                                        type: string
                                      skipIdentityCheck:
                                        description: >-
                                          For a BMC that reports another UUID or serial than its machine does. Swapped
                                          addresses then go unnoticed.
                                        type: boolean
                                      timeout:
                                        nullable: true
                                        type: string
                                      username:
                                        description: One line of text.
                                        type: string
                                    required:
                                    - address
                                    - username
                                    - passwordFile
                                    type: object
                                  name:
                                    description: As its cluster calls it. A host that is in no cluster needs none.
                                    nullable: true
                                    type: string
                                  redfish:
                                    description: A BMC that speaks Redfish.
                                    nullable: true
                                    properties:
                                      caFile:
                                        description: The certificates to trust, in PEM, in place of the host's.
                                        nullable: true
                                        type: string
                                      fingerprint:
                                        description: Trust exactly this certificate, whatever its names and dates.
                                        nullable: true
                                        type: string
                                      insecureSkipVerify:
                                        description: "The last resort: anyone on the path can then read the password and forge a proof."
                                        type: boolean
                                      passwordFile:
                                        description: The name of a file inside the coordinators' `--secrets-dir`.
                                        type: string
                                      skipIdentityCheck:
                                        description: >-
                                          For a BMC that reports another UUID or serial than its machine does. Swapped
                                          addresses then go unnoticed.
                                        type: boolean
                                      system:
                                        description: The system's id or path. Needed where the BMC has several.
                                        nullable: true
                                        type: string
                                      timeout:
                                        nullable: true
                                        type: string
                                      url:
                                        description: An `https://` or `http://` URL.
                                        type: string
                                      username:
                                        description: One line of text.
                                        type: string
                                    required:
                                    - url
                                    - username
                                    - passwordFile
                                    type: object
                                type: object
                              type: array
                            keyFile:
                              description: The private key of that certificate, or of the SSH user.
                              nullable: true
                              type: string
                            knownHostsFile:
                              description: "For SSH: the host's key, as `ssh-keyscan` prints it."
                              nullable: true
                              type: string
                            timeout:
                              nullable: true
                              type: string
                            uri:
                              description: >-
                                Such as `qemu:///system`, `qemu+tls://HOST/system` or
                                `qemu+ssh://USER@HOST/system`.
                              type: string
                            vm:
                              description: The domain's name or UUID.
                              type: string
                          required:
                          - uri
                          - vm
                          type: object
                        proxmox:
                          description: A QEMU virtual machine in Proxmox VE.
                          nullable: true
                          properties:
                            caFile:
                              description: The certificates to trust, in PEM, in place of the host's.
                              nullable: true
                              type: string
                            fingerprint:
                              description: Trust exactly this certificate, whatever its names and dates.
                              nullable: true
                              type: string
                            hosts:
                              description: The hosts' BMCs, which prove the VMs of a dead host.
                              items:
                                description: A hypervisor's host and its BMC, which is read and never switched.
                                properties:
                                  ipmi:
                                    description: A BMC that speaks IPMI 2.0 over the network.
                                    nullable: true
                                    properties:
                                      address:
                                        description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                        type: string
                                      cipherSuite:
                                        description: 17 or 3. Unless given, 17 is tried first.
                                        maximum: 255.0
                                        minimum: 0.0
                                        nullable: true
                                        type: integer
                                      passwordFile:
                                        description: The name of a file inside the coordinators' `--secrets-dir`.
                                        type: string
                                      privilege:
                                        description: "`operator` unless given, which is the least that may switch power."
                                        enum:
                                        - operator
                                        - administrator
                                        nullable: true
                                        type: string
                                      skipIdentityCheck:
                                        description: >-
                                          For a BMC that reports another UUID or serial than its machine does. Swapped
                                          addresses then go unnoticed.
                                        type: boolean
                                      timeout:
                                        nullable: true
                                        type: string
                                      username:
                                        description: One line of text.
                                        type: string
                                    required:
                                    - address
                                    - username
                                    - passwordFile
                                    type: object
                                  name:
                                    description: As its cluster calls it. A host that is in no cluster needs none.
                                    nullable: true
                                    type: string
                                  redfish:
                                    description: A BMC that speaks Redfish.
                                    nullable: true
                                    properties:
                                      caFile:
                                        description: The certificates to trust, in PEM, in place of the host's.
                                        nullable: true
                                        type: string
                                      fingerprint:
                                        description: Trust exactly this certificate, whatever its names and dates.
                                        nullable: true
                                        type: string
                                      insecureSkipVerify:
                                        description: "The last resort: anyone on the path can then read the password and forge a proof."
                                        type: boolean
                                      passwordFile:
                                        description: The name of a file inside the coordinators' `--secrets-dir`.
                                        type: string
                                      skipIdentityCheck:
                                        description: >-
                                          For a BMC that reports another UUID or serial than its machine does. Swapped
                                          addresses then go unnoticed.
                                        type: boolean
                                      system:
                                        description: The system's id or path. Needed where the BMC has several.
                                        nullable: true
                                        type: string
                                      timeout:
                                        nullable: true
                                        type: string
                                      url:
                                        description: An `https://` or `http://` URL.
                                        type: string
                                      username:
                                        description: One line of text.
                                        type: string
                                    required:
                                    - url
                                    - username
                                    - passwordFile
                                    type: object
                                type: object
                              type: array
                            insecureSkipVerify:
                              description: "The last resort: anyone on the path can then read the token and forge a proof."
                              type: boolean
                            otherUrls:
                              description: More hosts of the same cluster, for when that one is down.
                              items:
                                description: An `https://` or `http://` URL.
                                type: string
                              type: array
                            timeout:
                              nullable: true
                              type: string
                            tokenFile:
                              description: The name of a file inside the coordinators' `--secrets-dir`.
                              type: string
                            tokenId:
                              description: "`USER@REALM!NAME`."
                              type: string
                            url:
                              description: Any host of the cluster, such as `https://pve1:8006`.
                              type: string
                            vm:
                              description: The VM's id or name.
                              type: string
                          required:
                          - url
                          - tokenId
                          - tokenFile
                          - vm
                          type: object
                        redfish:
                          description: A BMC that speaks Redfish.
                          nullable: true
                          properties:
                            caFile:
                              description: The certificates to trust, in PEM, in place of the host's.
                              nullable: true
                              type: string
                            fingerprint:
                              description: Trust exactly this certificate, whatever its names and dates.
                              nullable: true
                              type: string
                            insecureSkipVerify:
                              description: "The last resort: anyone on the path can then read the password and forge a proof."
                              type: boolean
                            passwordFile:
                              description: The name of a file inside the coordinators' `--secrets-dir`.
                              type: string
                            skipIdentityCheck:
                              description: >-
                                For a BMC that reports another UUID or serial than its machine does. Swapped
                                addresses then go unnoticed.
                              type: boolean
                            system:
                              description: The system's id or path. Needed where the BMC has several.
                              nullable: true
                              type: string
                            timeout:
                              nullable: true
                              type: string
                            url:
                              description: An `https://` or `http://` URL.
                              type: string
                            username:
                              description: One line of text.
                              type: string
                          required:
                          - url
                          - username
                          - passwordFile
                          type: object
                        snmp:
                          description: An outlet of a power strip, or a port of a PoE switch.
                          nullable: true
                          properties:
                            address:
                              description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 161 unless given."
                              type: string
                            authPasswordFile:
                              description: The name of a file inside the coordinators' `--secrets-dir`.
                              nullable: true
                              type: string
                            authProtocol:
                              description: "`sha1` unless given."
                              enum:
                              - md5
                              - sha1
                              - sha224
                              - sha256
                              - sha384
                              - sha512
                              nullable: true
                              type: string
                            communityFile:
                              description: "For SNMP v2c: the community that may write."
                              nullable: true
                              type: string
                            custom:
                              description: For any other device whose outlet is an integer to read and an integer to write.
                              nullable: true
                              properties:
                                commandOid:
                                  description: "`stateOid` unless given."
                                  nullable: true
                                  type: string
                                offCommand:
                                  description: "`offState` unless given."
                                  nullable: true
                                  type: integer
                                offState:
                                  type: integer
                                onCommand:
                                  description: "`onState` unless given."
                                  nullable: true
                                  type: integer
                                onState:
                                  type: integer
                                stateOid:
                                  description: The outlet's state, with its index.
                                  type: string
                              required:
                              - stateOid
                              - onState
                              - offState
                              type: object
                            model:
                              description: Whose MIB it speaks. Give this and `outlet`, or else `custom`.
                              enum:
                              - apc
                              - eaton
                              - raritan
                              - cyberpower
                              - poe
                              nullable: true
                              type: string
                            outlet:
                              description: An outlet's number, or `UNIT.NUMBER` in a chain or stack.
                              nullable: true
                              type: string
                            privacyPasswordFile:
                              description: Unless given, messages are signed and not encrypted.
                              nullable: true
                              type: string
                            privacyProtocol:
                              description: "`aes128` unless given."
                              enum:
                              - aes128
                              - aes192
                              - aes256
                              nullable: true
                              type: string
                            timeout:
                              nullable: true
                              type: string
                            username:
                              description: For SNMP v3.
                              nullable: true
                              type: string
                          required:
                          - address
                          type: object
                        timeout:
                          description: For the whole level. Unless given, it is the longest of its devices' timeouts.
                          nullable: true
                          type: string
                        vsphere:
                          description: A virtual machine in vCenter, or on a lone ESXi host.
                          nullable: true
                          properties:
                            caFile:
                              description: The certificates to trust, in PEM, in place of the host's.
                              nullable: true
                              type: string
                            fingerprint:
                              description: Trust exactly this certificate, whatever its names and dates.
                              nullable: true
                              type: string
                            hosts:
                              description: The hosts' BMCs, which prove the VMs of a dead host.
                              items:
                                description: A hypervisor's host and its BMC, which is read and never switched.
                                properties:
                                  ipmi:
                                    description: A BMC that speaks IPMI 2.0 over the network.
                                    nullable: true
                                    properties:
                                      address:
                                        description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                        type: string
                                      cipherSuite:
                                        description: 17 or 3. Unless given, 17 is tried first.
                                        maximum: 255.0
                                        minimum: 0.0
                                        nullable: true
                                        type: integer
                                      passwordFile:
                                        description: The name of a file inside the coordinators' `--secrets-dir`.
                                        type: string
                                      privilege:
                                        description: "`operator` unless given, which is the least that may switch power."
                                        enum:
                                        - operator
                                        - administrator
                                        nullable: true
                                        type: string
                                      skipIdentityCheck:
                                        description: >-
                                          For a BMC that reports another UUID or serial than its machine does. Swapped
                                          addresses then go unnoticed.
                                        type: boolean
                                      timeout:
                                        nullable: true
                                        type: string
                                      username:
                                        description: One line of text.
                                        type: string
                                    required:
                                    - address
                                    - username
                                    - passwordFile
                                    type: object
                                  name:
                                    description: As its cluster calls it. A host that is in no cluster needs none.
                                    nullable: true
                                    type: string
                                  redfish:
                                    description: A BMC that speaks Redfish.
                                    nullable: true
                                    properties:
                                      caFile:
                                        description: The certificates to trust, in PEM, in place of the host's.
                                        nullable: true
                                        type: string
                                      fingerprint:
                                        description: Trust exactly this certificate, whatever its names and dates.
                                        nullable: true
                                        type: string
                                      insecureSkipVerify:
                                        description: "The last resort: anyone on the path can then read the password and forge a proof."
                                        type: boolean
                                      passwordFile:
                                        description: The name of a file inside the coordinators' `--secrets-dir`.
                                        type: string
                                      skipIdentityCheck:
                                        description: >-
                                          For a BMC that reports another UUID or serial than its machine does. Swapped
                                          addresses then go unnoticed.
                                        type: boolean
                                      system:
                                        description: The system's id or path. Needed where the BMC has several.
                                        nullable: true
                                        type: string
                                      timeout:
                                        nullable: true
                                        type: string
                                      url:
                                        description: An `https://` or `http://` URL.
                                        type: string
                                      username:
                                        description: One line of text.
                                        type: string
                                    required:
                                    - url
                                    - username
                                    - passwordFile
                                    type: object
                                type: object
                              type: array
                            insecureSkipVerify:
                              description: "The last resort: anyone on the path can then read the password and forge a proof."
                              type: boolean
                            passwordFile:
                              description: The name of a file inside the coordinators' `--secrets-dir`.
                              type: string
                            timeout:
                              nullable: true
                              type: string
                            url:
                              description: An `https://` or `http://` URL.
                              type: string
                            username:
                              description: One line of text.
                              type: string
                            vm:
                              description: The VM's BIOS UUID or name. Taken from the Node's providerID unless given.
                              nullable: true
                              type: string
                          required:
                          - url
                          - username
                          - passwordFile
                          type: object
                      type: object
                    nullable: true
                    type: array
                  lease:
                    description: How long a promise lasts. Unless given, 10m with a power device and 60s without.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                  release:
                    description: How its pods are freed. `taint` unless given.
                    enum:
                    - taint
                    - deleteNode
                    - none
                    nullable: true
                    type: string
                  strict:
                    description: >-
                      Release pods only on sound evidence. True unless given. False also accepts the
                      Node's boot id.
                    nullable: true
                    type: boolean
                  watchdog:
                    description: When the agent pets the watchdog. `auto` unless given.
                    enum:
                    - auto
                    - lease
                    - hang
                    - "off"
                    nullable: true
                    type: string
                  zone:
                    description: Its failure domain. Witnesses are spread over zones.
                    nullable: true
                    type: string
                type: object
              guards:
                nullable: true
                properties:
                  maxConcurrent:
                    description: How many driver calls may run at once. 8 unless given.
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxPerHour:
                    description: >-
                      A node that is condemned more often than this in an hour is left off. 3 unless
                      given.
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxUnhealthy:
                    description: >-
                      Hold while more nodes than this look failed at once. One is always allowed. 50%
                      unless given.
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]+ *%?$
                    x-kubernetes-int-or-string: true
                type: object
              nodes:
                additionalProperties:
                  nullable: true
                  properties:
                    afterFence:
                      description: What happens to a machine that Picket switched off. `reboot` unless given.
                      enum:
                      - reboot
                      - stayOff
                      - replace
                      nullable: true
                      type: string
                    checks:
                      nullable: true
                      properties:
                        command:
                          description: The name of a program in the agent's --checks-dir.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        disk:
                          description: A folder to write in.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        interval:
                          description: How often the checks run. 5s unless given.
                          nullable: true
                          pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                          type: string
                        kubelet:
                          description: The kubelet's health URL, or true for the usual one.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        nodeReady:
                          description: Whether a NotReady Node counts. True unless given.
                          nullable: true
                          type: boolean
                        runtime:
                          description: The container runtime's CRI socket, or true for containerd's.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        timeout:
                          description: How long one check may take. 5s unless given.
                          nullable: true
                          pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                          type: string
                      type: object
                    controlPlane:
                      description: Taken from the Node's label unless given.
                      nullable: true
                      type: boolean
                    fence:
                      description: Levels, tried in order. The list replaces an inherited one whole.
                      items:
                        description: One way to switch a node off. Every device in it must read off.
                        properties:
                          agent:
                            description: A ClusterLabs fence agent.
                            nullable: true
                            properties:
                              name:
                                description: A program in the coordinators' `--agents-dir` whose name starts with `fence_`.
                                type: string
                              options:
                                additionalProperties:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                description: An empty value sets a flag.
                                type: object
                              secretOptions:
                                additionalProperties:
                                  description: The name of a file inside the coordinators' `--secrets-dir`.
                                  type: string
                                description: Options whose values are read from files.
                                type: object
                              timeout:
                                nullable: true
                                type: string
                            required:
                            - name
                            type: object
                          all:
                            description: Devices that must be off together, such as the outlets of two power supplies.
                            items:
                              properties:
                                agent:
                                  description: A ClusterLabs fence agent.
                                  properties:
                                    name:
                                      description: A program in the coordinators' `--agents-dir` whose name starts with `fence_`.
                                      type: string
                                    options:
                                      additionalProperties:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                      description: An empty value sets a flag.
                                      type: object
                                    secretOptions:
                                      additionalProperties:
                                        description: The name of a file inside the coordinators' `--secrets-dir`.
                                        type: string
                                      description: Options whose values are read from files.
                                      type: object
                                    timeout:
                                      nullable: true
                                      type: string
                                  required:
                                  - name
                                  type: object
                                aws:
                                  description: An EC2 instance.
                                  properties:
                                    credentialsFile:
                                      description: >-
                                        In the form of `~/.aws/credentials`. Unless given, the AWS SDK's usual sources
                                        are used.
                                      nullable: true
                                      type: string
                                    endpoint:
                                      description: An `https://` or `http://` URL.
                                      nullable: true
                                      type: string
                                    instanceId:
                                      description: Taken from the Node's providerID unless given.
                                      nullable: true
                                      type: string
                                    region:
                                      description: The name of something in a cloud.
                                      nullable: true
                                      type: string
                                    replaceBy:
                                      description: "How `afterFence: replace` is done: `terminate` unless given."
                                      enum:
                                      - terminate
                                      - markUnhealthy
                                      nullable: true
                                      type: string
                                    timeout:
                                      nullable: true
                                      type: string
                                  type: object
                                azure:
                                  description: An Azure virtual machine, alone or in a scale set.
                                  properties:
                                    authorityHost:
                                      description: Where tokens come from, in a sovereign cloud.
                                      nullable: true
                                      type: string
                                    clientId:
                                      description: The name of something in a cloud.
                                      nullable: true
                                      type: string
                                    clientSecretFile:
                                      description: "Unless given: the environment's client secret or workload identity, else the managed identity."
                                      nullable: true
                                      type: string
                                    endpoint:
                                      description: An `https://` or `http://` URL.
                                      nullable: true
                                      type: string
                                    resourceGroup:
                                      description: The name of something in a cloud.
                                      nullable: true
                                      type: string
                                    scaleSet:
                                      description: Only for a scale set with uniform orchestration.
                                      nullable: true
                                      type: string
                                    subscriptionId:
                                      description: The name of something in a cloud.
                                      nullable: true
                                      type: string
                                    tenantId:
                                      description: The name of something in a cloud.
                                      nullable: true
                                      type: string
                                    timeout:
                                      nullable: true
                                      type: string
                                    vm:
                                      description: >-
                                        The machine's name or, in `scaleSet`, its instance id. Taken from the Node's
                                        providerID unless given.
                                      nullable: true
                                      type: string
                                  type: object
                                gce:
                                  description: A Google Compute Engine instance.
                                  properties:
                                    credentialsFile:
                                      description: >-
                                        A service account's key, in JSON. Unless given, Application Default Credentials
                                        are used.
                                      nullable: true
                                      type: string
                                    endpoint:
                                      description: An `https://` or `http://` URL.
                                      nullable: true
                                      type: string
                                    instance:
                                      description: Taken from the Node's providerID unless given.
                                      nullable: true
                                      type: string
                                    project:
                                      description: The name of something in a cloud.
                                      nullable: true
                                      type: string
                                    timeout:
                                      nullable: true
                                      type: string
                                    zone:
                                      description: The name of something in a cloud.
                                      nullable: true
                                      type: string
                                  type: object
                                hetzner:
                                  description: A server in Hetzner Cloud.
                                  properties:
                                    endpoint:
                                      description: An `https://` or `http://` URL.
                                      nullable: true
                                      type: string
                                    server:
                                      description: The server's id. Taken from the Node's providerID unless given.
                                      nullable: true
                                      type: string
                                    timeout:
                                      nullable: true
                                      type: string
                                    tokenFile:
                                      description: An API token of the server's project, which may read and write.
                                      type: string
                                  required:
                                  - tokenFile
                                  type: object
                                ipmi:
                                  description: A BMC that speaks IPMI 2.0 over the network.
                                  properties:
                                    address:
                                      description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                      type: string
                                    cipherSuite:
                                      description: 17 or 3. Unless given, 17 is tried first.
                                      maximum: 255.0
                                      minimum: 0.0
                                      nullable: true
                                      type: integer
                                    passwordFile:
                                      description: The name of a file inside the coordinators' `--secrets-dir`.
                                      type: string
                                    privilege:
                                      description: "`operator` unless given, which is the least that may switch power."
                                      enum:
                                      - operator
                                      - administrator
                                      nullable: true
                                      type: string
                                    skipIdentityCheck:
                                      description: >-
                                        For a BMC that reports another UUID or serial than its machine does. Swapped
                                        addresses then go unnoticed.
                                      type: boolean
                                    timeout:
                                      nullable: true
                                      type: string
                                    username:
                                      description: One line of text.
                                      type: string
                                  required:
                                  - address
                                  - username
                                  - passwordFile
                                  type: object
                                libvirt:
                                  description: A domain of a libvirt daemon.
                                  properties:
                                    caFile:
                                      description: "For TLS: the CA of the daemon's certificate, in PEM."
                                      nullable: true
                                      type: string
                                    certificateFile:
                                      description: "For TLS: Picket's own certificate, in PEM."
                                      nullable: true
                                      type: string
                                    hosts:
                                      description: The BMC of the one host, which proves its VMs when it is dead.
                                      items:
                                        description: A hypervisor's host and its BMC, which is read and never switched.
                                        properties:
                                          ipmi:
                                            description: A BMC that speaks IPMI 2.0 over the network.
                                            nullable: true
                                            properties:
                                              address:
                                                description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                                type: string
                                              cipherSuite:
                                                description: 17 or 3. Unless given, 17 is tried first.
                                                maximum: 255.0
                                                minimum: 0.0
                                                nullable: true
                                                type: integer
                                              passwordFile:
                                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                                type: string
                                              privilege:
                                                description: "`operator` unless given, which is the least that may switch power."
                                                enum:
                                                - operator
                                                - administrator
                                                nullable: true
                                                type: string
                                              skipIdentityCheck:
                                                description: >-
                                                  For a BMC that reports another UUID or serial than its machine does. Swapped
                                                  addresses then go unnoticed.
                                                type: boolean
                                              timeout:
                                                nullable: true
                                                type: string
                                              username:
                                                description: One line of text.
                                                type: string
                                            required:
                                            - address
                                            - username
                                            - passwordFile
                                            type: object
                                          name:
                                            description: As its cluster calls it. A host that is in no cluster needs none.
                                            nullable: true
                                            type: string
                                          redfish:
                                            description: A BMC that speaks Redfish.
                                            nullable: true
                                            properties:
                                              caFile:
                                                description: The certificates to trust, in PEM, in place of the host's.
                                                nullable: true
                                                type: string
                                              fingerprint:
                                                description: Trust exactly this certificate, whatever its names and dates.
                                                nullable: true
                                                type: string
                                              insecureSkipVerify:
                                                description: "The last resort: anyone on the path can then read the password and forge a proof."
                                                type: boolean
                                              passwordFile:
                                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                                type: string
                                              skipIdentityCheck:
                                                description: >-
                                                  For a BMC that reports another UUID or serial than its machine does. Swapped
                                                  addresses then go unnoticed.
                                                type: boolean
                                              system:
                                                description: The system's id or path. Needed where the BMC has several.
                                                nullable: true
                                                type: string
                                              timeout:
                                                nullable: true
                                                type: string
                                              url:
                                                description: An `https://` or `http://` URL.
                                                type: string
                                              username:
                                                description: One line of text.
                                                type: string
                                            required:
                                            - url
                                            - username
                                            - passwordFile
                                            type: object
                                        type: object
                                      type: array
                                    keyFile:
                                      description: The private key of that certificate, or of the SSH user.
                                      nullable: true
                                      type: string
                                    knownHostsFile:
                                      description: "For SSH: the host's key, as `ssh-keyscan` prints it."
                                      nullable: true
                                      type: string
                                    timeout:
                                      nullable: true
                                      type: string
                                    uri:
                                      description: >-
                                        Such as `qemu:///system`, `qemu+tls://HOST/system` or
                                        `qemu+ssh://USER@HOST/system`.
                                      type: string
                                    vm:
                                      description: The domain's name or UUID.
                                      type: string
                                  required:
                                  - uri
                                  - vm
                                  type: object
                                proxmox:
                                  description: A QEMU virtual machine in Proxmox VE.
                                  properties:
                                    caFile:
                                      description: The certificates to trust, in PEM, in place of the host's.
                                      nullable: true
                                      type: string
                                    fingerprint:
                                      description: Trust exactly this certificate, whatever its names and dates.
                                      nullable: true
                                      type: string
                                    hosts:
                                      description: The hosts' BMCs, which prove the VMs of a dead host.
                                      items:
                                        description: A hypervisor's host and its BMC, which is read and never switched.
                                        properties:
                                          ipmi:
                                            description: A BMC that speaks IPMI 2.0 over the network.
                                            nullable: true
                                            properties:
                                              address:
                                                description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                                type: string
                                              cipherSuite:
                                                description: 17 or 3. Unless given, 17 is tried first.
                                                maximum: 255.0
                                                minimum: 0.0
                                                nullable: true
                                                type: integer
                                              passwordFile:
                                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                                type: string
                                              privilege:
                                                description: "`operator` unless given, which is the least that may switch power."
                                                enum:
                                                - operator
                                                - administrator
                                                nullable: true
                                                type: string
                                              skipIdentityCheck:
                                                description: >-
                                                  For a BMC that reports another UUID or serial than its machine does. Swapped
                                                  addresses then go unnoticed.
                                                type: boolean
                                              timeout:
                                                nullable: true
                                                type: string
                                              username:
                                                description: One line of text.
                                                type: string
                                            required:
                                            - address
                                            - username
                                            - passwordFile
                                            type: object
                                          name:
                                            description: As its cluster calls it. A host that is in no cluster needs none.
                                            nullable: true
                                            type: string
                                          redfish:
                                            description: A BMC that speaks Redfish.
                                            nullable: true
                                            properties:
                                              caFile:
                                                description: The certificates to trust, in PEM, in place of the host's.
                                                nullable: true
                                                type: string
                                              fingerprint:
                                                description: Trust exactly this certificate, whatever its names and dates.
                                                nullable: true
                                                type: string
                                              insecureSkipVerify:
                                                description: "The last resort: anyone on the path can then read the password and forge a proof."
                                                type: boolean
                                              passwordFile:
                                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                                type: string
                                              skipIdentityCheck:
                                                description: >-
                                                  For a BMC that reports another UUID or serial than its machine does. Swapped
                                                  addresses then go unnoticed.
                                                type: boolean
                                              system:
                                                description: The system's id or path. Needed where the BMC has several.
                                                nullable: true
                                                type: string
                                              timeout:
                                                nullable: true
                                                type: string
                                              url:
                                                description: An `https://` or `http://` URL.
                                                type: string
                                              username:
                                                description: One line of text.
                                                type: string
                                            required:
                                            - url
                                            - username
                                            - passwordFile
                                            type: object
                                        type: object
                                      type: array
                                    insecureSkipVerify:
                                      description: "The last resort: anyone on the path can then read the token and forge a proof."
                                      type: boolean
                                    otherUrls:
                                      description: More hosts of the same cluster, for when that one is down.
                                      items:
                                        description: An `https://` or `http://` URL.
                                        type: string
                                      type: array
                                    timeout:
                                      nullable: true
                                      type: string
                                    tokenFile:
                                      description: The name of a file inside the coordinators' `--secrets-dir`.
                                      type: string
                                    tokenId:
                                      description: "`USER@REALM!NAME`."
                                      type: string
                                    url:
                                      description: Any host of the cluster, such as `https://pve1:8006`.
                                      type: string
                                    vm:
                                      description: The VM's id or name.
                                      type: string
                                  required:
                                  - url
                                  - tokenId
                                  - tokenFile
                                  - vm
                                  type: object
                                redfish:
                                  description: A BMC that speaks Redfish.
                                  properties:
                                    caFile:
                                      description: The certificates to trust, in PEM, in place of the host's.
                                      nullable: true
                                      type: string
                                    fingerprint:
                                      description: Trust exactly this certificate, whatever its names and dates.
                                      nullable: true
                                      type: string
                                    insecureSkipVerify:
                                      description: "The last resort: anyone on the path can then read the password and forge a proof."
                                      type: boolean
                                    passwordFile:
                                      description: The name of a file inside the coordinators' `--secrets-dir`.
                                      type: string
                                    skipIdentityCheck:
                                      description: >-
                                        For a BMC that reports another UUID or serial than its machine does. Swapped
                                        addresses then go unnoticed.
                                      type: boolean
                                    system:
                                      description: The system's id or path. Needed where the BMC has several.
                                      nullable: true
                                      type: string
                                    timeout:
                                      nullable: true
                                      type: string
                                    url:
                                      description: An `https://` or `http://` URL.
                                      type: string
                                    username:
                                      description: One line of text.
                                      type: string
                                  required:
                                  - url
                                  - username
                                  - passwordFile
                                  type: object
                                snmp:
                                  description: An outlet of a power strip, or a port of a PoE switch.
                                  properties:
                                    address:
                                      description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 161 unless given."
                                      type: string
                                    authPasswordFile:
                                      description: The name of a file inside the coordinators' `--secrets-dir`.
                                      nullable: true
                                      type: string
                                    authProtocol:
                                      description: "`sha1` unless given."
                                      enum:
                                      - md5
                                      - sha1
                                      - sha224
                                      - sha256
                                      - sha384
                                      - sha512
                                      nullable: true
                                      type: string
                                    communityFile:
                                      description: "For SNMP v2c: the community that may write."
                                      nullable: true
                                      type: string
                                    custom:
                                      description: For any other device whose outlet is an integer to read and an integer to write.
                                      nullable: true
                                      properties:
                                        commandOid:
                                          description: "`stateOid` unless given."
                                          nullable: true
                                          type: string
                                        offCommand:
                                          description: "`offState` unless given."
                                          nullable: true
                                          type: integer
                                        offState:
                                          type: integer
                                        onCommand:
                                          description: "`onState` unless given."
                                          nullable: true
                                          type: integer
                                        onState:
                                          type: integer
                                        stateOid:
                                          description: The outlet's state, with its index.
                                          type: string
                                      required:
                                      - stateOid
                                      - onState
                                      - offState
                                      type: object
                                    model:
                                      description: Whose MIB it speaks. Give this and `outlet`, or else `custom`.
                                      enum:
                                      - apc
                                      - eaton
                                      - raritan
                                      - cyberpower
                                      - poe
                                      nullable: true
                                      type: string
                                    outlet:
                                      description: An outlet's number, or `UNIT.NUMBER` in a chain or stack.
                                      nullable: true
                                      type: string
                                    privacyPasswordFile:
                                      description: Unless given, messages are signed and not encrypted.
                                      nullable: true
                                      type: string
                                    privacyProtocol:
                                      description: "`aes128` unless given."
                                      enum:
                                      - aes128
                                      - aes192
                                      - aes256
                                      nullable: true
                                      type: string
                                    timeout:
                                      nullable: true
                                      type: string
                                    username:
                                      description: For SNMP v3.
                                      nullable: true
                                      type: string
                                  required:
                                  - address
                                  type: object
                                vsphere:
                                  description: A virtual machine in vCenter, or on a lone ESXi host.
                                  properties:
                                    caFile:
                                      description: The certificates to trust, in PEM, in place of the host's.
                                      nullable: true
                                      type: string
                                    fingerprint:
                                      description: Trust exactly this certificate, whatever its names and dates.
                                      nullable: true
                                      type: string
                                    hosts:
                                      description: The hosts' BMCs, which prove the VMs of a dead host.
                                      items:
                                        description: A hypervisor's host and its BMC, which is read and never switched.
                                        properties:
                                          ipmi:
                                            description: A BMC that speaks IPMI 2.0 over the network.
                                            nullable: true
                                            properties:
                                              address:
                                                description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                                type: string
                                              cipherSuite:
                                                description: 17 or 3. Unless given, 17 is tried first.
                                                maximum: 255.0
                                                minimum: 0.0
                                                nullable: true
                                                type: integer
                                              passwordFile:
                                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                                type: string
                                              privilege:
                                                description: "`operator` unless given, which is the least that may switch power."
                                                enum:
                                                - operator
                                                - administrator
                                                nullable: true
                                                type: string
                                              skipIdentityCheck:
                                                description: >-
                                                  For a BMC that reports another UUID or serial than its machine does. Swapped
                                                  addresses then go unnoticed.
                                                type: boolean
                                              timeout:
                                                nullable: true
                                                type: string
                                              username:
                                                description: One line of text.
                                                type: string
                                            required:
                                            - address
                                            - username
                                            - passwordFile
                                            type: object
                                          name:
                                            description: As its cluster calls it. A host that is in no cluster needs none.
                                            nullable: true
                                            type: string
                                          redfish:
                                            description: A BMC that speaks Redfish.
                                            nullable: true
                                            properties:
                                              caFile:
                                                description: The certificates to trust, in PEM, in place of the host's.
                                                nullable: true
                                                type: string
                                              fingerprint:
                                                description: Trust exactly this certificate, whatever its names and dates.
                                                nullable: true
                                                type: string
                                              insecureSkipVerify:
                                                description: "The last resort: anyone on the path can then read the password and forge a proof."
                                                type: boolean
                                              passwordFile:
                                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                                type: string
                                              skipIdentityCheck:
                                                description: >-
                                                  For a BMC that reports another UUID or serial than its machine does. Swapped
                                                  addresses then go unnoticed.
                                                type: boolean
                                              system:
                                                description: The system's id or path. Needed where the BMC has several.
                                                nullable: true
                                                type: string
                                              timeout:
                                                nullable: true
                                                type: string
                                              url:
                                                description: An `https://` or `http://` URL.
                                                type: string
                                              username:
                                                description: One line of text.
                                                type: string
                                            required:
                                            - url
                                            - username
                                            - passwordFile
                                            type: object
                                        type: object
                                      type: array
                                    insecureSkipVerify:
                                      description: "The last resort: anyone on the path can then read the password and forge a proof."
                                      type: boolean
                                    passwordFile:
                                      description: The name of a file inside the coordinators' `--secrets-dir`.
                                      type: string
                                    timeout:
                                      nullable: true
                                      type: string
                                    url:
                                      description: An `https://` or `http://` URL.
                                      type: string
                                    username:
                                      description: One line of text.
                                      type: string
                                    vm:
                                      description: The VM's BIOS UUID or name. Taken from the Node's providerID unless given.
                                      nullable: true
                                      type: string
                                  required:
                                  - url
                                  - username
                                  - passwordFile
                                  type: object
                              type: object
                            nullable: true
                            type: array
                          aws:
                            description: An EC2 instance.
                            nullable: true
                            properties:
                              credentialsFile:
                                description: >-
                                  In the form of `~/.aws/credentials`. Unless given, the AWS SDK's usual sources
                                  are used.
                                nullable: true
                                type: string
                              endpoint:
                                description: An `https://` or `http://` URL.
                                nullable: true
                                type: string
                              instanceId:
                                description: Taken from the Node's providerID unless given.
                                nullable: true
                                type: string
                              region:
                                description: The name of something in a cloud.
                                nullable: true
                                type: string
                              replaceBy:
                                description: "How `afterFence: replace` is done: `terminate` unless given."
                                enum:
                                - terminate
                                - markUnhealthy
                                nullable: true
                                type: string
                              timeout:
                                nullable: true
                                type: string
                            type: object
                          azure:
                            description: An Azure virtual machine, alone or in a scale set.
                            nullable: true
                            properties:
                              authorityHost:
                                description: Where tokens come from, in a sovereign cloud.
                                nullable: true
                                type: string
                              clientId:
                                description: The name of something in a cloud.
                                nullable: true
                                type: string
                              clientSecretFile:
                                description: "Unless given: the environment's client secret or workload identity, else the managed identity."
                                nullable: true
                                type: string
                              endpoint:
                                description: An `https://` or `http://` URL.
                                nullable: true
                                type: string
                              resourceGroup:
                                description: The name of something in a cloud.
                                nullable: true
                                type: string
                              scaleSet:
                                description: Only for a scale set with uniform orchestration.
                                nullable: true
                                type: string
                              subscriptionId:
                                description: The name of something in a cloud.
                                nullable: true
                                type: string
                              tenantId:
                                description: The name of something in a cloud.
                                nullable: true
                                type: string
                              timeout:
                                nullable: true
                                type: string
                              vm:
                                description: >-
                                  The machine's name or, in `scaleSet`, its instance id. Taken from the Node's
                                  providerID unless given.
                                nullable: true
                                type: string
                            type: object
                          gce:
                            description: A Google Compute Engine instance.
                            nullable: true
                            properties:
                              credentialsFile:
                                description: >-
                                  A service account's key, in JSON. Unless given, Application Default Credentials
                                  are used.
                                nullable: true
                                type: string
                              endpoint:
                                description: An `https://` or `http://` URL.
                                nullable: true
                                type: string
                              instance:
                                description: Taken from the Node's providerID unless given.
                                nullable: true
                                type: string
                              project:
                                description: The name of something in a cloud.
                                nullable: true
                                type: string
                              timeout:
                                nullable: true
                                type: string
                              zone:
                                description: The name of something in a cloud.
                                nullable: true
                                type: string
                            type: object
                          hetzner:
                            description: A server in Hetzner Cloud.
                            nullable: true
                            properties:
                              endpoint:
                                description: An `https://` or `http://` URL.
                                nullable: true
                                type: string
                              server:
                                description: The server's id. Taken from the Node's providerID unless given.
                                nullable: true
                                type: string
                              timeout:
                                nullable: true
                                type: string
                              tokenFile:
                                description: An API token of the server's project, which may read and write.
                                type: string
                            required:
                            - tokenFile
                            type: object
                          ipmi:
                            description: A BMC that speaks IPMI 2.0 over the network.
                            nullable: true
                            properties:
                              address:
                                description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                type: string
                              cipherSuite:
                                description: 17 or 3. Unless given, 17 is tried first.
                                maximum: 255.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                              passwordFile:
                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                type: string
                              privilege:
                                description: "`operator` unless given, which is the least that may switch power."
                                enum:
                                - operator
                                - administrator
                                nullable: true
                                type: string
                              skipIdentityCheck:
                                description: >-
                                  For a BMC that reports another UUID or serial than its machine does. Swapped
                                  addresses then go unnoticed.
                                type: boolean
                              timeout:
                                nullable: true
                                type: string
                              username:
                                description: One line of text.
                                type: string
                            required:
                            - address
                            - username
                            - passwordFile
                            type: object
                          libvirt:
                            description: A domain of a libvirt daemon.
                            nullable: true
                            properties:
                              caFile:
                                description: "For TLS: the CA of the daemon's certificate, in PEM."
                                nullable: true
                                type: string
                              certificateFile:
                                description: "For TLS: Picket's own certificate, in PEM."
                                nullable: true
                                type: string
                              hosts:
                                description: The BMC of the one host, which proves its VMs when it is dead.
                                items:
                                  description: A hypervisor's host and its BMC, which is read and never switched.
                                  properties:
                                    ipmi:
                                      description: A BMC that speaks IPMI 2.0 over the network.
                                      nullable: true
                                      properties:
                                        address:
                                          description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                          type: string
                                        cipherSuite:
                                          description: 17 or 3. Unless given, 17 is tried first.
                                          maximum: 255.0
                                          minimum: 0.0
                                          nullable: true
                                          type: integer
                                        passwordFile:
                                          description: The name of a file inside the coordinators' `--secrets-dir`.
                                          type: string
                                        privilege:
                                          description: "`operator` unless given, which is the least that may switch power."
                                          enum:
                                          - operator
                                          - administrator
                                          nullable: true
                                          type: string
                                        skipIdentityCheck:
                                          description: >-
                                            For a BMC that reports another UUID or serial than its machine does. Swapped
                                            addresses then go unnoticed.
                                          type: boolean
                                        timeout:
                                          nullable: true
                                          type: string
                                        username:
                                          description: One line of text.
                                          type: string
                                      required:
                                      - address
                                      - username
                                      - passwordFile
                                      type: object
                                    name:
                                      description: As its cluster calls it. A host that is in no cluster needs none.
                                      nullable: true
                                      type: string
                                    redfish:
                                      description: A BMC that speaks Redfish.
                                      nullable: true
                                      properties:
                                        caFile:
                                          description: The certificates to trust, in PEM, in place of the host's.
                                          nullable: true
                                          type: string
                                        fingerprint:
                                          description: Trust exactly this certificate, whatever its names and dates.
                                          nullable: true
                                          type: string
                                        insecureSkipVerify:
                                          description: "The last resort: anyone on the path can then read the password and forge a proof."
                                          type: boolean
                                        passwordFile:
                                          description: The name of a file inside the coordinators' `--secrets-dir`.
                                          type: string
                                        skipIdentityCheck:
                                          description: >-
                                            For a BMC that reports another UUID or serial than its machine does. Swapped
                                            addresses then go unnoticed.
                                          type: boolean
                                        system:
                                          description: The system's id or path. Needed where the BMC has several.
                                          nullable: true
                                          type: string
                                        timeout:
                                          nullable: true
                                          type: string
                                        url:
                                          description: An `https://` or `http://` URL.
                                          type: string
                                        username:
                                          description: One line of text.
                                          type: string
                                      required:
                                      - url
                                      - username
                                      - passwordFile
                                      type: object
                                  type: object
                                type: array
                              keyFile:
                                description: The private key of that certificate, or of the SSH user.
                                nullable: true
                                type: string
                              knownHostsFile:
                                description: "For SSH: the host's key, as `ssh-keyscan` prints it."
                                nullable: true
                                type: string
                              timeout:
                                nullable: true
                                type: string
                              uri:
                                description: >-
                                  Such as `qemu:///system`, `qemu+tls://HOST/system` or
                                  `qemu+ssh://USER@HOST/system`.
                                type: string
                              vm:
                                description: The domain's name or UUID.
                                type: string
                            required:
                            - uri
                            - vm
                            type: object
                          proxmox:
                            description: A QEMU virtual machine in Proxmox VE.
                            nullable: true
                            properties:
                              caFile:
                                description: The certificates to trust, in PEM, in place of the host's.
                                nullable: true
                                type: string
                              fingerprint:
                                description: Trust exactly this certificate, whatever its names and dates.
                                nullable: true
                                type: string
                              hosts:
                                description: The hosts' BMCs, which prove the VMs of a dead host.
                                items:
                                  description: A hypervisor's host and its BMC, which is read and never switched.
                                  properties:
                                    ipmi:
                                      description: A BMC that speaks IPMI 2.0 over the network.
                                      nullable: true
                                      properties:
                                        address:
                                          description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                          type: string
                                        cipherSuite:
                                          description: 17 or 3. Unless given, 17 is tried first.
                                          maximum: 255.0
                                          minimum: 0.0
                                          nullable: true
                                          type: integer
                                        passwordFile:
                                          description: The name of a file inside the coordinators' `--secrets-dir`.
                                          type: string
                                        privilege:
                                          description: "`operator` unless given, which is the least that may switch power."
                                          enum:
                                          - operator
                                          - administrator
                                          nullable: true
                                          type: string
                                        skipIdentityCheck:
                                          description: >-
                                            For a BMC that reports another UUID or serial than its machine does. Swapped
                                            addresses then go unnoticed.
                                          type: boolean
                                        timeout:
                                          nullable: true
                                          type: string
                                        username:
                                          description: One line of text.
                                          type: string
                                      required:
                                      - address
                                      - username
                                      - passwordFile
                                      type: object
                                    name:
                                      description: As its cluster calls it. A host that is in no cluster needs none.
                                      nullable: true
                                      type: string
                                    redfish:
                                      description: A BMC that speaks Redfish.
                                      nullable: true
                                      properties:
                                        caFile:
                                          description: The certificates to trust, in PEM, in place of the host's.
                                          nullable: true
                                          type: string
                                        fingerprint:
                                          description: Trust exactly this certificate, whatever its names and dates.
                                          nullable: true
                                          type: string
                                        insecureSkipVerify:
                                          description: "The last resort: anyone on the path can then read the password and forge a proof."
                                          type: boolean
                                        passwordFile:
                                          description: The name of a file inside the coordinators' `--secrets-dir`.
                                          type: string
                                        skipIdentityCheck:
                                          description: >-
                                            For a BMC that reports another UUID or serial than its machine does. Swapped
                                            addresses then go unnoticed.
                                          type: boolean
                                        system:
                                          description: The system's id or path. Needed where the BMC has several.
                                          nullable: true
                                          type: string
                                        timeout:
                                          nullable: true
                                          type: string
                                        url:
                                          description: An `https://` or `http://` URL.
                                          type: string
                                        username:
                                          description: One line of text.
                                          type: string
                                      required:
                                      - url
                                      - username
                                      - passwordFile
                                      type: object
                                  type: object
                                type: array
                              insecureSkipVerify:
                                description: "The last resort: anyone on the path can then read the token and forge a proof."
                                type: boolean
                              otherUrls:
                                description: More hosts of the same cluster, for when that one is down.
                                items:
                                  description: An `https://` or `http://` URL.
                                  type: string
                                type: array
                              timeout:
                                nullable: true
                                type: string
                              tokenFile:
                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                type: string
                              tokenId:
                                description: "`USER@REALM!NAME`."
                                type: string
                              url:
                                description: Any host of the cluster, such as `https://pve1:8006`.
                                type: string
                              vm:
                                description: The VM's id or name.
                                type: string
                            required:
                            - url
                            - tokenId
                            - tokenFile
                            - vm
                            type: object
                          redfish:
                            description: A BMC that speaks Redfish.
                            nullable: true
                            properties:
                              caFile:
                                description: The certificates to trust, in PEM, in place of the host's.
                                nullable: true
                                type: string
                              fingerprint:
                                description: Trust exactly this certificate, whatever its names and dates.
                                nullable: true
                                type: string
                              insecureSkipVerify:
                                description: "The last resort: anyone on the path can then read the password and forge a proof."
                                type: boolean
                              passwordFile:
                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                type: string
                              skipIdentityCheck:
                                description: >-
                                  For a BMC that reports another UUID or serial than its machine does. Swapped
                                  addresses then go unnoticed.
                                type: boolean
                              system:
                                description: The system's id or path. Needed where the BMC has several.
                                nullable: true
                                type: string
                              timeout:
                                nullable: true
                                type: string
                              url:
                                description: An `https://` or `http://` URL.
                                type: string
                              username:
                                description: One line of text.
                                type: string
                            required:
                            - url
                            - username
                            - passwordFile
                            type: object
                          snmp:
                            description: An outlet of a power strip, or a port of a PoE switch.
                            nullable: true
                            properties:
                              address:
                                description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 161 unless given."
                                type: string
                              authPasswordFile:
                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                nullable: true
                                type: string
                              authProtocol:
                                description: "`sha1` unless given."
                                enum:
                                - md5
                                - sha1
                                - sha224
                                - sha256
                                - sha384
                                - sha512
                                nullable: true
                                type: string
                              communityFile:
                                description: "For SNMP v2c: the community that may write."
                                nullable: true
                                type: string
                              custom:
                                description: For any other device whose outlet is an integer to read and an integer to write.
                                nullable: true
                                properties:
                                  commandOid:
                                    description: "`stateOid` unless given."
                                    nullable: true
                                    type: string
                                  offCommand:
                                    description: "`offState` unless given."
                                    nullable: true
                                    type: integer
                                  offState:
                                    type: integer
                                  onCommand:
                                    description: "`onState` unless given."
                                    nullable: true
                                    type: integer
                                  onState:
                                    type: integer
                                  stateOid:
                                    description: The outlet's state, with its index.
                                    type: string
                                required:
                                - stateOid
                                - onState
                                - offState
                                type: object
                              model:
                                description: Whose MIB it speaks. Give this and `outlet`, or else `custom`.
                                enum:
                                - apc
                                - eaton
                                - raritan
                                - cyberpower
                                - poe
                                nullable: true
                                type: string
                              outlet:
                                description: An outlet's number, or `UNIT.NUMBER` in a chain or stack.
                                nullable: true
                                type: string
                              privacyPasswordFile:
                                description: Unless given, messages are signed and not encrypted.
                                nullable: true
                                type: string
                              privacyProtocol:
                                description: "`aes128` unless given."
                                enum:
                                - aes128
                                - aes192
                                - aes256
                                nullable: true
                                type: string
                              timeout:
                                nullable: true
                                type: string
                              username:
                                description: For SNMP v3.
                                nullable: true
                                type: string
                            required:
                            - address
                            type: object
                          timeout:
                            description: For the whole level. Unless given, it is the longest of its devices' timeouts.
                            nullable: true
                            type: string
                          vsphere:
                            description: A virtual machine in vCenter, or on a lone ESXi host.
                            nullable: true
                            properties:
                              caFile:
                                description: The certificates to trust, in PEM, in place of the host's.
                                nullable: true
                                type: string
                              fingerprint:
                                description: Trust exactly this certificate, whatever its names and dates.
                                nullable: true
                                type: string
                              hosts:
                                description: The hosts' BMCs, which prove the VMs of a dead host.
                                items:
                                  description: A hypervisor's host and its BMC, which is read and never switched.
                                  properties:
                                    ipmi:
                                      description: A BMC that speaks IPMI 2.0 over the network.
                                      nullable: true
                                      properties:
                                        address:
                                          description: "`HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given."
                                          type: string
                                        cipherSuite:
                                          description: 17 or 3. Unless given, 17 is tried first.
                                          maximum: 255.0
                                          minimum: 0.0
                                          nullable: true
                                          type: integer
                                        passwordFile:
                                          description: The name of a file inside the coordinators' `--secrets-dir`.
                                          type: string
                                        privilege:
                                          description: "`operator` unless given, which is the least that may switch power."
                                          enum:
                                          - operator
                                          - administrator
                                          nullable: true
                                          type: string
                                        skipIdentityCheck:
                                          description: >-
                                            For a BMC that reports another UUID or serial than its machine does. Swapped
                                            addresses then go unnoticed.
                                          type: boolean
                                        timeout:
                                          nullable: true
                                          type: string
                                        username:
                                          description: One line of text.
                                          type: string
                                      required:
                                      - address
                                      - username
                                      - passwordFile
                                      type: object
                                    name:
                                      description: As its cluster calls it. A host that is in no cluster needs none.
                                      nullable: true
                                      type: string
                                    redfish:
                                      description: A BMC that speaks Redfish.
                                      nullable: true
                                      properties:
                                        caFile:
                                          description: The certificates to trust, in PEM, in place of the host's.
                                          nullable: true
                                          type: string
                                        fingerprint:
                                          description: Trust exactly this certificate, whatever its names and dates.
                                          nullable: true
                                          type: string
                                        insecureSkipVerify:
                                          description: "The last resort: anyone on the path can then read the password and forge a proof."
                                          type: boolean
                                        passwordFile:
                                          description: The name of a file inside the coordinators' `--secrets-dir`.
                                          type: string
                                        skipIdentityCheck:
                                          description: >-
                                            For a BMC that reports another UUID or serial than its machine does. Swapped
                                            addresses then go unnoticed.
                                          type: boolean
                                        system:
                                          description: The system's id or path. Needed where the BMC has several.
                                          nullable: true
                                          type: string
                                        timeout:
                                          nullable: true
                                          type: string
                                        url:
                                          description: An `https://` or `http://` URL.
                                          type: string
                                        username:
                                          description: One line of text.
                                          type: string
                                      required:
                                      - url
                                      - username
                                      - passwordFile
                                      type: object
                                  type: object
                                type: array
                              insecureSkipVerify:
                                description: "The last resort: anyone on the path can then read the password and forge a proof."
                                type: boolean
                              passwordFile:
                                description: The name of a file inside the coordinators' `--secrets-dir`.
                                type: string
                              timeout:
                                nullable: true
                                type: string
                              url:
                                description: An `https://` or `http://` URL.
                                type: string
                              username:
                                description: One line of text.
                                type: string
                              vm:
                                description: The VM's BIOS UUID or name. Taken from the Node's providerID unless given.
                                nullable: true
                                type: string
                            required:
                            - url
                            - username
                            - passwordFile
                            type: object
                        type: object
                      nullable: true
                      type: array
                    lease:
                      description: How long a promise lasts. Unless given, 10m with a power device and 60s without.
                      nullable: true
                      pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                      type: string
                    release:
                      description: How its pods are freed. `taint` unless given.
                      enum:
                      - taint
                      - deleteNode
                      - none
                      nullable: true
                      type: string
                    strict:
                      description: >-
                        Release pods only on sound evidence. True unless given. False also accepts the
                        Node's boot id.
                      nullable: true
                      type: boolean
                    watchdog:
                      description: When the agent pets the watchdog. `auto` unless given.
                      enum:
                      - auto
                      - lease
                      - hang
                      - "off"
                      nullable: true
                      type: string
                    zone:
                      description: Its failure domain. Witnesses are spread over zones.
                      nullable: true
                      type: string
                  type: object
                description: By the name of each Node. Each key here overrides the same key in `defaults`.
                nullable: true
                type: object
              observeOnly:
                description: Record what would have been done, and arm nothing.
                nullable: true
                type: boolean
              pair:
                description: >-
                  Lets either of two coordinators go on alone, once it has proved the other off.
                  `{}` takes the defaults.
                nullable: true
                properties:
                  etcd:
                    description: How the survivor's etcd is brought back. `kubeadm` unless given.
                    enum:
                    - kubeadm
                    - command
                    - none
                    type: string
                  preferred:
                    description: The node that stays on if only the link is cut. The first by name unless given.
                    nullable: true
                    type: string
                type: object
              strict:
                description: Another way to write `defaults.strict`.
                nullable: true
                type: boolean
              timing:
                nullable: true
                properties:
                  gateTimeout:
                    description: How long the boot gate holds the kubelet with no answer. 5m unless given.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                  heartbeat:
                    description: How often each agent heartbeats. 500ms unless given.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                  lease:
                    description: Another way to write `defaults.lease`.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                  silence:
                    description: How long a node may go unheard before it is condemned. 5s unless given.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                  startGrace:
                    description: >-
                      The time allowed to a node that is starting, or that failed together with
                      others. 20m unless given.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                  stopGrace:
                    description: >-
                      The time allowed to a node that is shutting down, or whose agent stopped
                      cleanly. 20m unless given.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                  unhealthyAfter:
                    description: >-
                      How long checks may fail, or a Node be NotReady, before it is condemned. 5m
                      unless given.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                  vmSilence:
                    description: >-
                      The same for a virtual machine. Unless given, it is `silence` if that is given,
                      and otherwise 40s.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                  watchdog:
                    description: The watchdog's timeout, in whole seconds. 3s unless given.
                    nullable: true
                    pattern: ^ *([0-9.]+ *(ms|s|m|h|d) *)+$
                    type: string
                type: object
              version:
                description: The version of this format.
                enum:
                - 1
                nullable: true
                type: integer
            required:
            - cluster
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "`Ready`, which says the same as `inForce`, with the cause."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              inForce:
                description: Whether the coordinators act on that generation.
                type: boolean
              key:
                description: The key of the fault.
                nullable: true
                type: string
              line:
                description: >-
                  The line of the fault, counted from the one after `spec:` as `kubectl get -o
                  yaml` prints it.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              observedGeneration:
                format: int64
                nullable: true
                type: integer
            required:
            - conditions
            - inForce
            type: object
        required:
        - spec
        title: PicketSpec
        type: object
        x-kubernetes-validations:
        - message: a cluster has one PicketSpec, named picket
          rule: self.metadata.name == 'picket'
    served: true
    storage: true
    subresources:
      status: {}
