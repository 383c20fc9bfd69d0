<cib crm_feature_set="3.16.1" validate-with="pacemaker-3.9" epoch="19" num_updates="0" admin_epoch="0">
  <configuration>
    <crm_config>
      <cluster_property_set id="cib-bootstrap-options">
        <nvpair id="cib-bootstrap-options-stonith-action" name="stonith-action" value="off"/>
        <nvpair id="cib-bootstrap-options-stonith-timeout" name="stonith-timeout" value="120s"/>
      </cluster_property_set>
    </crm_config>
    <nodes>
      <node id="1" uname="kiln-1"/>
      <node id="2" uname="kiln-2"/>
      <node id="3" uname="kiln-3"/>
    </nodes>
    <resources>
      <primitive id="bmc-kiln-1" class="stonith" type="fence_ipmilan">
        <instance_attributes id="bmc-kiln-1-instance_attributes">
          <nvpair id="bmc-kiln-1-instance_attributes-ip" name="ip" value="192.0.2.31"/>
          <nvpair id="bmc-kiln-1-instance_attributes-lanplus" name="lanplus" value="1"/>
          <nvpair id="bmc-kiln-1-instance_attributes-password" name="password" value="Zq7 one=1"/>
          <nvpair id="bmc-kiln-1-instance_attributes-pcmk_delay_base" name="pcmk_delay_base" value="5s"/>
          <nvpair id="bmc-kiln-1-instance_attributes-pcmk_host_list" name="pcmk_host_list" value="kiln-1"/>
          <nvpair id="bmc-kiln-1-instance_attributes-username" name="username" value="fencer"/>
        </instance_attributes>
      </primitive>
      <primitive id="bmc-kiln-2" class="stonith" type="fence_ipmilan">
        <instance_attributes id="bmc-kiln-2-instance_attributes">
          <nvpair id="bmc-kiln-2-instance_attributes-ipaddr" name="ipaddr" value="192.0.2.32"/>
          <nvpair id="bmc-kiln-2-instance_attributes-lanplus" name="lanplus" value="true"/>
          <nvpair id="bmc-kiln-2-instance_attributes-login" name="login" value="fencer"/>
          <nvpair id="bmc-kiln-2-instance_attributes-passwd" name="passwd" value="Zq7-two"/>
          <nvpair id="bmc-kiln-2-instance_attributes-pcmk_host_list" name="pcmk_host_list" value="kiln-2"/>
          <nvpair id="bmc-kiln-2-instance_attributes-pcmk_off_timeout" name="pcmk_off_timeout" value="90"/>
        </instance_attributes>
      </primitive>
      <primitive id="bmc-kiln-3" class="stonith" type="fence_redfish">
        <instance_attributes id="bmc-kiln-3-instance_attributes">
          <nvpair id="bmc-kiln-3-instance_attributes-ip" name="ip" value="192.0.2.33"/>
          <nvpair id="bmc-kiln-3-instance_attributes-password" name="password" value="Zq7-three"/>
          <nvpair id="bmc-kiln-3-instance_attributes-pcmk_host_list" name="pcmk_host_list" value="kiln-3"/>
          <nvpair id="bmc-kiln-3-instance_attributes-ssl_insecure" name="ssl_insecure" value="1"/>
          <nvpair id="bmc-kiln-3-instance_attributes-systems_uri" name="systems_uri" value="/redfish/v1/Systems/1"/>
          <nvpair id="bmc-kiln-3-instance_attributes-username" name="username" value="fencer"/>
        </instance_attributes>
      </primitive>
      <primitive id="strip-l" class="stonith" type="fence_apc_snmp">
        <instance_attributes id="strip-l-instance_attributes">
          <nvpair id="strip-l-instance_attributes-community" name="community" value="Zq7-snmp"/>
          <nvpair id="strip-l-instance_attributes-ip" name="ip" value="192.0.2.41"/>
          <nvpair id="strip-l-instance_attributes-pcmk_host_map" name="pcmk_host_map" value="kiln-1:1;kiln-2:2;kiln-3:3,4"/>
        </instance_attributes>
      </primitive>
      <primitive id="strip-r" class="stonith" type="fence_apc_snmp">
        <instance_attributes id="strip-r-instance_attributes">
          <nvpair id="strip-r-instance_attributes-community" name="community" value="Zq7-snmp"/>
          <nvpair id="strip-r-instance_attributes-ip" name="ip" value="192.0.2.42"/>
          <nvpair id="strip-r-instance_attributes-pcmk_host_map" name="pcmk_host_map" value="kiln-1:1;kiln-2:2;kiln-3:3,4"/>
        </instance_attributes>
      </primitive>
      <primitive id="dump" class="stonith" type="fence_kdump">
        <instance_attributes id="dump-instance_attributes">
          <nvpair id="dump-instance_attributes-pcmk_host_list" name="pcmk_host_list" value="kiln-1 kiln-2 kiln-3"/>
        </instance_attributes>
      </primitive>
      <primitive id="retired" class="stonith" type="fence_ipmilan">
        <meta_attributes id="retired-meta_attributes">
          <nvpair id="retired-meta_attributes-target-role" name="target-role" value="Stopped"/>
        </meta_attributes>
        <instance_attributes id="retired-instance_attributes">
          <nvpair id="retired-instance_attributes-ip" name="ip" value="192.0.2.39"/>
          <nvpair id="retired-instance_attributes-password" name="password" value="Zq7-old"/>
          <nvpair id="retired-instance_attributes-pcmk_host_list" name="pcmk_host_list" value="kiln-1"/>
          <nvpair id="retired-instance_attributes-username" name="username" value="fencer"/>
        </instance_attributes>
      </primitive>
    </resources>
    <constraints/>
    <fencing-topology>
      <fencing-level index="1" devices="dump" target="kiln-1" id="fl-kiln-1-1"/>
      <fencing-level index="2" devices="bmc-kiln-1" target="kiln-1" id="fl-kiln-1-2"/>
      <fencing-level index="1" devices="dump" target="kiln-2" id="fl-kiln-2-1"/>
      <fencing-level index="2" devices="bmc-kiln-2" target="kiln-2" id="fl-kiln-2-2"/>
      <fencing-level index="1" devices="dump" target="kiln-3" id="fl-kiln-3-1"/>
      <fencing-level index="2" devices="bmc-kiln-3" target="kiln-3" id="fl-kiln-3-2"/>
      <fencing-level index="3" devices="strip-l,strip-r" target-pattern="kiln-[0-9]+" id="fl-kiln-0-9-3"/>
    </fencing-topology>
  </configuration>
  <status/>
</cib>
