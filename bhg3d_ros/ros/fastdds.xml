<?xml version="1.0" encoding="UTF-8"?>
<!-- Shared memory that holds a whole cloud of 1280x720; the default segment holds half a megabyte. A process
     keeps its own segment resident, and up to all of each publisher's, so it is no larger.
     No network transport is added, so ROS's own settings still decide how far discovery reaches. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>clouds</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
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
