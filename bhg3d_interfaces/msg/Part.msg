# One part of an object. Lengths are in metres, in the frame of the enclosing message.

string BODY="body"
string HANDLE="handle"
string CONTAINER="container"
string TOOL="tool"
string NECK="neck"

int32 id                    # Unique in the scene, and kept between frames
string role                 # One of the constants above
float32 role_probability
bool hollow                 # A vessel, open at the last point of the axis
geometry_msgs/Pose pose     # The centre of the part's box, with x along the axis
geometry_msgs/Vector3 size  # The edge lengths of that box
geometry_msgs/Point[] axis
int32[] neighbours          # The ids of the adjacent parts
