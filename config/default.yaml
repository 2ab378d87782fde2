# Copy this file and add the settings to change. docs/ros.md lists them all, with their defaults.
/**/bhg3d:
  ros__parameters:
    reliability: auto
    # target_frame: base_link
    # on_demand: true
    # crop:
    #   max_range: 1.0
    # model:
    #   level: 1
