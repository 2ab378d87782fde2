<?xml version="1.0" encoding="UTF-8"?>
<!-- fastdds.xml with a segment of 8 MB, for a small /dev/shm. environment.py selects the profile. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>clouds</transport_id>
      <type>SHM</type>
      <segment_size>8388608</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="bhg3d" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>clouds</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
