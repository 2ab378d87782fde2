# One object. Lengths are in metres, in the frame of the enclosing message.

int32 id                    # From 1, and kept between frames
geometry_msgs/Pose pose     # The centre of the box around the seen and the likely hidden surface
geometry_msgs/Vector3 size  # The edge lengths of that box. z is along the support's normal, if there is one
int32 support -1            # An index in ~/supports, or -1
int32 container -1          # An index in ~/containers, or -1
int32 detection             # The value of instance_mask that covers the object, or 0
Part[] parts
